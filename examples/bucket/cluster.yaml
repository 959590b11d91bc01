# Workers and a ps that reach a bucket. The Secret holds AWS's usual variables:
#   kubectl create secret generic bucket --from-literal=AWS_ACCESS_KEY_ID=… \
#     --from-literal=AWS_SECRET_ACCESS_KEY=… --from-literal=AWS_REGION=…
apiVersion: tensor-operator.dev/v1alpha1
kind: TensorCluster
metadata:
  name: bucket
spec:
  jobs:
    - name: ps
      template: &reaches-the-bucket
        spec:
          containers:
            - name: tensorflow
              envFrom: [{secretRef: {name: bucket}}]
    - name: worker
      replicas: 2
      template: *reaches-the-bucket
