# The workers exist only while there is work: one for every 25 waiting items, up to 4.
apiVersion: tensor-operator.dev/v1alpha1
kind: TensorCluster
metadata:
  name: elastic
spec:
  jobs:
    - name: ps
      replicas: 1
    - name: worker
      autoscaling:
        minReplicas: 0
        maxReplicas: 4
        metrics:
          - type: External
            external:
              metric: {name: pending_tasks}
              target: {type: AverageValue, averageValue: "25"}
        behavior:
          scaleDown: {stabilizationWindowSeconds: 10}
