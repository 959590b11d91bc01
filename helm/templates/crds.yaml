{{- /*
Templates, because Helm never upgrades a chart's crds/ folder. One that kubectl or another release
installed is left to them, and none is ever deleted: that would delete every cluster.
*/ -}}
{{- if .Values.installCRDs }}
{{- range $path, $_ := .Files.Glob "crd-files/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $live }}
{{- $ours := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if or (not $live) $ours }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
