package ec2style

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/kit"
)

// longestNotice is more warning than either cloud gives. A time that is further from
// now was likely written in another zone, and must not put off a drain.
const longestNotice = 10 * time.Minute

// SpotFeed polls a key under Root that is absent until a Spot machine is to be taken
// back, and then holds the time. Zone is for a time that names none. Vouch is the
// provider's.
func SpotFeed(name, key string, zone *time.Location, vouch func(context.Context, *imds.Conn) error) imds.Feed {
	parse := func(r *imds.Response) ([]imds.Event, error) { return parseSpot(r, zone) }
	return imds.Feed{Name: name, Interval: time.Second, Poll: func(ctx context.Context, conn *imds.Conn) ([]imds.Event, error) {
		read := func() ([]imds.Event, error) { return imds.Fetch(ctx, conn, imds.Request{Path: Root + key}, parse) }
		return kit.Confirm(read, mayBeAProxysText, func() error {
			ctx, cancel := context.WithTimeout(ctx, time.Second) // The key is not polled meanwhile.
			defer cancel()
			if err := vouch(ctx, conn); err != nil {
				return fmt.Errorf("%w: text that is not a time, from a service that is failing (%s)", imds.ErrMalformed, imds.ErrorKind(err))
			}
			return nil
		})
	}}
}

// mayBeAProxysText reports whether a notice has not even a year in it, like "OK".
// Such a notice counts only if the service works, and gives it again.
func mayBeAProxysText(events []imds.Event, _ error) bool {
	notDigit := func(c rune) bool { return c < '0' || c > '9' }
	isYear := func(digits []byte) bool { return len(digits) >= 4 }
	return len(events) > 0 && !slices.ContainsFunc(bytes.FieldsFunc(events[0].Raw, notDigit), isYear)
}

// parseSpot takes any plain text for a notice, whether or not it holds a time. A blank
// body, a web page and an error document are what a failing proxy sends.
func parseSpot(r *imds.Response, zone *time.Location) ([]imds.Event, error) {
	lines, err := r.Lines()
	if err != nil {
		return nil, err
	}
	if len(lines) == 0 {
		return nil, errors.New("a blank answer")
	}
	text := strings.Trim(lines[0], `"`)
	at, err := time.ParseInLocation(time.DateTime, text, zone)
	if err != nil {
		at = kit.ParseTime(text)
	}
	now, err := http.ParseTime(r.Header.Get("Date"))
	if err != nil {
		now = r.Sent
	}
	if at.Sub(now).Abs() > longestNotice {
		at = time.Time{}
	}
	return []imds.Event{{ID: "spot-termination", Kind: imds.KindPreempt, Code: "termination-time", NotBefore: at.UTC(), Raw: r.Body}}, nil
}
