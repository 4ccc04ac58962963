package imdstest

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestECSLimitsCredentialsAndMetadataApart(t *testing.T) {
	inBubble(t, NewECS, func(_ *testing.T, s *Server, g guest) {
		for range ecsBurst {
			g.get(ecsContainer + "/task").is(http.StatusOK)
		}
		g.get(ecsContainer + "/task").is(http.StatusTooManyRequests)
		g.get(ecsCredentials + s.Machine().Secret).is(http.StatusOK)
	})
}

func TestPodIdentityTakesOnlyGET(t *testing.T) {
	inBubble(t, NewPodIdentity, func(_ *testing.T, s *Server, g guest) {
		g = g.with("Authorization", s.Machine().Secret)
		g.get("/v1/credentials").is(http.StatusOK)
		g.do(http.MethodDelete, "/v1/credentials", "").is(http.StatusMethodNotAllowed)
	})
}

func TestCloudRunHonoursScopesAlone(t *testing.T) {
	inBubble(t, NewCloudRun, func(t *testing.T, _ *Server, g guest) {
		const token = "service-accounts/default/token"
		unscoped := gcpGuest(g).get(token).field("access_token")
		assert.NotEqual(t, unscoped, gcpGuest(g).get(token+"?scopes=any").is(http.StatusOK).field("access_token"))
	})
}

func TestAPlatformHasNoEvents(t *testing.T) {
	for _, create := range []func() *Server{
		NewECS, NewFargate, NewPodIdentity, NewAppService, NewAzureML, NewCloudShell, NewArc, NewCloudRun, NewAppEngine,
	} {
		_, err := create().Preempt(time.Minute)
		assert.ErrorIs(t, err, errNoEvents)
	}
}
