apiVersion: v1
kind: ServiceAccount
metadata: {{- include "tensor.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "tensor.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "tensor.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "tensor.name" . }}}
{{ include "tensor.subjects" . }}
---
# A gateway reads the Lease, so that its page can say when the operator is down.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "tensor.name" . }}:lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tensor.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    {{- /* With watchNamespaces, the name holds a hash that a template cannot compute. */}}
    {{- if not .Values.watchNamespaces }}
    resourceNames: [tensor-operator]
    {{- end }}
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "tensor.name" . }}:lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tensor.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "{{ include "tensor.name" . }}:lease"}
subjects:
  {{- range .Values.watchNamespaces | default (list "") }}
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ list "system:serviceaccounts" . | compact | join ":" | quote }}
  {{- end }}

{{- $kind := ternary "ClusterRole" "Role" (empty .Values.watchNamespaces) }}
{{- range $namespace := .Values.watchNamespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "tensor.uniqueName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "tensor.labels" $ | nindent 4 }}
rules:
  # Deleting is for ttlSecondsAfterFinished.
  - apiGroups: [tensor-operator.dev]
    resources: [tensorclusters]
    verbs: [get, list, watch, delete]
  - apiGroups: [tensor-operator.dev]
    resources: [tensorpools]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [tensor-operator.dev]
    resources: [tensorclusters/status, tensorpools/status, tensorpools/scale]
    verbs: [patch]
  # Owner references that block deletion need this.
  - apiGroups: [tensor-operator.dev]
    resources: [tensorclusters/finalizers, tensorpools/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch, create, patch, delete]
  # Adopting an object takes the rights to patch it and to delete it.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [services, serviceaccounts]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update, patch, delete]
  # For gateways. Without escalate and bind, it can grant only what it has itself.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, update, patch, delete]
  {{- if ne (toString $.Values.manageSecrets) "false" }}
  # For spec.tls. It asks for Secrets by name, and can neither list nor delete any.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, update]
  {{- end }}
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # For spec.scheduling.
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, create, update]
  # A default queue applies to clusters that name none.
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues]
    resourceNames: [default]
    verbs: [get]
  # A claim's device class chooses a job's image.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "tensor.uniqueName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "tensor.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "tensor.uniqueName" $ }}
{{ include "tensor.subjects" $ }}
{{- end }}
