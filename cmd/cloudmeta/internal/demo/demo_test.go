package demo

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cloudmeta/cloudmeta/aws"
)

func TestWrongOutcomeFailsItsScene(t *testing.T) {
	defer hideVariables()()
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		scenes := play(t.Context(), &out, false, nil, []script{
			{"good", noDNS},
			{"a provider that is not disabled", func(ctx context.Context, s *stage) { lostToken(ctx, s, aws.Provider(nil)) }},
			{"never ends", func(ctx context.Context, s *stage) {
				<-ctx.Done()
				s.noError(ctx.Err())
			}},
		})
		if !scenes[0].OK || scenes[1].OK || scenes[2].OK || strings.Count(out.String(), "UNEXPECTED") != 2 {
			t.Errorf("want only the first scene to pass:\n%s", &out)
		}
	})
}
