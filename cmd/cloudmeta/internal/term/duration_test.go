package term

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "0d": 0, "2d": 48 * time.Hour, "1d12h": 36 * time.Hour,
		"1.5d": 36 * time.Hour, "1d1h30m": 25*time.Hour + 30*time.Minute, "106751d": 106751 * 24 * time.Hour,
	} {
		got, err := ParseDuration(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for want, texts := range map[error][]string{
		errDurationForm:     {"", "5", "d", "1d5", "1d0", "1d2d", "1h2d", "1d-1h", "2days", "1w", "1e3d", strings.Repeat("1s", 40)},
		errDurationNegative: {"-1s", "-1d", "-0d1h"},
		errDurationTooLong:  {"106752d", "106751d24h"},
	} {
		for _, text := range texts {
			_, err := ParseDuration(text)
			assert.ErrorIs(t, err, want, text)
		}
	}
}

func FuzzParseDuration(f *testing.F) {
	for _, seed := range []string{"30s", "1d12h", "1.5d", "-0d1h", "106751d23h"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := ParseDuration(text)
		assert.GreaterOrEqual(t, got, time.Duration(0))
		if want, stdErr := time.ParseDuration(text); stdErr == nil && want >= 0 && len(text) <= maxDurationText {
			assert.NoError(t, err)
			assert.Equal(t, want, got)
		}
	})
}

func TestADurationMayHaveSpacesAroundIt(t *testing.T) {
	got, err := ParseDuration(" 90s ")
	assert.NoError(t, err)
	assert.Equal(t, 90*time.Second, got)
}
