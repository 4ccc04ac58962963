package term

import (
	"errors"
	"math"
	"strings"
	"time"
)

// maxDurationText is far longer than any duration that a person would write.
const maxDurationText = 64

var (
	errDurationForm     = errors.New("want a number with a unit, such as 500ms, 30s, 15m, 2h or 1d12h")
	errDurationNegative = errors.New("must not be negative")
	errDurationTooLong  = errors.New("must be less than 292 years")
)

// ParseDuration reads a duration that is not negative. It takes what
// [time.ParseDuration] takes, after an optional number of 24-hour days, as in "2d"
// or "1d12h".
func ParseDuration(text string) (time.Duration, error) {
	if text = strings.TrimSpace(text); len(text) > maxDurationText {
		return 0, errDurationForm
	}
	days, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		return parseWithoutDays(text)
	}
	if strings.Trim(days, "+-.0123456789") != "" || strings.ContainsAny(rest, "+-") || rest == "0" {
		return 0, errDurationForm
	}
	// Reading the days as hours leaves fractions and signs to package time.
	asHours, err := parseWithoutDays(days + "h")
	if err != nil {
		return 0, err
	}
	var more time.Duration
	if rest != "" {
		if more, err = parseWithoutDays(rest); err != nil {
			return 0, err
		}
	}
	switch {
	case days[0] == '-' && more > 0:
		return 0, errDurationNegative
	case asHours > (math.MaxInt64-more)/24:
		return 0, errDurationTooLong
	}
	return 24*asHours + more, nil
}

func parseWithoutDays(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	switch {
	case err != nil:
		return 0, errDurationForm
	case d < 0:
		return 0, errDurationNegative
	}
	return d, nil
}
