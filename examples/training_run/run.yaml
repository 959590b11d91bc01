# A run: a chief in Python drives a native ps and native workers, which exist only while it has work.
#
#   kubectl create configmap digits --from-file examples/elastic_training/train.py
#   kubectl apply -f examples/training_run/run.yaml
#   kubectl wait tc/digits --for condition=Succeeded --timeout 10m
apiVersion: tensor-operator.dev/v1alpha1
kind: TensorCluster
metadata:
  name: digits
spec:
  runPolicy: {backoffLimit: 3, activeDeadlineSeconds: 900}
  jobs:
    - name: chief
      runtime: Custom
      replicas: 1
      template:
        spec:
          containers:
            - name: tensorflow
              image: my-trainer # With TensorFlow 2.19, scikit-learn and ./python installed.
              command: [python, /code/train.py, digits, --checkpoint, /data/model]
              volumeMounts:
                - {name: code, mountPath: /code}
                - {name: data, mountPath: /data}
          volumes:
            - {name: code, configMap: {name: digits}}
            - {name: data, persistentVolumeClaim: {claimName: models}}
    - name: ps
      replicas: 1
    - name: worker
      autoscaling:
        minReplicas: 0
        maxReplicas: 3
        metrics:
          - type: External
            external:
              metric: {name: pending_tasks}
              target: {type: AverageValue, averageValue: "25"}
