//go:build apiserver

package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func TestManifestIsTheRenderedChart(t *testing.T) {
	r := newRig(t, imdstest.NewAWS(), "web")
	rendered, err := cluster.Run("helm", "template", "node-handler", "chart", "--namespace=kube-system")
	require.NoError(t, err)
	manifest, err := os.ReadFile("manifest.yaml")
	require.NoError(t, err)
	assert.Equal(t, rendered, string(manifest), "run: ./with-kubernetes helm template node-handler chart --namespace=kube-system >manifest.yaml")

	r.kubectl("apply", "--validate=strict", "--filename=manifest.yaml")
	r.release.Token = strings.TrimSpace(r.kubectl("create", "token", "node-handler", "--namespace=kube-system"))
	r.start()
}

func TestChartPassesOnItsValues(t *testing.T) {
	t.Parallel()
	const template = `{"text": "{{.Node}}: it's #1"}`
	values := t.TempDir() + "/values.yaml"
	require.NoError(t, os.WriteFile(values, []byte(`
image: {tag: v1, pullSecrets: [registry]}
webhook:
  secretName: hook
  template: |-
    `+template+`
metrics: {expose: true}
env: {CLOUDMETA_PROVIDER: aws, A_NUMBER: 1}
podLabels: {team: platform}
podAnnotations: {note: text}
affinity: {nodeAffinity: {}}
`), 0o600))
	_, err := cluster.Run("helm", "upgrade", "--install", "values", "chart", "--namespace=kube-system", "--values="+values)
	require.NoError(t, err)
	got, err := cluster.Run("kubectl", "get", "daemonset", "values", "--namespace=kube-system", "--output=jsonpath="+
		"{..containers[0].args[*]} {..secretKeyRef.key} {..env[*].value} {..imagePullSecrets[*].name} {..labels.team} {..annotations.note} [{..httpGet.host}]")
	require.NoError(t, err)
	assert.Contains(t, got, "--listen=:9440 ")
	assert.Contains(t, got, "--webhook-template="+template+" url headers 1 aws registry platform text []")

	rendered, err := cluster.Run("helm", "template", "chart", "--set=metrics.podMonitor=true,metrics.podMonitorLabels.release=mine")
	require.NoError(t, err)
	assert.Regexp(t, `(?s)--listen=:9440.*kind: PodMonitor.*release: mine`, rendered)
	for setting, named := range map[string]string{"actions.spot=drain": "spot", "actions.reboot=evict": "reboot", "lastResort=10": "lastResort", "dryrun=true": "dryrun"} {
		_, err := cluster.Run("helm", "template", "chart", "--set="+setting)
		require.ErrorContains(t, err, "schema")
		_, reason, _ := strings.Cut(err.Error(), "schema")
		assert.Contains(t, reason, named)
	}
}

func TestOnlyHostNetworkNeedsAPrivilegedNamespace(t *testing.T) {
	r := newRig(t, imdstest.NewAWS())
	r.kubectl("label", "namespace", r.node.Name, "pod-security.kubernetes.io/warn=restricted")
	apply := func(setting string) error {
		rendered, err := cluster.Run("helm", "template", "chart", "--namespace="+r.node.Name, "--show-only=templates/daemonset.yaml", "--set="+setting)
		require.NoError(t, err)
		file := t.TempDir() + "/daemonset.yaml"
		require.NoError(t, os.WriteFile(file, []byte(rendered), 0o600))
		_, err = cluster.Run("kubectl", "apply", "--dry-run=server", "--warnings-as-errors", "--filename="+file)
		return err
	}
	assert.NoError(t, apply("hostNetwork=false"))
	assert.ErrorContains(t, apply("hostNetwork=true"), "host namespaces (hostNetwork=true)")
}

func TestChartKeepsTheHandlerAbleToStart(t *testing.T) {
	t.Parallel()
	rendered, err := cluster.Run("helm", "template", "chart", "--set=tolerations[0].key=spot,webhook.secretName=hook")
	require.NoError(t, err)
	assert.Regexp(t, `- key: cloudmeta/interruption\s+operator: Exists\s+- key: spot`, rendered)
	assert.Contains(t, rendered, "key: url, optional: true")
	assert.Contains(t, rendered, "dnsPolicy: Default")
}

func TestVariableTurnsOnADryRunUnderTheChart(t *testing.T) {
	r := newRig(t, imdstest.NewAWS(), "web")
	cmd := r.command()
	cmd.Env = append(cmd.Env, "NODE_HANDLER_DRY_RUN=true")
	r.launch(cmd)
	r.preempt(2 * time.Minute)
	r.awaitEvent("DryRun")
	assert.Equal(t, "web", r.running())
}
