package imdstest

import (
	"errors"
	"fmt"
	"hash/fnv"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// NewGCP returns the Compute Engine service of a VM that has a service account.
func NewGCP() *Server {
	m := sampleMachine("42:01:0a:00:00:07", "10.0.0.7", "203.0.113.9")
	m.ID = "8123456789012345679" // beyond 2^53, as most are
	m.Name, m.Hostname = "web-1", "web-1.europe-west4-a.c.demo-project.internal"
	m.Type = "n2-standard-4"
	m.Image = "projects/debian-cloud/global/images/debian-12-bookworm-v20260101"
	m.Account = "demo-project"
	m.Region, m.Zone = "europe-west4", "europe-west4-a"
	m.Identities = []Identity{{Name: "node@demo-project.iam.gserviceaccount.com"}}
	m.GCP.ProjectNumber = 123456789012
	return newServer(&gcp{}, m)
}

const gcpRoot = "/computeMetadata/v1/"

type gcp struct {
	serverless       string // the platform's name, if this is no VM
	tree             cached[keys]
	warnsOfMigration bool        // maintenance-event was read since the last migration
	migrating        bool        // a migration is announced
	hadUpcoming      bool        // upcoming-maintenance has had a value
	polls            int         // long polls being held
	abandoned        []time.Time // when each long poll that its client left will end
}

func (*gcp) admit(*call) bool { return true }

func (*gcp) answer(_ *call, status int, body string) reply {
	h := http.Header{
		"Content-Type":    {"application/text"},
		"Metadata-Flavor": {"Google"},
		"Server":          {"Metadata Server for VM"},
	}
	if status == http.StatusOK {
		sum := fnv.New64a()
		sum.Write([]byte(body))
		h["Etag"] = []string{fmt.Sprintf("%016x", sum.Sum64())}
	}
	return reply{status: status, header: h, body: body}
}

func (g *gcp) answerJSON(c *call, status int, v any) reply {
	r := g.answer(c, status, toJSON(v))
	r.header.Set("Content-Type", "application/json")
	return r
}

func (g *gcp) failure(c *call, status int) reply {
	title := "Error " + strconv.Itoa(status) + " (" + http.StatusText(status) + ")"
	r := g.answer(c, status, "<!DOCTYPE html>\n<html lang=en>\n  <title>"+title+"</title>\n  <p>"+title+"\n")
	r.header.Set("Content-Type", "text/html; charset=UTF-8")
	return r
}

func (g *gcp) serve(c *call) (reply, error) {
	settings := &c.server.machine.GCP
	path, inside := strings.CutPrefix(c.Path, gcpRoot)
	switch {
	case c.forwarded():
		return g.failure(c, http.StatusForbidden), nil
	case c.Method != http.MethodGet:
		return g.failure(c, http.StatusMethodNotAllowed), nil
	case c.Path == "/":
		return g.answer(c, http.StatusOK, "computeMetadata/\n"), nil
	case !strings.HasPrefix(c.Path, "/computeMetadata"):
		return g.failure(c, http.StatusNotFound), nil
	case c.Header.Get("Metadata-Flavor") != "Google":
		r := g.failure(c, http.StatusForbidden)
		if settings.WorkloadIdentity {
			r.header.Del("Metadata-Flavor")
		}
		return r, nil
	case c.Path == "/computeMetadata/":
		return g.answer(c, http.StatusOK, "v1/\n"), nil
	case strings.HasPrefix(gcpRoot, c.Path+"/"):
		return g.addSlash(c), nil
	case !inside || strings.Contains(c.raw.URL.RawPath, "%40"):
		return g.failure(c, http.StatusNotFound), nil
	case gcpFlag(c, "wait_for_change"):
		return g.longPoll(c, path)
	}
	return g.read(c, path), nil
}

func gcpFlag(c *call, name string) bool { return strings.EqualFold(c.Query.Get(name), "true") }

func (g *gcp) addSlash(c *call) reply {
	r := g.answer(c, http.StatusMovedPermanently, c.Path+"/\n")
	to := c.raw.URL.EscapedPath() + "/"
	if c.raw.URL.RawQuery != "" {
		to += "?" + c.raw.URL.RawQuery
	}
	r.header.Set("Location", to)
	return r
}

// read answers with the present value of a path under gcpRoot.
func (g *gcp) read(c *call, path string) reply {
	var node any = g.tree.get(c.server, g.build)
	if path != "" {
		for name := range strings.SplitSeq(strings.TrimSuffix(path, "/"), "/") {
			if node = children(node)[name]; node == nil {
				return g.failure(c, http.StatusNotFound)
			}
		}
	}
	isDir, slash := children(node) != nil, strings.HasSuffix(c.Path, "/")
	alt, recursive := c.Query.Get("alt"), gcpFlag(c, "recursive")
	switch {
	case !isDir && slash:
		return g.failure(c, http.StatusNotFound)
	case isDir && !slash && !recursive:
		return g.addSlash(c)
	case alt != "" && alt != "json" && alt != "text", isDir && !recursive && gcpFlag(c, "wait_for_change"):
		return g.failure(c, http.StatusBadRequest)
	case isDir && recursive && alt == "text":
		return g.answer(c, http.StatusOK, lines(flatten(nil, "", node)))
	case isDir && recursive:
		return g.answerJSON(c, http.StatusOK, recursiveJSON(node))
	case isDir && alt == "json":
		return g.answerJSON(c, http.StatusOK, listing(node))
	case isDir:
		return g.answer(c, http.StatusOK, lines(listing(node)))
	}
	if path == "instance/maintenance-event" {
		g.warnsOfMigration = true
	}
	switch node := node.(type) {
	case endpoint:
		return node(c)
	case document:
		return g.answerJSON(c, http.StatusOK, node.value)
	}
	if alt == "json" {
		return g.answerJSON(c, http.StatusOK, node)
	}
	if list, ok := node.([]string); ok {
		return g.answer(c, http.StatusOK, lines(list))
	}
	return g.answer(c, http.StatusOK, fmt.Sprint(node))
}

func lines(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return strings.Join(list, "\n") + "\n"
}

// longPoll waits until the value's ETag differs from the one that the client
// knows, or until timeout_sec has passed.
func (g *gcp) longPoll(c *call, path string) (reply, error) {
	s := c.server
	end := time.Now().AddDate(100, 0, 0)
	if c.Query.Has("timeout_sec") {
		n, err := strconv.ParseUint(c.Query.Get("timeout_sec"), 10, 31)
		if err != nil {
			return g.failure(c, http.StatusBadRequest), nil
		}
		end = time.Now().Add(time.Duration(n) * time.Second)
	}
	r := g.read(c, path)
	known := r.header.Get("Etag")
	if c.Query.Has("last_etag") {
		known = c.Query.Get("last_etag")
	}
	g.polls++
	defer func() { g.polls-- }()
	for r.status == http.StatusOK && r.header.Get("Etag") == known && !s.machine.GCP.NoLongPoll {
		left := time.Until(end)
		if left <= 0 {
			break
		}
		if !c.Query.Has("timeout_sec") {
			left = forever // a timer would hide a deadlock from synctest
		}
		if err := c.wait(left, s.nextChange()); err != nil {
			if s.machine.GCP.MaxLongPolls > 0 && !errors.Is(err, errReset) {
				g.abandoned = append(g.abandoned, end)
			}
			return reply{}, err
		}
		r = g.read(c, path)
	}
	return r, nil
}

// tooManyLongPolls reports whether c must be refused because of MaxLongPolls.
func (g *gcp) tooManyLongPolls(c *call) bool {
	limit := c.server.machine.GCP.MaxLongPolls
	g.abandoned = slices.DeleteFunc(g.abandoned, func(end time.Time) bool { return !end.After(c.Time) })
	return limit > 0 && g.polls+len(g.abandoned) >= limit
}
