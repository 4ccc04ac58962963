package azure

import (
	"context"
	"os"
	"strings"

	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	platformAppService    = "App Service"
	platformFunctions     = "Azure Functions"
	platformContainerApps = "Container Apps"
)

// inApp reports whether this is App Service, Functions or Container Apps. Taking a VM
// for one would cost it its events, so a token endpoint is not enough. Nor is a site's
// name in a Kubernetes pod, where the Functions runtime can run too.
func inApp() bool {
	return os.Getenv("CONTAINER_APP_REPLICA_NAME") != "" ||
		os.Getenv("WEBSITE_SITE_NAME") != "" && os.Getenv("KUBERNETES_SERVICE_HOST") == ""
}

// appInstance describes an app from its variables, since these platforms serve no
// metadata. Variable is the one that gave the ID, or empty if this is no app.
func appInstance() (in imds.Instance, variable string) {
	if id := os.Getenv("CONTAINER_APP_REPLICA_NAME"); id != "" {
		return imds.Instance{Platform: platformContainerApps, ID: id, Name: os.Getenv("CONTAINER_APP_NAME")}, "CONTAINER_APP_REPLICA_NAME"
	}
	in = imds.Instance{
		Platform: platformAppService, ID: os.Getenv("WEBSITE_INSTANCE_ID"), Name: os.Getenv("WEBSITE_SITE_NAME"),
		Hostname: os.Getenv("WEBSITE_HOSTNAME"), ResourceGroup: os.Getenv("WEBSITE_RESOURCE_GROUP"),
		Region: strings.ToLower(strings.ReplaceAll(os.Getenv("REGION_NAME"), " ", "")), // It can be "West Europe".
	}
	if in.ID == "" || in.Name == "" {
		return imds.Instance{}, ""
	}
	if os.Getenv("FUNCTIONS_WORKER_RUNTIME") != "" {
		in.Platform = platformFunctions
	}
	in.Account, _, _ = strings.Cut(os.Getenv("WEBSITE_OWNER_NAME"), "+")
	if in.Account != "" && in.ResourceGroup != "" {
		in.ResourceID = "/subscriptions/" + in.Account + "/resourceGroups/" + in.ResourceGroup + "/providers/Microsoft.Web/sites/" + in.Name
	}
	return in, "WEBSITE_INSTANCE_ID"
}

// onApp completes w as App Service, Functions or Container Apps.
func onApp(w *imds.Workload) *imds.Workload {
	w.Standalone = true
	if in, variable := appInstance(); variable != "" {
		w.Platform = in.Platform
		w.Instance = func(context.Context, *imds.Conn) (imds.Instance, error) { return in, nil }
	}
	return w
}

// appWithoutIdentity returns nil unless this is an app.
func appWithoutIdentity() *imds.Workload {
	_, variable := appInstance()
	if variable == "" || !inApp() {
		return nil
	}
	return onApp(&imds.Workload{Variable: variable, Err: unsupported("this app has no managed identity", "assign one, and restart the app")})
}

func platformAttributes(in imds.Instance) map[string]string {
	names := map[string]string{
		platformAppService: "azure.app_service", platformFunctions: "azure.functions", platformContainerApps: "azure.container_apps",
	}
	return map[string]string{"cloud.platform": names[in.Platform], "azure.resource_group.name": in.ResourceGroup}
}
