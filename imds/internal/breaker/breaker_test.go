package breaker

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

var errDown = errors.New("down")

// opened returns a breaker that a call named "a" has just opened.
func opened(t *testing.T) *Breaker[string] {
	b, start := New[string](10*time.Second, func(bool, error) {}), time.Now()
	time.Sleep(10 * time.Second)
	b.Failure(start, errDown)
	b.Done("a", time.Time{})
	if b.Err() == nil {
		t.Fatal("not open after ten seconds of failure")
	}
	return b
}

func admitted(b *Breaker[string], key string) bool {
	_, cause := b.Admit(key)
	return cause == nil
}

func TestStaysClosed(t *testing.T) {
	for name, history := range map[string]func(*Breaker[string]){
		"for a burst of failures": func(b *Breaker[string]) {
			for range 1000 {
				b.Failure(time.Now(), errDown)
			}
		},
		"for blips far apart": func(b *Breaker[string]) {
			for range 10 {
				b.Failure(time.Now(), errDown)
				time.Sleep(9 * time.Second)
			}
		},
		"while another path works": func(b *Breaker[string]) {
			start := time.Now()
			for range 10 {
				b.Success()
				time.Sleep(5 * time.Second)
				b.Failure(start, errDown)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				history(New[string](10*time.Second, func(bool, error) { t.Error("it opened") }))
			})
		})
	}
}

func TestOneTrialAtATimeAndOthersGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := opened(t)
		if admitted(b, "a") || admitted(b, "b") {
			t.Error("admitted a call with no rest")
		}
		time.Sleep(time.Second)
		if admitted(b, "a") || !admitted(b, "b") || admitted(b, "c") {
			t.Error("want b alone as the trial")
		}
		time.Sleep(10 * time.Second)
		if !admitted(b, "c") {
			t.Error("a trial with a long deadline keeps all others out")
		}
		if b.Success(); !admitted(b, "a") || !admitted(b, "b") {
			t.Error("still open after a success")
		}
	})
}

func TestAnUnconfirmedOutageIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := opened(t)
		time.Sleep(31 * time.Second)
		if !admitted(b, "a") || !admitted(b, "b") {
			t.Error("still open")
		}
	})
}
