package repotest

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pages returns the text of the README and each page of the manual.
func pages(t *testing.T) map[string]string {
	names, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	texts := make(map[string]string)
	for _, name := range append(names, root+"/README.md") {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		texts[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	return texts
}

// preamble imports all that a fragment may use, by its usual name.
func preamble(t *testing.T) string {
	imports := map[string]string{
		"awsv2":    "github.com/aws/aws-sdk-go-v2/aws",
		"ec2imds":  "github.com/aws/aws-sdk-go-v2/feature/ec2/imds",
		"azcore":   "github.com/Azure/azure-sdk-for-go/sdk/azcore",
		"policy":   "github.com/Azure/azure-sdk-for-go/sdk/azcore/policy",
		"oauth2":   "golang.org/x/oauth2",
		"otel":     "go.opentelemetry.io/otel",
		"resource": "go.opentelemetry.io/otel/sdk/resource",
	}
	for _, std := range strings.Fields("context errors expvar fmt io log log/slog net/http os strings testing testing/synctest time") {
		imports[path.Base(std)] = std
	}
	for importPath, p := range packages(t) {
		if local(importPath) != "" && p.Name != "main" && !strings.Contains(importPath, "/internal/") {
			imports[p.Name] = importPath
		}
	}
	text := "package snippet;"
	for name, importPath := range imports {
		text += fmt.Sprintf("import %s %q;", name, importPath)
	}
	return text
}

// A block is a whole file, or statements that can use ctx, client and drain.
func TestCodeInTheDocsCompiles(t *testing.T) {
	files, imports, blocks := token.NewFileSet(), preamble(t), 0
	config := types.Config{Importer: newImporter(t, files)}
	for name, text := range pages(t) {
		for _, match := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatchIndex(text, -1) {
			blocks++
			code := fmt.Sprintf("//line %s:%d\n%s", name, strings.Count(text[:match[2]], "\n")+1, text[match[2]:match[3]])
			whole := regexp.MustCompile(`(?m)^package \w+$`).MatchString(code)
			if !whole {
				code = imports + "\nfunc _(ctx context.Context, client *imds.Client, drain func(context.Context, imds.Event) error) error {{\n" + code + "}\nreturn nil}"
			}
			file, err := parser.ParseFile(files, "", code, 0)
			if !assert.NoError(t, err) {
				continue
			}
			config.Error = func(err error) {
				var e types.Error
				if errors.As(err, &e) && !whole && strings.Contains(e.Msg, "not used") {
					return
				}
				t.Error(err)
			}
			_, _ = config.Check("snippet", files, []*ast.File{file}, nil)
		}
	}
	assert.NotZero(t, blocks, "found no code")
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	for name, text := range pages(t) {
		text = regexp.MustCompile("(?s)```.*?```").ReplaceAllString(text, "")
		for _, match := range regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`).FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(name), match[1]))
			assert.NoError(t, err, "a link in %s", name)
		}
	}
}
