package doctor

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta"
)

// Advice under a mistyped verdict would never be shown.
func TestProvidersAdviseOnRealVerdicts(t *testing.T) {
	for _, p := range cloudmeta.Providers() {
		for verdict, advice := range p.About.Advice {
			if advice.Err == nil {
				assert.Contains(t, explanations, verdict, "in the advice of %s", p.Cloud)
			}
		}
	}
}

func TestTheManualHasEveryVerdict(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/troubleshooting.md")
	require.NoError(t, err)
	for verdict := range explanations {
		assert.Contains(t, string(page), "`"+verdict+"`")
	}
	for _, p := range cloudmeta.Providers() {
		for verdict := range p.About.Advice {
			assert.Contains(t, string(page), "`"+verdict+"`")
		}
	}
}
