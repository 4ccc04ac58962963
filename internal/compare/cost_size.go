package main

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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

// added measures what the tags add to the base program.
func (w *workshop) added(tags string) result {
	base, err := w.build("")
	if err != nil {
		return result{Err: err.Error()}
	}
	s, err := w.build(tags)
	if err != nil {
		return result{Err: err.Error()}
	}
	s.kib -= base.kib
	return result{Text: fmt.Sprintf("%d KiB, %s", s.kib, plural(s.modules, "other module")), Cost: float64(s.kib)}
}

func sizeByCloud(w *workshop) ([]line, error) {
	const mostKiB = 800
	var lines []line
	for _, cloud := range threeClouds {
		r := w.added("ours,ours_" + string(cloud))
		r.Holds = r.Cost <= mostKiB
		lines = append(lines, line{
			cloud: cloud, peer: usualPeers[cloud][0], theirs: w.added("sdk_" + string(cloud)),
			ours: r, target: fmt.Sprintf("≤ %d KiB", mostKiB),
		})
	}
	return lines, nil
}

func sizeOfAll(w *workshop) ([]line, error) {
	return []line{{label: "`cloudmeta.Detect`, with all nine", peer: "the three SDKs", theirs: w.added("sdk_aws,sdk_gcp,sdk_azure"), ours: w.added("ours,ours_all")}}, nil
}

// sizeOfFurtherClouds measures each one alone, and then detection without them.
func sizeOfFurtherClouds(w *workshop) ([]line, error) {
	var lines []line
	for _, program := range []struct{ name, tag string }{
		{"Alibaba", "alibaba"}, {"Tencent", "tencent"}, {"DigitalOcean", "digitalocean"}, {"Oracle", "oracle"},
		{"Hetzner, with its YAML library", "hetzner"}, {"`imds.Detect` over AWS, Azure, GCP and OpenStack", "four"},
	} {
		lines = append(lines, line{label: program.name, ours: w.added("ours,ours_" + program.tag)})
	}
	return lines, nil
}

// smallClouds has no line while there is no such cloud.
func smallClouds(*workshop) ([]line, error) {
	const mostLines = 300
	files, err := filepath.Glob("../../clouds/*/*.go")
	if err != nil {
		return nil, err
	}
	lines, largest := map[string]int{}, ""
	for _, path := range files {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		source, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		cloud := filepath.Base(filepath.Dir(path))
		if lines[cloud] += bytes.Count(source, []byte("\n")); lines[cloud] > lines[largest] {
			largest = cloud
		}
	}
	if largest == "" {
		return nil, nil
	}
	r := result{Text: fmt.Sprintf("%d, in %s", lines[largest], largest), Holds: lines[largest] <= mostLines}
	return []line{{ours: r, target: fmt.Sprint("≤ ", mostLines)}}, nil
}
