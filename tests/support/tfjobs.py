"""Short ways to write Kubeflow's TFJobs."""

from support import busybox


def role(port=None, script="true", **fields):
    ports = {"ports": [{"name": "tfjob-port", "containerPort": port}]} if port else {}
    return {"template": busybox(script, **ports)["template"], **fields}


def tfjob(roles=None, name="old", **spec):
    spec["tfReplicaSpecs"] = {"Worker": role(replicas=2)} if roles is None else roles
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "TFJob",
        "metadata": {"name": name},
        "spec": spec,
    }
