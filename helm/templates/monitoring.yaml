{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "tensor.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "tensor.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "tensor.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "tensor.selector" . | nindent 6 }}
  endpoints:
    # The namespace in a series is that of the cluster, not of the operator.
    - {port: metrics, honorLabels: true}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "tensor.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchExpressions:
      - {key: tensor-operator.dev/cluster, operator: Exists}
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_label_tensor_operator_dev_cluster]
          targetLabel: tensor_cluster
        - sourceLabels: [__meta_kubernetes_pod_label_tensor_operator_dev_job]
          targetLabel: tensor_job
{{- end }}
