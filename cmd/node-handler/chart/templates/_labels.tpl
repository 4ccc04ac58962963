{{- define "node-handler.labels" -}}
app.kubernetes.io/name: node-handler
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}
