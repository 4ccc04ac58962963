package main

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cloudmeta/cloudmeta/imds"
)

const ourModule = "github.com/cloudmeta/cloudmeta"

// A size counts modules besides ours.
type size struct{ kib, modules int }

// build measures testdata/size with some build tags. The program is never run.
func (w *workshop) build(tags string) (size, error) {
	if s, ok := w.sizes[tags]; ok {
		return s, nil
	}
	path := filepath.Join(w.dir, "size.exe")
	if _, err := w.command([]string{"CGO_ENABLED=0"}, "go", "build", "-trimpath", "-ldflags=-s -w", "-tags="+tags, "-o", path, "./testdata/size"); err != nil {
		return size{}, err
	}
	file, err := os.Stat(path)
	if err != nil {
		return size{}, err
	}
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return size{}, err
	}
	s := size{kib: int(file.Size() >> 10)}
	for _, module := range info.Deps {
		s.modules += count(module.Path != ourModule)
	}
	w.sizes[tags] = s
	return s, nil
}

// added measures what the tags add to the bare program, and judges it by a bound.
func (w *workshop) added(tags string, holds func(size) bool) result {
	base, err := w.build("")
	if err != nil {
		return result{Err: err.Error()}
	}
	s, err := w.build(tags)
	if err != nil {
		return result{Err: err.Error()}
	}
	s.kib -= base.kib
	return result{Text: fmt.Sprintf("%d KiB, %d other modules", s.kib, s.modules), Cost: float64(s.kib), Holds: holds != nil && holds(s)}
}

func sizeByCloud(w *workshop) ([]line, error) {
	return []line{
		{cloud: imds.AWS, peer: awsSDK, theirs: w.added("sdk_aws", nil), target: "≤ 764 KiB",
			ours: w.added("ours,ours_aws", func(s size) bool { return s.kib <= 764 })},
		{cloud: imds.GCP, peer: googleSDK, theirs: w.added("sdk_gcp", nil), ours: w.added("ours,ours_gcp", nil)},
		{cloud: imds.Azure, peer: azureSDK, theirs: w.added("sdk_azure", nil), ours: w.added("ours,ours_azure", nil)},
	}, nil
}

func sizeOfAll(w *workshop) ([]line, error) {
	return []line{{
		peer: "the three SDKs", theirs: w.added("sdk_aws,sdk_gcp,sdk_azure", nil), target: "≤ 1,200 KiB, 4 other modules",
		ours: w.added("ours,ours_all", func(s size) bool { return s.kib <= 1200 && s.modules <= 4 }),
	}}, nil
}
