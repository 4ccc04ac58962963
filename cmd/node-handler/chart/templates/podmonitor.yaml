{{- if .Values.metrics.podMonitor -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "node-handler.labels" . | nindent 4 }}
    {{- with .Values.metrics.podMonitorLabels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "node-handler.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
{{- end }}
