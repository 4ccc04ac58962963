package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// provider holds only paths and parsing. The client takes care of retries,
// caching, circuit breakers, rate limits, token renewal and polling.
func provider() imds.Provider {
	return imds.Provider{
		Cloud:     "nimbus",
		About:     about(),
		Endpoints: func() []string { return []string{"http://192.0.2.1"} },
		Rate:      imds.Rate{Requests: 20, Per: time.Second},
		Session:   &imds.Session{Header: "Nimbus-Session", Open: openSession},

		Recognize: func(d imds.DMI) bool { return d.SysVendor == "Nimbus" },
		Probe: func(ctx context.Context, conn *imds.Conn) error {
			_, err := readMachine(ctx, conn) // no other cloud has this path
			return err
		},

		// A read that is left out, such as Tags, fails with errors.ErrUnsupported.
		Source: imds.Source{Instance: instance, Network: network},
		Feeds:  []imds.Feed{{Name: "notices", Interval: time.Second, Poll: pollNotices}},
	}
}

// Each parser checks the fields that it needs, because an error document decodes
// into almost anything. The client retries a parser's error, as ErrMalformed.

func openSession(ctx context.Context, conn *imds.Conn) (imds.Secret, time.Time, error) {
	type session struct {
		Token   string
		Seconds int32
		expires time.Time
	}
	req := imds.Request{Method: http.MethodPost, Path: "/nimbus/v1/session"}
	s, err := imds.Fetch(ctx, conn, req, func(r *imds.Response) (s session, err error) {
		if err = r.JSON(&s); err == nil && (s.Token == "" || s.Seconds <= 0) {
			err = errors.New("a session with no token or no lifetime")
		}
		s.expires = r.Sent.Add(time.Duration(s.Seconds) * time.Second)
		return s, err
	})
	return imds.NewSecret(s.Token), s.expires, err
}

type machine struct {
	ID, Name, Size, Hall string
	Addresses            []netip.Addr
}

func readMachine(ctx context.Context, conn *imds.Conn) (machine, error) {
	return imds.Fetch(ctx, conn, imds.Request{Path: "/nimbus/v1/machine"}, func(r *imds.Response) (m machine, err error) {
		if err = r.JSON(&m); err == nil && (m.ID == "" || len(m.Addresses) == 0) {
			err = errors.New("a machine with no ID or no address")
		}
		return m, err
	})
}

func instance(ctx context.Context, conn *imds.Conn) (imds.Instance, error) {
	m, err := readMachine(ctx, conn)
	return imds.Instance{ID: m.ID, Name: m.Name, Type: m.Size, Zone: m.Hall}, err
}

func network(ctx context.Context, conn *imds.Conn, found func(imds.Network)) error {
	m, err := readMachine(ctx, conn)
	if err != nil {
		return err
	}
	var n imds.Network
	for _, ip := range m.Addresses {
		n.Addresses = append(n.Addresses, imds.Address{IP: ip})
	}
	found(n)
	return nil
}

func pollNotices(ctx context.Context, conn *imds.Conn) ([]imds.Event, error) {
	entries, err := imds.Fetch(ctx, conn, imds.Request{Path: "/nimbus/v1/notices"}, func(r *imds.Response) ([]json.RawMessage, error) {
		var doc struct{ Notices []json.RawMessage }
		if err := r.JSON(&doc); err != nil {
			return nil, err
		}
		if doc.Notices == nil {
			return nil, errors.New("no list of notices") // a missing list must not pass for an empty one
		}
		return doc.Notices, nil
	})
	// An unknown action is left to the client, which makes it KindOther.
	kinds := map[string]imds.EventKind{"reclaim": imds.KindPreempt, "restart": imds.KindReboot}
	var events []imds.Event
	for _, raw := range entries {
		var n struct{ ID, Action, At string }
		_ = json.Unmarshal(raw, &n) // a field of the wrong type leaves the others readable
		if n.ID == "" {
			err = fmt.Errorf("%w: a notice with no ID", imds.ErrMalformed)
			continue // its neighbours are still delivered
		}
		at, _ := time.Parse(time.RFC3339, n.At) // zero, for unknown, if it cannot be read
		events = append(events, imds.Event{ID: n.ID, Kind: kinds[n.Action], Code: n.Action, NotBefore: at, Raw: raw})
	}
	return events, err
}
