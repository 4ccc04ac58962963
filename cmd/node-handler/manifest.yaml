---
# Source: node-handler/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-handler
  namespace: kube-system
  labels:
    app.kubernetes.io/name: node-handler
    app.kubernetes.io/instance: node-handler
---
# Source: node-handler/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-handler
  labels:
    app.kubernetes.io/name: node-handler
    app.kubernetes.io/instance: node-handler
rules:
  # To cordon, taint and restore the node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, watch, patch]
  # To set the node's condition.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To keep the evictions of one budget's pods from colliding.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
---
# Source: node-handler/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-handler
  labels:
    app.kubernetes.io/name: node-handler
    app.kubernetes.io/instance: node-handler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: node-handler
subjects:
  - kind: ServiceAccount
    name: node-handler
    namespace: kube-system
---
# Source: node-handler/templates/rbac.yaml
# Events about a node belong in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-handler
  namespace: default
  labels:
    app.kubernetes.io/name: node-handler
    app.kubernetes.io/instance: node-handler
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Source: node-handler/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-handler
  namespace: default
  labels:
    app.kubernetes.io/name: node-handler
    app.kubernetes.io/instance: node-handler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: node-handler
subjects:
  - kind: ServiceAccount
    name: node-handler
    namespace: kube-system

---
# Source: node-handler/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-handler
  namespace: kube-system
  labels:
    app.kubernetes.io/name: node-handler
    app.kubernetes.io/instance: node-handler
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: node-handler
      app.kubernetes.io/instance: node-handler
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: node-handler
        app.kubernetes.io/instance: node-handler
    spec:
      serviceAccountName: node-handler
      # This needs a namespace whose Pod Security level is privileged.
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        # Only the handler removes this taint, so it must be able to start under it.
        - key: cloudmeta/interruption
          operator: Exists
        - operator: Exists
      containers:
        - name: node-handler
          image: "example.com/cloudmeta/node-handler:latest"
          imagePullPolicy: IfNotPresent
          args:
            - --listen=127.0.0.1:9440
            - --lead=10m
            - --log-level=info
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: http
              containerPort: 9440
          # There is no liveness probe, since a restart cures no outage.
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              port: http
              path: /readyz
            periodSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
