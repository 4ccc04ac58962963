package gcp_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/gcp"
)

// A Knative pod can get its node's events, so it must be told how, and not that
// SIGTERM is its only notice.
func TestAKnativePodIsAdvisedAsAPod(t *testing.T) {
	fix := func() string { return gcp.Provider(nil).About.Advice["keys_hidden"].Fix }
	t.Setenv("K_SERVICE", "shop")
	assert.Contains(t, fix(), "SIGTERM")
	t.Setenv("KUBERNETES_SERVICE_HOST", "10.0.0.1")
	assert.Contains(t, fix(), "hostNetwork")
}
