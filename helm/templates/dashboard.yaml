{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tensor.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tensor.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  tensor-operator.json: {{ .Files.Get "dashboards/clusters.json" | quote }}
{{- end }}
