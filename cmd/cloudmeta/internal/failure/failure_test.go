package failure

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds"
)

func TestOf(t *testing.T) {
	for _, tt := range []struct {
		err      error
		want     Failure
		wantExit int
	}{
		{err: errors.New("odd"), want: Failure{Kind: "other", Message: "odd"}, wantExit: 1},
		{err: imds.ErrInvalid, want: Failure{Kind: "usage", Message: "invalid argument"}, wantExit: 2},
		{err: imds.ErrCircuitOpen, want: Failure{Kind: "circuit_open", Message: "circuit breaker open"}, wantExit: 5},
		{err: imds.ErrClosed, want: Failure{Kind: "canceled", Message: "interrupted"}, wantExit: 130},
		{
			err:      fmt.Errorf("outer: %w", &imds.Error{Op: "tags", Err: imds.ErrDenied, Hint: "ask"}),
			want:     Failure{Kind: "denied", Message: "outer: tags: refused", Hint: "ask"},
			wantExit: 4,
		},
	} {
		got := Of(tt.err)
		assert.Equal(t, tt.want, *got)
		assert.Equal(t, tt.wantExit, ExitCode(got.Kind), "the exit code for %v", tt.err)
	}
}
