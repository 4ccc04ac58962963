package imds

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/cache"
)

func (c *Client) credentialsCell(opts *CredentialsOptions) *cache.Cell[Credentials] {
	if opts != nil {
		var buffer [256]byte // It stays on the stack, so that a cache hit allocates nothing.
		if key := opts.appendKey(buffer[:0], !c.provider.CredentialsUnscoped); len(key) > 0 {
			return c.credentials.Cell(key)
		}
	}
	return &c.defaultCredentials
}

// appendKey appends the cache key: each choice as a letter, a length and its text.
func (o *CredentialsOptions) appendKey(key []byte, scoped bool) []byte {
	add := func(field byte, text string) {
		if text != "" || field == 's' {
			key = append(binary.AppendUvarint(append(key, field), uint64(len(text))), text...)
		}
	}
	for _, scope := range o.Scopes {
		if scoped {
			add('s', scope)
		}
	}
	add('c', o.ClientID)
	add('o', o.ObjectID)
	add('r', o.ResourceID)
	add('a', o.ServiceAccount)
	return key
}

// due reports whether it is time to look for a newer credential than e.
func (o *CredentialsOptions) due(e *cache.Entry[Credentials]) bool {
	if time.Until(e.RefreshAt) <= 0 {
		return true
	}
	if o == nil || o.MinLife <= 0 {
		return false
	}
	life := time.Until(e.Expires)
	return life < o.MinLife && time.Since(e.Value.FetchedAt) >= refreshPause(life)
}

// getCredentials decides between the credential in cell and a new one.
func (c *Client) getCredentials(ctx context.Context, cell *cache.Cell[Credentials], o CredentialsOptions) (_ Credentials, cached bool, _ error) {
	if err := c.checkUsable(ctx, opCredentials); err != nil {
		return Credentials{}, false, err
	}
	if c.provider.Credentials == nil {
		return Credentials{}, false, c.unsupported(opCredentials)
	}
	c.warnOfOverlookedWorkload(ctx)
	old := cell.Load()
	if old != nil && !o.due(old) {
		return old.Value, true, nil
	}
	fetch := c.credentialsCall(cell, o)
	waitForNew := func() (Credentials, bool, error) {
		credentials, err := typed[Credentials](c.do(ctx, c.newWaiter(ctx), fetch))
		return credentials, false, err
	}
	if old == nil {
		return waitForNew()
	}
	life := time.Until(old.Expires)
	if life <= 0 && !c.provider.CredentialsOutliveExpiry {
		return waitForNew()
	}

	refresh := c.refreshInBackground(ctx, cell, refreshPause(life), c.asRefresh(fetch))
	why := cmp.Or(refresh.State().Err, refresh.PreviousErr)
	if life <= 0 || o.MinLife > 0 && refresh.PreviousErr == nil {
		c.awaitRenewal(ctx, refresh, life <= 0)
		if err := c.checkUsable(ctx, opCredentials); err != nil {
			return Credentials{}, false, err
		}
		if e := cell.Load(); e != old && e != nil {
			return e.Value, false, nil
		}
		why = cmp.Or(refresh.State().Err, refresh.PreviousErr, errSlowRefresh)
	}
	if time.Until(old.Expires) <= 0 && (!c.provider.CredentialsOutliveExpiry || errors.Is(why, ErrNoIdentity) || errors.Is(why, ErrDenied)) {
		cell.Remove(old) // The cloud accepts only expired keys, and only in an outage.
		return waitForNew()
	}
	credentials := old.Value
	if why != nil {
		credentials.Stale, credentials.RefreshErr = true, c.wrapError(opCredentials, why)
	}
	return credentials, true, nil
}

// awaitRenewal gives a renewal a moment to end. The cloud accepts expired keys only
// during its own outage, so their holder goes on waiting for a service that has not
// failed and may only be slow.
func (c *Client) awaitRenewal(ctx context.Context, refresh *cache.Refresh, expired bool) {
	c.awaitRefresh(ctx, refresh, staleWait)
	state := refresh.State()
	onlySlow := refresh.PreviousErr == nil && (state.Err == nil || ErrorKind(state.Err) == "timeout")
	if expired && onlySlow {
		c.awaitRefresh(ctx, refresh, state.TimeLimit)
	}
}

// refreshPause spaces out refreshes that bring nothing new.
func refreshPause(life time.Duration) time.Duration {
	if life <= 0 {
		return 30 * time.Second
	}
	return min(max(life/10, 2*time.Second), 30*time.Second)
}

var errExpired = fmt.Errorf("%w: the service offers only an expired credential", ErrUnavailable)

// credentialsCall returns the call that fetches a credential and stores it in cell.
func (c *Client) credentialsCall(cell *cache.Cell[Credentials], o CredentialsOptions) call {
	o.Scopes = slices.Clone(o.Scopes) // The work may outlive the caller's use of them.
	key := string(o.appendKey(nil, !c.provider.CredentialsUnscoped))
	if o.WaitForIdentity {
		key += "w" // It must not share a flight that gives up sooner.
	}
	read := withNotFoundCheck(func(ctx context.Context, conn *Conn) (Credentials, error) {
		return c.provider.Credentials(ctx, conn, o)
	})
	return call{op: opCredentials, arg: key, class: c.classes.credentials, work: func(ctx context.Context, conn *Conn) (any, error) {
		if e := cell.Load(); e != nil && !o.due(e) {
			return e.Value, nil // Another flight ended just before this one began.
		}
		conn.retryNoIdentity = o.WaitForIdentity
		credentials, err := read(ctx, conn)
		if err == nil {
			credentials, err = c.scheduleRefresh(credentials)
		}
		conn.traceRefresh(ctx, err)
		if err != nil {
			return nil, err
		}
		if old := cell.Load(); credentials.Stale && old != nil && time.Until(old.Expires) > 0 {
			return nil, errExpired // The cached one is better.
		}
		cell.Store(&cache.Entry[Credentials]{Value: credentials, RefreshAt: credentials.RefreshAt, Expires: credentials.Expires})
		return credentials, nil
	}}
}

// scheduleRefresh checks a new credential, and sets when to look for the next.
func (c *Client) scheduleRefresh(cr Credentials) (Credentials, error) {
	// Round(0) leaves only the wall clock, which keeps running while a VM is suspended.
	now := time.Now().Round(0)
	cr.Expires, cr.Freshness = cr.Expires.Round(0), Freshness{FetchedAt: now}
	life := cr.Expires.Sub(now)
	switch {
	case cr.Expires.IsZero() || cr.AccessToken.Reveal() == "" && cr.SecretAccessKey.Reveal() == "":
		return cr, fmt.Errorf("%w: a credential with no secret or no expiry", ErrMalformed)
	case life <= 0 && !c.provider.CredentialsOutliveExpiry:
		return cr, &Error{Err: errExpired, Hint: "check this machine's clock"}
	case life <= 0:
		cr.Stale, cr.RefreshErr = true, c.wrapError(opCredentials, errExpired)
		cr.RefreshAt = now.Add(refreshPause(life))
		return cr, nil
	}
	wait := life / 2
	if !cr.RefreshAt.IsZero() {
		wait = cr.RefreshAt.Sub(now)
	}
	offset, _ := c.clock.Get() // If the service's clock is ahead, less life may be left.
	pause := min(refreshPause(life), refreshPause(life-offset))
	cr.RefreshAt = now.Add(min(max(wait, pause), life))
	return cr, nil
}
