package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func TestUpdatePages(t *testing.T) {
	page := func(a, b string) string {
		return "Before\n" + block{name: "a", text: a}.String() + "\nBetween\n" + block{name: "b", text: b}.String() + "\nAfter\n"
	}
	root := t.TempDir()
	path := filepath.Join(root, readme)
	if err := os.WriteFile(path, []byte(page("old\n", "old\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	wantPage := func(want string) {
		t.Helper()
		if got, err := os.ReadFile(path); err != nil || string(got) != want {
			t.Errorf("the page is %q (%v), want %q", got, err, want)
		}
	}
	a, b := block{page: readme, name: "a", text: "new a\n"}, block{page: readme, name: "b", text: "new b\n"}

	if err := updatePages(root, []block{a, {page: readme, name: "missing"}}); err == nil {
		t.Error("a block with no place gave no error")
	}
	wantPage(page("old\n", "old\n"))

	if err := updatePages(root, []block{a, b}); err != nil {
		t.Error(err)
	}
	wantPage(page(a.text, b.text))
}

// A missing mark would otherwise show only at the end of a long run.
func TestThePagesHaveAPlaceForEveryBlock(t *testing.T) {
	all := settings{tables: allTables, clouds: allClouds, rows: regexp.MustCompile("")}
	for _, b := range report(all, everyRow(), 0) {
		text, err := os.ReadFile(filepath.Join("../..", b.page))
		if err == nil {
			_, err = b.placeIn(string(text))
		}
		if err != nil {
			t.Error(err)
		}
	}
}
