package session

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/transport"
)

// silentAfter is how long a token request may go unanswered before it counts as
// ignored. It lets a slow service answer first, and still keeps the first call
// under a second.
const silentAfter = 700 * time.Millisecond

// A SilenceDetector notices token requests that reach the service and get no
// answer. That is how AWS's hop limit looks from a container. A request that never
// connects is a different fault, and is not reported.
type SilenceDetector struct {
	ignored chan time.Time // gets the time at which an ignored request was sent
	answers atomic.Int32
}

// Watch follows one HTTP request, which must use the returned context and then
// call done. A nil detector does nothing.
func (d *SilenceDetector) Watch(ctx context.Context) (_ context.Context, done func(answered bool)) {
	if d == nil {
		return ctx, func(bool) {}
	}
	var dial transport.Dial
	sent, answers := time.Now(), d.answers.Load()
	timer := time.AfterFunc(silentAfter, func() {
		if dial.Pending() || d.answers.Load() != answers {
			return // It has not arrived, or another token request has been answered since.
		}
		select {
		case d.ignored <- sent:
		default:
		}
	})
	return dial.Trace(ctx), func(answered bool) {
		timer.Stop()
		if answered {
			d.answers.Add(1)
		}
	}
}
