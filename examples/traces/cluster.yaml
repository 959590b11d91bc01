# One worker for every 10 waiting items, growing by at most 4 pods in 10 minutes.
apiVersion: tensor-operator.dev/v1alpha1
kind: TensorCluster
metadata:
  name: batch
spec:
  jobs:
    - name: worker
      autoscaling:
        minReplicas: 1
        maxReplicas: 20
        metrics:
          - type: External
            external:
              metric: {name: pending_tasks}
              target: {type: AverageValue, averageValue: 10}
        behavior:
          scaleUp:
            policies: [{type: Pods, value: 4, periodSeconds: 600}]
          scaleDown:
            stabilizationWindowSeconds: 1800
