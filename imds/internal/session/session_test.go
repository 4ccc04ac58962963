package session

import (
	"context"
	"errors"
	"net/http/httptrace"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
)

var (
	errRefused       = errors.New("refused")
	errBroken        = errors.New("broken")
	errTokenRequired = errors.New("a token is required")
)

type request func(context.Context, *SilenceDetector) (Grant, error)

func granted(context.Context, *SilenceDetector) (Grant, error) {
	return Grant{Token: "token", Expires: time.Now().Add(time.Hour)}, nil
}

func failing(err error) request {
	return func(context.Context, *SilenceDetector) (Grant, error) { return Grant{}, err }
}

func ignored(ctx context.Context, silence *SilenceDetector) (Grant, error) {
	ctx, done := silence.Watch(ctx)
	defer done(false)
	<-ctx.Done()
	return Grant{}, ctx.Err()
}

func neverConnected(ctx context.Context, silence *SilenceDetector) (Grant, error) {
	ctx, done := silence.Watch(ctx)
	defer done(false)
	httptrace.ContextClientTrace(ctx).GetConn("metadata.invalid:80")
	<-ctx.Done()
	return Grant{}, ctx.Err()
}

// inTurn makes one request for each call, and the last from then on.
func inTurn(requests ...request) Service {
	return Service{
		IsRefusal: func(err error) bool { return errors.Is(err, errRefused) },
		Request: func(ctx context.Context, silence *SilenceDetector) (Grant, error) {
			next := requests[0]
			if len(requests) > 1 {
				requests = requests[1:]
			}
			return next(ctx, silence)
		},
	}
}

func TestOpen(t *testing.T) {
	const deadline = time.Minute
	for name, tc := range map[string]struct {
		requests     []request
		withoutTakes time.Duration
		withoutErr   error

		want        State
		wantErr     error
		wantAfter   time.Duration
		explanation error
	}{
		"granted":                    {requests: []request{granted}, want: Held},
		"broken":                     {requests: []request{failing(errBroken)}, wantErr: errBroken},
		"refused, and not needed":    {requests: []request{failing(errRefused)}, want: Waived},
		"refused, and needed":        {requests: []request{failing(errRefused)}, withoutErr: errTokenRequired, wantErr: errTokenRequired},
		"refused, and then granted":  {requests: []request{failing(errRefused), granted}, withoutTakes: time.Hour, want: Held, wantAfter: time.Second},
		"ignored, and not needed":    {requests: []request{ignored}, want: Waived, wantAfter: silentAfter},
		"ignored only in an outage":  {requests: []request{ignored, granted}, withoutTakes: 5 * time.Second, want: Held, wantAfter: silentAfter + 5*time.Second},
		"ignored by a slow service":  {requests: []request{ignored}, withoutTakes: time.Second, want: Waived, wantAfter: 2 * (silentAfter + time.Second)},
		"the service is unreachable": {requests: []request{neverConnected}, wantErr: context.DeadlineExceeded, wantAfter: deadline},
		"ignored, and needed": {
			requests: []request{ignored}, withoutErr: errTokenRequired,
			wantErr: context.DeadlineExceeded, wantAfter: deadline, explanation: errTokenRequired,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var explanation error
				service := inTurn(tc.requests...)
				service.OnFallbackError = func(err error) { explanation = err }
				service.TryWithout = func(ctx context.Context, _ error) error {
					return errors.Join(pace.Sleep(ctx, tc.withoutTakes), tc.withoutErr)
				}
				ctx, cancel := context.WithTimeout(t.Context(), deadline)
				defer cancel()

				var s Session
				start := time.Now()
				_, err := s.Open(ctx, service)
				state, _ := s.Current()
				assert.ErrorIs(t, err, tc.wantErr)
				assert.Equal(t, tc.want, state)
				assert.Equal(t, tc.wantAfter, time.Since(start))
				assert.ErrorIs(t, explanation, tc.explanation)
			})
		})
	}
}

func TestATokenIsRenewedEarlyAndKeptUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Session
		service := inTurn(granted, failing(errRefused))
		service.TryWithout = func(context.Context, error) error { return nil }
		token, err := s.Open(t.Context(), service)
		require.NoError(t, err)
		assert.Equal(t, 45*time.Minute, time.Until(token.RefreshAt))

		_, err = s.Open(t.Context(), service)
		assert.ErrorIs(t, err, errRefused, "a valid token is not given up for none")

		time.Sleep(time.Hour)
		state, _ := s.Current()
		assert.Equal(t, Missing, state)
	})
}

func TestRejectingAnOldTokenKeepsItsReplacement(t *testing.T) {
	var s Session
	old, err := s.Open(t.Context(), inTurn(granted))
	require.NoError(t, err)
	replacement, err := s.Open(t.Context(), inTurn(granted))
	require.NoError(t, err)
	assert.Equal(t, replacement.Expires.Round(0), replacement.Expires, "it must be on the wall clock")

	s.Reject(old)
	_, current := s.Current()
	assert.Same(t, replacement, current)

	s.Reject(replacement)
	state, _ := s.Current()
	assert.Equal(t, Missing, state)
}
