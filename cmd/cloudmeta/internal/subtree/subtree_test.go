package subtree

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/imds"
)

var testAbout = imds.About{Tree: []string{"/dir/", "/doc"}, SecretPaths: []string{"/dir/keys/*", "/doc/pass-word", "/doc/list/*"}}

// readFrom reads a service in which a path exists if serve gives it a body.
func readFrom(path string, serve func(path string) string) (Result, error) {
	get := func(_ context.Context, path string, _ url.Values) ([]byte, error) {
		if body := serve(path); body != "" {
			return []byte(body), nil
		}
		return nil, imds.ErrNotFound
	}
	return Read(context.Background(), Request{Get: get, About: testAbout, Path: path})
}

func TestRead(t *testing.T) {
	type paths = map[string]string
	for _, tt := range []struct {
		name, path string
		service    paths
		want       string
		wantErr    error
	}{
		{name: "a repeated name", path: "/dir", service: paths{"/dir/": "a\r\n\na\n", "/dir/a": "1"}, want: `{"a":"1"}`},
		{name: "a slash in a name", path: "/dir", service: paths{"/dir/": "a/b\nkeys/k", "/dir/a/b": "1", "/dir/keys/k": "2"}, want: `{"a/b":"1"}`},
		{name: "a directory of secrets with no slash", path: "/dir", service: paths{"/dir/": "keys", "/dir/keys/": "k"}, want: `{"keys":{}}`},
		{name: "starting at such a directory", path: "/dir/keys", service: paths{"/dir/": "keys", "/dir/keys/": "k"}, want: `{}`},
		{name: "almost JSON", path: "/dir", service: paths{"/dir/": "a", "/dir/a": "{x"}, want: `{"a":"{x"}`},
		{name: "XML", path: "/dir", service: paths{"/dir/": "a", "/dir/a": "<?xml?>"}, want: `{"a":"<?xml?>"}`},
		{name: "a key that is not listed", path: "/dir/b/c", service: paths{"/dir/": "a", "/dir/b/c": "1"}, want: `"1"`},
		{name: "secrets in a document", path: "/", service: paths{"/doc": `{"passWord":1,"list":[2],"n":3}`}, want: `{"doc":{"list":[null],"n":3}}`},
		{name: "inside a document", path: "/doc/a/1", service: paths{"/doc": `{"a":[5,6]}`}, want: `6`},

		{name: "nothing at all", path: "/", wantErr: imds.ErrNotFound},
		{name: "past the end of an array", path: "/doc/a/2", service: paths{"/doc": `{"a":[5,6]}`}, wantErr: imds.ErrNotFound},
		{name: "inside a value", path: "/dir/a/b", service: paths{"/dir/": "a", "/dir/a": "1"}, wantErr: imds.ErrNotFound},
		{name: "a document that is cut off", path: "/doc", service: paths{"/doc": `{"password":"x",`}, wantErr: imds.ErrMalformed},
		{name: "a document in another format", path: "/doc", service: paths{"/doc": `password: x`}, wantErr: imds.ErrMalformed},
		{name: "a message for a listing", path: "/dir", service: paths{"/dir/": "try later"}, wantErr: imds.ErrMalformed},
		{name: "a web page for a value", path: "/dir", service: paths{"/dir/": "a", "/dir/a": "\n<HTML>"}, wantErr: imds.ErrMalformed},
		{name: "a listing that leads up", path: "/dir", service: paths{"/dir/": "a\n../", "/dir/a": "1"}, wantErr: imds.ErrMalformed},
	} {
		t.Run(tt.name, func(t *testing.T) {
			result, err := readFrom(tt.path, func(path string) string { return tt.service[path] })
			require.ErrorIs(t, err, tt.wantErr)
			if err == nil {
				got, err := json.Marshal(result.Value)
				require.NoError(t, err)
				assert.JSONEq(t, tt.want, string(got))
			}
		})
	}
}

func TestLimits(t *testing.T) {
	names := func(n int, suffix string) string {
		var listing strings.Builder
		for i := range n {
			fmt.Fprintf(&listing, "k%d%s\n", i, suffix)
		}
		return listing.String()
	}
	for _, tt := range []struct{ name, listing, others, want string }{
		{name: "a cycle", listing: "again/", others: "again/", want: "32 levels"},
		{name: "a long listing", listing: names(maxRequests+1, ""), want: "10000 names"},
		{name: "a long name", listing: strings.Repeat("x", maxName+1), want: "1024 bytes"},
		{name: "many keys", listing: names(200, "/"), others: names(200, ""), want: "10000 requests"},
		{name: "large values", listing: names(17, ""), others: strings.Repeat("x", 1<<20), want: "16 MiB"},
		{name: "a deep document", listing: "a", others: strings.Repeat("[", 40) + strings.Repeat("]", 40), want: "32 levels"},
		{name: "a wide document", listing: "a", others: "[" + strings.Repeat("0,", maxValues) + "0]", want: "100000 values"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			_, err := readFrom("/dir", func(path string) string {
				if path == "/dir/" {
					return tt.listing
				}
				return tt.others
			})
			assert.ErrorIs(t, err, imds.ErrMalformed)
			assert.ErrorContains(t, err, tt.want)
		})
	}
}

func TestAMistakeInTheProvidersTree(t *testing.T) {
	for _, tree := range [][]string{{"a"}, {"/a?%zz"}, {"/a/", "/a/b"}, {"/a/b", "/a"}} {
		_, err := Read(t.Context(), Request{About: imds.About{Tree: tree}, Path: "/"})
		assert.ErrorContains(t, err, "About.Tree", tree)
	}
	_, err := Read(t.Context(), Request{About: imds.About{Tree: []string{"/a"}, SecretPaths: []string{"b"}}, Path: "/"})
	assert.ErrorContains(t, err, "About.SecretPaths")
}

// Whatever the user types and the service lists, no secret is asked for or returned.
func FuzzRead(f *testing.F) {
	f.Add("/", "keys/\na\n0=b", "k", `{"password":1}`)
	f.Add("/dir//KEYS", "keys/k\n./", "[1]", `{"list":[{"a":1}]}`)
	f.Fuzz(func(t *testing.T, start, listing, others, document string) {
		result, err := readFrom(start, func(text string) string {
			p := splitPath(text)
			switch {
			case p.hasDots() || len(p) > 2 && p[0] == "dir" && strings.EqualFold(p[1], "keys"):
				t.Fatalf("asked for %q", text)
			case text == "/dir/":
				return listing
			case text == "/doc":
				return document
			}
			return others
		})
		if err != nil {
			return
		}
		_, err = json.Marshal(result.Value)
		require.NoError(t, err)
		if doc, _ := member(result.Value, "doc"); len(splitPath(start)) == 0 {
			_, found := member(doc, "password")
			assert.False(t, found)
		}
	})
}

func FuzzLayout(f *testing.F) {
	f.Add("/a/b/ /a/c /d/?r=1", "/a/*/x", "/a")
	f.Fuzz(func(t *testing.T, tree, secrets, start string) {
		get := func(context.Context, string, url.Values) ([]byte, error) { return []byte(`{"x":1}`), nil }
		about := imds.About{Tree: strings.Fields(tree), SecretPaths: strings.Fields(secrets)}
		result, err := Read(context.Background(), Request{Get: get, About: about, Path: start})
		if err != nil {
			require.Zero(t, result, "a failed read returns no part of the subtree")
			return
		}
		require.NotNil(t, result.Value)
		_, err = json.Marshal(result.Value)
		require.NoError(t, err)
	})
}
