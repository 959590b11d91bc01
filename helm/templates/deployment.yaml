{{- /* `helm upgrade --reuse-values` brings no defaults for values that are newer than the release. */ -}}
{{- $federation := .Values.federation | default dict -}}
{{- $secrets := dict -}}
{{- with $federation.clientCertSecret }}{{ $_ := set $secrets "cert" . }}{{ end -}}
{{- with $federation.loginSecret }}{{ $_ := set $secrets "login" . }}{{ end -}}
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
      nodeSelector: {{ merge (dict) (.Values.nodeSelector | default dict) (dict "kubernetes.io/arch" "amd64") | toJson }}
      {{- range $field := list "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with $secrets }}
      volumes:
        {{- range $use, $secret := . }}
        - {name: etcd-{{ $use }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ quote .Values.image }}
          args:
            - {{ print "--image=" .Values.image | quote }}
            - {{ print "--worker-image=" .Values.workerImage | quote }}
            {{- with .Values.gpuWorkerImage }}
            - {{ print "--gpu-worker-image=" . | quote }}
            {{- end }}
            {{- with .Values.driverImage }}
            - {{ print "--driver-image=" . | quote }}
            {{- end }}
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
            {{- with .Values.certificateLifetime }}
            - --certificate-lifetime={{ . }}
            {{- end }}
            {{- with $federation.endpoints }}
            - {{ print "--federation-endpoints=" (join "," .) | quote }}
            - --federation-site={{ required "federation.endpoints needs federation.site" $federation.site }}
            {{- range $flag, $value := dict "path-prefix" $federation.pathPrefix "coredns-path" $federation.corednsPath "domain" $federation.domain }}
            {{- with $value }}
            - {{ print "--federation-" $flag "=" . | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range $use, $secret := $secrets }}
            - --federation-{{ $use }}-dir=/etc/tensor-etcd/{{ $use }}
            {{- end }}
          {{- with $secrets }}
          volumeMounts:
            {{- range $use, $secret := . }}
            - {name: etcd-{{ $use }}, mountPath: /etc/tensor-etcd/{{ $use }}, readOnly: true}
            {{- end }}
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
