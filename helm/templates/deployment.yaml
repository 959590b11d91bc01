apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tensor.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "tensor.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tensor.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "tensor.name" . }}
      enableServiceLinks: false
      {{- with .Values.imagePullSecret }}
      imagePullSecrets: [{name: {{ quote . }}}]
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ quote .Values.image }}
          args:
            - {{ print "--image=" .Values.image | quote }}
            - {{ print "--worker-image=" .Values.workerImage | quote }}
            - --api-qps={{ .Values.apiQPS }}
            - --log-level={{ .Values.logLevel }}
            {{- with .Values.imagePullSecret }}
            - {{ print "--image-pull-secret=" . | quote }}
            {{- end }}
            {{- with .Values.clusterDomain }}
            - --cluster-domain={{ . }}
            {{- end }}
            {{- with .Values.watchNamespaces }}
            - --watch-namespaces={{ join "," . }}
            {{- end }}
            {{- if and .Values.serviceMonitor.enabled .Values.serviceMonitor.allowFrom }}
            - {{ print "--metrics-from=" (toJson .Values.serviceMonitor.allowFrom) | quote }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
