package failure

import (
	"errors"
	"fmt"
	"testing"

	"github.com/cloudmeta/cloudmeta/imds"
)

func TestOf(t *testing.T) {
	for _, test := range []struct {
		err  error
		want Failure
		code int
	}{
		{errors.New("odd"), Failure{"other", "odd", ""}, 1},
		{imds.ErrInvalid, Failure{"usage", "invalid argument", ""}, 2},
		{imds.ErrCircuitOpen, Failure{"circuit_open", "circuit breaker open", ""}, 5},
		{imds.ErrClosed, Failure{"canceled", "interrupted", ""}, 130},
		{fmt.Errorf("outer: %w", &imds.Error{Op: "tags", Err: imds.ErrDenied, Hint: "ask"}), Failure{"denied", "outer: tags: refused", "ask"}, 4},
	} {
		if got := Of(test.err); *got != test.want || ExitCode(got.Kind) != test.code {
			t.Errorf("%v: got %#v and exit %d", test.err, got, ExitCode(got.Kind))
		}
	}
}
