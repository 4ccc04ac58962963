package emulate

import (
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// A Scenario is a named set of events, faults and changes to the machine.
type Scenario struct {
	Name, About string
	Only        imds.Cloud // the one cloud on which it can happen, if there is one

	events, faults []string
	edit           func(*imdstest.Machine)
}

// Scenarios returns the values of --scenario.
func Scenarios() []Scenario {
	return []Scenario{
		{Name: "preempt", About: "a Spot notice after 10 s", events: []string{"preempt,after=10s"}},
		{Name: "flaky", About: "some requests hang, and some get 500", faults: []string{"hang,every=10", "status=500,every=7"}},
		{Name: "outage", About: "503 for 30 s, starting after 10 s", faults: []string{"status=503,after=10s,for=30s"}},
		{Name: "throttled", About: "429 for every request", faults: []string{"throttle"}},
		{
			Name: "no-identity", About: "no role, managed identity or service account",
			edit: func(m *imdstest.Machine) { m.Identities = nil },
		},
		{Name: "hop-limit", About: "token replies never arrive", Only: imds.AWS, faults: []string{"hop-limit"}},
		{
			Name: "imdsv1", About: "the same, with IMDSv1 allowed", Only: imds.AWS, faults: []string{"hop-limit"},
			edit: func(m *imdstest.Machine) { m.AWS.AllowIMDSv1 = true },
		},
		{Name: "token-refused", About: "a proxy refuses the token request", Only: imds.AWS, faults: []string{"status=403,method=PUT"}},
		{
			Name: "slow-events", About: "the first events request takes 2 minutes", Only: imds.Azure,
			edit: func(m *imdstest.Machine) { m.Azure.FirstEventsDelay = 2 * time.Minute },
		},
		{
			Name: "slow-boot", About: "5 s each of refusals, 410 and empty answers", Only: imds.Azure,
			faults: []string{"refuse,for=5s", "status=410,after=5s,for=5s", "empty,after=10s,for=5s"},
		},
		{
			Name: "several-identities", About: "two user-assigned identities", Only: imds.Azure,
			edit: func(m *imdstest.Machine) {
				m.Identities = []imdstest.Identity{{ClientID: "11111111-1111-4111-8111-111111111111"}, {ClientID: "22222222-2222-4222-8222-222222222222"}}
			},
		},
		{
			Name: "gke-pod", About: "what a Workload Identity pod sees", Only: imds.GCP,
			edit: func(m *imdstest.Machine) { m.GCP.WorkloadIdentity = true },
		},
	}
}
