# One parameter server, and two to four workers as CPU load demands.
apiVersion: tensor-operator.dev/v1alpha1
kind: TensorCluster
metadata:
  name: demo
spec:
  # Stock TensorFlow in a pod, as train_digits.py, speaks no TLS. Without this, a cluster is encrypted.
  tls: {enabled: false}
  jobs:
    - name: ps
      replicas: 1
    - name: worker
      autoscaling:
        minReplicas: 2
        maxReplicas: 4
        metrics:
          - type: Resource
            resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}
        behavior:
          scaleUp:
            stabilizationWindowSeconds: 3
            policies: [{type: Pods, value: 1, periodSeconds: 5}]
          scaleDown:
            stabilizationWindowSeconds: 60
      template:
        spec:
          containers:
            - name: tensorflow
              resources: {requests: {cpu: 200m}}
