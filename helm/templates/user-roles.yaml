{{- if not .Values.watchNamespaces }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tensor.uniqueName" . }}:view
  labels: {{- include "tensor.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [tensor-operator.dev]
    resources: [tensorclusters, tensorpools, tensorpools/scale]
    verbs: [get, list, watch]
---
# Kubernetes folds view into edit, and edit into admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tensor.uniqueName" . }}:edit
  labels: {{- include "tensor.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [tensor-operator.dev]
    resources: [tensorclusters]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [tensor-operator.dev]
    resources: [tensorpools/scale]
    verbs: [update, patch]
{{- end }}
