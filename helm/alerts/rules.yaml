groups:
  - name: tensor-operator
    rules:
      - alert: TensorOperatorHasNoLeader
        expr: absent(tensor_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the operator leads.
          description: Tasks keep running, but nothing scales, rolls or replaces them.

      - alert: TensorOperatorKeepsFailing
        expr: sum by (controller) (rate(tensor_operator_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.controller }} controller keeps failing."
          description: The operator's log has the errors.

      - alert: TensorClusterDegraded
        expr: >-
          max by (namespace, tensor_cluster, reason)
          (tensor_operator_cluster_condition{condition="Degraded"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.tensor_cluster }} is degraded: {{ $labels.reason }}."
          description: "Run: kubectl tensor status -n {{ $labels.namespace }} {{ $labels.tensor_cluster }}"

      - alert: TensorPoolShortOfTasks
        expr: >-
          max by (namespace, tensor_cluster, tensor_job) (tensor_operator_pool_tasks{state="ready"})
          < max by (namespace, tensor_cluster, tensor_job) (tensor_operator_pool_tasks{state="desired"})
          unless on (namespace, tensor_cluster)
          tensor_operator_cluster_condition{condition=~"Succeeded|Failed"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.tensor_job }} of {{ $labels.namespace }}/{{ $labels.tensor_cluster }} has too few ready tasks."
          description: "Run: kubectl tensor status -n {{ $labels.namespace }} {{ $labels.tensor_cluster }}"

      - alert: TensorWorkWithoutWorkers
        expr: >-
          max by (namespace, tensor_cluster, tensor_job) (tensor_gateway_pending_tasks) > 0
          and on (namespace, tensor_cluster, tensor_job) tensor_operator_pool_tasks{state="ready"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Clients wait for job {{ $labels.tensor_job }} of {{ $labels.namespace }}/{{ $labels.tensor_cluster }}, which has no ready task."
          description: The cluster may be suspended, the pool may be at zero without pending_tasks to wake it, or its pods may not start.

      - alert: TensorGatewayRefusesCallers
        expr: >-
          sum by (namespace, tensor_cluster)
          (rate(tensor_gateway_connects_total{outcome="overloaded"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The gateway of {{ $labels.namespace }}/{{ $labels.tensor_cluster }} turns callers away."
          description: Raise gateway.maxConnections. Each client needs one connection for each task.
