{{- /*
Templates, because Helm never upgrades a chart's crds/ folder. One that kubectl or another release
installed is left to them, and none is ever deleted: that would delete every cluster.
*/ -}}
{{- if .Values.installCRDs }}
{{- $files := .Files.Glob "crd-files/*.yaml" }}
{{- if not $files }}
{{- fail "the chart has no CRDs, because this checkout turned the symlink helm/crd-files into a file. Replace that file with a copy of the folder crds/, or run `kubectl apply -f crds/` and set installCRDs=false" }}
{{- end }}
{{- range $path, $_ := $files }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $live }}
{{- $ours := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if or (not $live) $ours }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
