# docs/node-handler.md describes each setting.

image:
  # No image is published. Build one from the Containerfile, and name it here.
  repository: example.com/cloudmeta/node-handler
  tag: latest
  pullPolicy: IfNotPresent
  pullSecrets: []

# What to do about a kind of event: drain, cordon or report. By default pause and
# advisory are reported, and every other kind is drained for.
actions: {}
#  advisory: cordon

# How long before an event to act.
lead: 10m
# This long before a preemption, delete the pods that could not be evicted. Setting
# it gives the handler the right to delete pods.
lastResort: ""
excludeFromLoadBalancers: false
# Once the node is empty, let the event start early (Azure).
approve: false
dryRun: false

webhook:
  # A Secret in the release's namespace, with the key "url" and perhaps "headers".
  secretName: ""
  template: ""

# The port of /readyz and /metrics. It must be free on every node.
port: 9440
metrics:
  # Listen on all of the node's addresses and not only on loopback, so that
  # Prometheus can reach the port. There is no authentication.
  expose: false
  # Also make a PodMonitor for the Prometheus operator. It implies expose.
  podMonitor: false
  podMonitorLabels: {}

logLevel: info
logJSON: false
# Further variables, such as CLOUDMETA_PROVIDER or HTTPS_PROXY.
env: {}

# The pod network often cannot reach the metadata service's events.
hostNetwork: true
# The node's resolver, since a drain may evict the cluster's. A webhook that is a
# Service in the cluster needs ClusterFirstWithHostNet.
dnsPolicy: Default
# Among the last pods to be stopped when the node shuts down.
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# Spot pools are often tainted. The handler's own taint is always tolerated.
tolerations:
  - operator: Exists
podLabels: {}
podAnnotations: {}
# There is no CPU limit, because it would slow the drain.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 128Mi
