"""Runs a user's script in a pod beside a cluster, where it outlasts the laptop and the pod itself.

A run is a TensorCluster of one Custom task, a Secret with its settings, and a volume. `folder`,
`manifests`, `status`, `remote` and `results` work on the user's machine. `supervisor`, `script`,
`current` and `journal` work in the pod. `volume` is sent to the pod by whoever wants its files.
"""
