{{- define "tensor.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where another release may have the same name. */}}
{{- define "tensor.uniqueName" -}}
{{ include "tensor.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{/* Each cluster's NetworkPolicy admits the operator by the first of these. */}}
{{- define "tensor.selector" -}}
app.kubernetes.io/name: tensor-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tensor.labels" -}}
{{ include "tensor.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tensor.metadata" -}}
name: {{ include "tensor.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "tensor.labels" . | nindent 2 }}
{{- end }}

{{- define "tensor.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "tensor.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
