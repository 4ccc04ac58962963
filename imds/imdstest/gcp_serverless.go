package imdstest

import (
	"fmt"
	"strings"
)

// NewCloudRun returns the metadata server of a Cloud Run service, which Cloud
// Functions has too. It gives a few identity keys and tokens.
func NewCloudRun() *Server { return newServerless("Cloud Run", "europe-west4-1") }

// NewAppEngine returns the metadata server of App Engine's standard environment. It
// gives no instance ID, and its zone does not name its region.
func NewAppEngine() *Server { return newServerless("App Engine", "eu6") }

func newServerless(platform, zone string) *Server {
	return newServer(&gcp{serverless: platform}, Machine{
		ID: "00bf4bf02d1c5e7a", Name: "shop", Account: "demo-project", Region: "europe-west4", Zone: zone,
		Identities: []Identity{{Name: "shop@demo-project.iam.gserviceaccount.com"}},
		GCP:        GCPSettings{ProjectNumber: 123456789012},
	})
}

func (g *gcp) env(m *Machine, base string) map[string]string {
	var env map[string]string
	switch g.serverless {
	case "":
		return nil
	case "App Engine":
		env = map[string]string{"GAE_ENV": "standard", "GAE_SERVICE": m.Name, "GAE_INSTANCE": m.ID}
	default:
		env = map[string]string{"K_SERVICE": m.Name, "K_CONFIGURATION": m.Name, "K_REVISION": m.Name + "-00001"}
	}
	if base != "" {
		env["GCE_METADATA_HOST"] = strings.TrimPrefix(base, "http://")
	}
	return env
}

// makeServerless adds the region, and removes the keys that a serverless platform lacks.
func (g *gcp) makeServerless(m *Machine, instance keys) {
	instance["region"] = fmt.Sprintf("projects/%d/regions/%s", m.GCP.ProjectNumber, m.Region)
	delete(instance, "hostname")
	if g.serverless == "App Engine" {
		delete(instance, "id")
	}
}
