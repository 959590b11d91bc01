{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "tensor.metadata" . | nindent 2 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
{{- /* In a file of their own, as Prometheus' templates look like Helm's. */}}
spec: {{- .Files.Get "alerts/rules.yaml" | nindent 2 }}
{{- end }}
