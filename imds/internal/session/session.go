// Package session holds the token that some services require on every request,
// such as AWS's IMDSv2 token, and decides when to go without one.
package session

import (
	"context"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/cache"
)

// A State says what requests can carry now.
type State int

// A session starts as Missing. Open makes it Held or Waived. It is Missing again
// when the token expires or the service rejects it.
const (
	Missing State = iota // requests must wait for Open
	Held                 // requests carry a token
	Waived               // no token can be had, and the service accepts requests without one
)

// waivedFor bounds the time without a token, so that tokens return when they can.
const waivedFor = 5 * time.Minute

// A Token is the text for the token's header, which is empty if it is waived.
type Token = cache.Entry[string]

// A Session is one client's token. The zero value is Missing, and is ready for
// concurrent use.
type Session struct{ cell cache.Cell[string] }

// Fresh returns the token if it is not yet due for renewal, and otherwise nil.
func (s *Session) Fresh() *Token { return s.cell.Fresh() }

// Refresh keeps track of a renewal in the background, as [cache.Cell.Refresh] does.
func (s *Session) Refresh(timeLimit time.Duration) (r *cache.Refresh, started bool) {
	return s.cell.Refresh(timeLimit)
}

// Current returns the session's state, and its token unless that is Missing.
func (s *Session) Current() (State, *Token) {
	switch token := s.cell.Load(); {
	case token == nil || !time.Now().Before(token.Expires):
		return Missing, nil
	case token.Value == "":
		return Waived, token
	default:
		return Held, token
	}
}

// Reject drops a token that the service has refused. Many requests can be refused
// at once, so a token that has already replaced it is kept.
func (s *Session) Reject(token *Token) { s.cell.Remove(token) }

// Open gets a new token from the service, or finds that requests may go without.
// It tries until ctx ends. The caller makes sure that one Open runs at a time.
func (s *Session) Open(ctx context.Context, service Service) (*Token, error) {
	g, err := (&negotiation{session: s, service: service}).run(ctx)
	if err != nil {
		return nil, err
	}
	// Round(0) leaves only the wall clock, which keeps running while a VM is suspended.
	now, expires := time.Now().Round(0), g.Expires.Round(0)
	token := &Token{Value: g.Token, Expires: expires, RefreshAt: now.Add(expires.Sub(now) / 4 * 3)}
	s.cell.Store(token)
	return token, nil
}
