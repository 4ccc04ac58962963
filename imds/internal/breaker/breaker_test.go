package breaker

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

var errDown = errors.New("down")

const window = 10 * time.Second

// silence is a failure with no answer that began d ago.
func silence(d time.Duration) Failure { return Failure{Since: time.Now().Add(-d), Cause: errDown} }

func badAnswers(path string) Failure {
	return Failure{Since: time.Now().Add(-window), Cause: errDown, Path: path}
}

func newBreaker() *Breaker[string] { return New[string](window) }

func admits(b *Breaker[string], call string) bool {
	_, cause := b.Admit(call)
	return cause == nil
}

func TestStaysClosed(t *testing.T) {
	for name, history := range map[string]func(*Breaker[string]){
		"for a burst of failures": func(b *Breaker[string]) {
			for range 1000 {
				b.Failure("a", silence(0))
			}
		},
		"for blips far apart": func(b *Breaker[string]) {
			for range 10 {
				b.Failure("a", silence(0))
				time.Sleep(9 * time.Second)
			}
		},
		"while another path works": func(b *Breaker[string]) {
			start := time.Now()
			for range 10 {
				b.Success()
				time.Sleep(5 * time.Second)
				b.Failure("a", silence(time.Since(start)))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBreaker()
				history(b)
				assert.NoError(t, b.Err())
			})
		})
	}
}

func TestOneTrialAtATimeAndOthersGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBreaker()
		b.Failure("a", silence(window))
		assert.ErrorIs(t, b.Err(), errDown)
		assert.False(t, admits(b, "b"), "there has been no rest")

		time.Sleep(time.Second)
		assert.False(t, admits(b, "a"), "the call that failed rests longer")
		assert.True(t, admits(b, "b"))
		assert.False(t, admits(b, "c"), "b is the trial")

		time.Sleep(window)
		assert.True(t, admits(b, "c"), "a trial with a long deadline must not keep all others out")
		b.Success()
		assert.True(t, admits(b, "a"))
		assert.True(t, admits(b, "b"))
	})
}

func TestOneBadPathCountsOnlyAgainstItsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBreaker()
		b.Failure("network", badAnswers("/instance"))
		b.Failure("keys", badAnswers("/instance"))
		assert.False(t, admits(b, "network"))
		assert.True(t, admits(b, "tags"))

		b.Failure("user data", badAnswers("/user-data"))
		assert.False(t, admits(b, "tags"), "a second path has failed")
	})
}

func TestAnUnconfirmedOutageIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBreaker()
		b.Failure("a", silence(window))
		time.Sleep(3*window + time.Second)
		assert.NoError(t, b.Err())
		assert.True(t, admits(b, "a"))
		assert.True(t, admits(b, "b"))
	})
}
