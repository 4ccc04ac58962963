package clock

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// answer is from a service whose clock is ahead by offset, and which writes its
// date at once and then takes latency to deliver it.
func answer(o *Offset, offset, latency time.Duration) {
	sent := time.Now()
	time.Sleep(latency)
	o.Observe(sent.Add(offset).Truncate(time.Second), sent)
}

func TestEstimates(t *testing.T) {
	for name, tc := range map[string]struct{ offset, latency, want time.Duration }{
		"agreeing":           {},
		"a little apart":     {offset: 2 * time.Second},
		"agreeing, but slow": {latency: time.Minute},
		"ahead":              {offset: time.Hour, want: time.Hour + time.Second},
		"behind":             {offset: -time.Hour, want: -time.Hour + time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var o Offset
				answer(&o, tc.offset, tc.latency)
				got, known := o.Get()
				assert.Equal(t, tc.want, got)
				assert.True(t, known)
			})
		})
	}
}

func TestAnEstimateIsSteadyAndFollowsAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var o Offset
		_, known := o.Get()
		assert.False(t, known)

		answer(&o, time.Hour, 0)
		first, _ := o.Get()
		for range 100 {
			answer(&o, time.Hour, 137*time.Millisecond)
			got, _ := o.Get()
			assert.Equal(t, first, got)
		}
		answer(&o, 0, 0)
		got, _ := o.Get()
		assert.Zero(t, got)

		time.Sleep(validFor)
		_, known = o.Get()
		assert.False(t, known)
	})
}
