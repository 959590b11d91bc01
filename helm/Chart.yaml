apiVersion: v2
name: tensor-operator
description: Runs, scales and rolls TensorFlow worker clusters
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
