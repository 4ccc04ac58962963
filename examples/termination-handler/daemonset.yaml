# The handler on every Linux node of a cluster on AWS, Azure or GCP.
# Set the image: it needs the handler's binary, sh and kubectl.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: termination-handler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: termination-handler
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: termination-handler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: termination-handler
subjects:
  - kind: ServiceAccount
    name: termination-handler
    namespace: kube-system
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: termination-handler
  namespace: kube-system
data:
  # The label marks the cordon as the handler's own. It outlasts a reboot, and
  # keeps the handler from undoing a cordon that someone else set.
  hook: |
    #!/bin/sh
    set -eu
    label=termination-handler-event
    # "cloudmeta watch --exec HOOK --restore HOOK" gives no argument.
    case ${1:-$CLOUDMETA_ACTION} in
    drain)
      cordoned=$(kubectl get node "$NODE_NAME" -o 'jsonpath={.spec.unschedulable}')
      if [ "$cordoned" != true ]; then
        kubectl label node "$NODE_NAME" --overwrite "$label=$CLOUDMETA_EVENT_ID"
      fi
      # With exec, the handler's deadline ends kubectl and not just this shell.
      exec kubectl drain "$NODE_NAME" --ignore-daemonsets --delete-emptydir-data --force
      ;;
    uncordon | restore)
      ours=$(kubectl get node "$NODE_NAME" -o "jsonpath={.metadata.labels.$label}")
      [ -n "$ours" ] || exit 0
      exec kubectl patch node "$NODE_NAME" --type merge \
        -p "{\"metadata\":{\"labels\":{\"$label\":null}},\"spec\":{\"unschedulable\":null}}"
      ;;
    esac
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: termination-handler
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: termination-handler
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: termination-handler
    spec:
      serviceAccountName: termination-handler
      # AWS: with a hop limit of 1, the IMDSv2 token never reaches a pod's network.
      # Azure: AKS's IMDS restriction blocks pods that are not on the host's.
      # GCP: under Workload Identity, such pods get a server that has no events.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # Among the last to be stopped when the node shuts down.
      priorityClassName: system-node-critical
      # The longest drain, then the last read. An idle handler exits at once.
      terminationGracePeriodSeconds: 660
      nodeSelector:
        kubernetes.io/os: linux
      # Spot pools are often tainted, and on AKS always.
      tolerations:
        - operator: Exists
      containers:
        - name: handler
          image: example.com/termination-handler:latest
          command: [termination-handler, -listen=127.0.0.1:9440, -hook=/etc/termination-handler/hook]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: HOME # for kubectl's cache
              value: /tmp
            # Where the container cannot read /sys/class/dmi/id, naming the cloud
            # (aws, azure or gcp) lets the handler start during an outage.
            # - name: CLOUDMETA_PROVIDER
            #   value: aws
          # No liveness probe: a restart cures no outage, and forgets what was
          # known. On Azure, a new VM can take two minutes to become ready.
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              port: 9440
              path: /readyz
            periodSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: hook
              mountPath: /etc/termination-handler
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: hook
          configMap:
            name: termination-handler
            defaultMode: 0555
        - name: tmp
          emptyDir: {}
