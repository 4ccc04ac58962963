package repotest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/cloudmeta/cloudmeta"
	root   = "../.."
)

type pkg struct {
	ImportPath, Name, Dir, Export string
	GoFiles, Imports, Deps        []string
	Module                        struct{ Path string }
}

// local is the package's path within the module, "." for the root, or "" if it
// is outside.
func local(path string) string {
	if path == module {
		return "."
	}
	if rest, ok := strings.CutPrefix(path, module+"/"); ok {
		return rest
	}
	return ""
}

// listed has expvar too, which only the docs use.
var listed = sync.OnceValues(func() (map[string]pkg, error) {
	cmd := exec.Command("go", "list", "-deps", "-export", "-json=ImportPath,Name,Dir,Export,GoFiles,Imports,Deps,Module", "./...", "expvar")
	cmd.Dir, cmd.Stderr = root, os.Stderr
	out, err := cmd.Output()
	all := make(map[string]pkg)
	for decoder := json.NewDecoder(bytes.NewReader(out)); err == nil && decoder.More(); {
		var p pkg
		err = decoder.Decode(&p)
		all[p.ImportPath] = p
	}
	return all, err
})

// packages returns the module's packages and all that they depend on.
func packages(t *testing.T) map[string]pkg {
	all, err := listed()
	require.NoError(t, err)
	// The test cache goes by the files that this process looks at, not go list.
	for _, p := range all {
		if local(p.ImportPath) != "" {
			_, _ = os.ReadDir(p.Dir)
			for _, file := range p.GoFiles {
				_, _ = os.Stat(filepath.Join(p.Dir, file))
			}
		}
	}
	return all
}

func newImporter(t *testing.T, files *token.FileSet) types.Importer {
	all := packages(t)
	return importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		if all[path].Export == "" {
			return nil, fmt.Errorf("%s is not among the module's dependencies", path)
		}
		return os.Open(all[path].Export)
	})
}
