package session

import (
	"context"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/guard"
	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
)

// A Service is the protocol behind a session. Its functions retry by themselves,
// and return when their context ends.
type Service struct {
	// Request asks for a token. It passes each HTTP request through the detector.
	Request func(context.Context, *SilenceDetector) (Grant, error)
	// IsRefusal reports whether an error from Request is a definite no.
	IsRefusal func(error) bool
	// TryWithout returns nil if the service accepts requests without a token.
	// Refusal is Request's error, or nil if Request is still unanswered. The
	// function is nil if a token is always required.
	TryWithout func(ctx context.Context, refusal error) error
	// OnFallbackError is given TryWithout's error while Request is still unanswered.
	OnFallbackError func(error)
}

// A Grant is a token as the service gave it.
type Grant struct {
	Token   string
	Expires time.Time
}

// promptWithin is how soon TryWithout should end. If it takes longer, the service
// may have been down altogether, so a token is asked for once more.
const promptWithin = 500 * time.Millisecond

// A negotiation is one Open. A token request runs throughout, because a token is
// always the better outcome. When that request is refused or ignored, TryWithout
// runs beside it. Only run's goroutine touches the fields.
type negotiation struct {
	session *Session
	service Service
	silence SilenceDetector
	running sync.WaitGroup

	// Each channel is nil while its function is not running.
	granted      <-chan guard.Result[Grant] // the token request
	afterRefusal <-chan guard.Result[Grant] // TryWithout, because the request was refused
	afterSilence <-chan guard.Result[Grant] // TryWithout, because the request is ignored

	cancelRequest context.CancelFunc
	triedAt       time.Time // when afterSilence began
	restartedAt   time.Time // set while a second token request is being tested for silence
}

func (n *negotiation) run(ctx context.Context) (Grant, error) {
	defer n.running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	n.silence.ignored = make(chan time.Time, 1)
	n.requestToken(ctx, 0)
	for {
		select {
		case r := <-n.granted:
			if r.Err == nil || !n.service.IsRefusal(r.Err) || !n.mayWaive() {
				return r.Value, r.Err
			}
			if n.afterRefusal == nil {
				n.afterRefusal = n.tryWithout(ctx, r.Err)
			}
			n.requestToken(ctx, time.Second) // The refusal may pass before TryWithout ends.

		case r := <-n.afterRefusal:
			return r.Value, r.Err

		case sent := <-n.silence.ignored:
			if n.afterSilence == nil && !sent.Before(n.restartedAt) && n.mayWaive() {
				n.triedAt, n.afterSilence = time.Now(), n.tryWithout(ctx, nil)
			}

		case r := <-n.afterSilence:
			n.afterSilence = nil
			if r.Err != nil && ctx.Err() == nil {
				n.service.OnFallbackError(r.Err)
			}
			switch {
			case n.restartedAt.IsZero() && time.Since(n.triedAt) > promptWithin:
				// An outage may just have ended. See whether a new request is ignored too.
				n.restartedAt = time.Now()
				n.requestToken(ctx, 0)
			case r.Err == nil:
				return r.Value, nil
			default:
				n.restartedAt = time.Time{}
			}
		}
	}
}

// mayWaive is false while a real token is still valid, so that a failed renewal
// does not give it up.
func (n *negotiation) mayWaive() bool {
	state, _ := n.session.Current()
	return n.service.TryWithout != nil && state != Held
}

// requestToken starts a token request after a delay, in place of any other.
func (n *negotiation) requestToken(ctx context.Context, delay time.Duration) {
	if n.cancelRequest != nil {
		n.cancelRequest()
	}
	ctx, n.cancelRequest = context.WithCancel(ctx)
	n.granted = n.start(func() (Grant, error) {
		if err := pace.Sleep(ctx, delay); err != nil {
			return Grant{}, err
		}
		return n.service.Request(ctx, &n.silence)
	})
}

func (n *negotiation) tryWithout(ctx context.Context, refusal error) <-chan guard.Result[Grant] {
	return n.start(func() (Grant, error) {
		err := n.service.TryWithout(ctx, refusal)
		return Grant{Expires: time.Now().Add(waivedFor)}, err
	})
}

func (n *negotiation) start(f func() (Grant, error)) <-chan guard.Result[Grant] {
	n.running.Add(1)
	return guard.Go(func() (Grant, error) {
		defer n.running.Done()
		return f()
	})
}
