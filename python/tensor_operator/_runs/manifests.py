"""Builds the Kubernetes objects of a run. The names in them are stored, and must not change."""

import base64
import copy
from collections.abc import Mapping
from dataclasses import dataclass

from .._gateway.certificate import FILES
from .._kube.api import GROUP, VERSION, Object
from . import settings, volume

JOB, CONTAINER, CLAIM = "chief", "tensorflow", "persistent_volume_claim"
JOB_LABEL = f"{GROUP}/job"
BESIDE_LABEL = f"{GROUP}/beside"  # A run has this, with the name of the cluster that it uses.
READER_LABEL = f"{GROUP}/reader-of"  # A pod that only holds a run's volume has this, with its UID.
SCRIPT, USER, HOLD = (f"{GROUP}/{it}" for it in ("script", "user", "held-for"))
# A run is suspended for one of these, which `HOLD` names.
SHIPPING, CANCELLED = "shipping", "cancelled"
# The operator puts the chart's values on each gateway's Service.
IMAGE, PULL_SECRET = f"{GROUP}/driver-image", f"{GROUP}/image-pull-secret"
_QUEUE_LABELS = ("kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class")
_TLS_MOUNT, _USER_ID = "/etc/tensor-tls", 65532
_REQUESTS = {"cpu": "50m", "memory": "512Mi"}


@dataclass(frozen=True)
class Pod:
    """What a run's pod is made of. `parts` names its Secret and its claim."""

    parts: str
    image: str
    pull_secret: str | None
    resources: Mapping[str, object] | None


def run_object(run: settings.Settings, cluster: Object, pod: Pod) -> Object:
    """The run's TensorCluster, suspended until its Secret and its claim, which it owns, exist."""
    labels = cluster["metadata"].get("labels", {})
    queue = {name: labels[name] for name in _QUEUE_LABELS if name in labels}
    job = {
        "name": JOB,
        "runtime": "Custom",
        "replicas": 1,
        "restartPolicy": "ExitCode",
        "drainSeconds": 5,
        "forceDeleteAfterSeconds": 60,
        "template": {"spec": _pod_spec(cluster, pod, is_queued=bool(queue))},
    }
    notes = {SCRIPT: run.script, USER: "{user}@{host}".format_map(run.who), HOLD: SHIPPING}
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "TensorCluster",
        "metadata": {
            "name": run.name,
            "labels": {BESIDE_LABEL: run.cluster, **queue},
            "annotations": notes,
        },
        "spec": {"suspend": True, "runPolicy": {}, "gateway": {"enabled": False}, "jobs": [job]},
    }


def _pod_spec(cluster: Object, pod: Pod, *, is_queued: bool) -> Object:
    mounts = {"volume": volume.MOUNT, "settings": settings.MOUNT, "tls": _TLS_MOUNT, "tmp": "/tmp"}
    # In a queue it asks for nothing, or a sweep's pods could take the quota that its workers need.
    usual = {} if is_queued else {"requests": _REQUESTS}
    program = f"{__package__}.supervisor"
    container = {
        "name": CONTAINER,
        "image": pod.image,
        "command": ["python3", "-m", program, settings.MOUNT, volume.MOUNT, "/dev/termination-log"],
        "env": [{"name": "HOME", "value": "/tmp"}, {"name": "TENSOR_TLS_DIR", "value": _TLS_MOUNT}],
        "resources": usual if pod.resources is None else pod.resources,
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in mounts.items()],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    tls = cluster["spec"].get("tls", {}).get("secretName") or f"{cluster['metadata']['name']}-tls"
    files = [{"key": it, "path": it} for it in FILES]
    return {
        "containers": [container],
        "volumes": [
            {"name": "volume", "persistentVolumeClaim": {"claimName": pod.parts}},
            {"name": "settings", "secret": {"secretName": pod.parts}},
            {"name": "tls", "secret": {"secretName": tls, "items": files, "optional": True}},
            {"name": "tmp", "emptyDir": {}},
        ],
        "securityContext": {
            "runAsNonRoot": True,
            **dict.fromkeys(["runAsUser", "runAsGroup", "fsGroup"], _USER_ID),
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "nodeSelector": {"kubernetes.io/arch": "amd64"},
        "imagePullSecrets": [{"name": pod.pull_secret}] if pod.pull_secret else [],
        "enableServiceLinks": False,
    }


def claim(name: str, storage: str, storage_class: str | None) -> Object:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage}}}
    chosen = {} if storage_class is None else {"storageClassName": storage_class}
    return {"metadata": {"name": name}, "spec": spec | chosen}


def secret(name: str, files: Mapping[str, bytes]) -> Object:
    data = {key: base64.b64encode(it).decode() for key, it in files.items()}
    return {"metadata": {"name": name}, "immutable": True, "data": data}


def owned_by(run: Object, child: Object) -> Object:
    owner = {it: run[it] for it in ("apiVersion", "kind")}
    owner |= {it: run["metadata"][it] for it in ("name", "uid")}
    return child | {"metadata": child["metadata"] | {"ownerReferences": [owner]}}


def reader_pod(run: Object, command: list[str]) -> Object:
    """A pod like the run's own, for reaching its volume while that one is not running."""
    spec = copy.deepcopy(run["spec"]["jobs"][0]["template"]["spec"])
    container = spec["containers"][0]
    container["command"] = command
    for holder, key in ((spec, "volumes"), (container, "volumeMounts")):
        holder[key] = [it for it in holder[key] if it["name"] in ("volume", "tmp")]
    spec |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    metadata = run["metadata"]
    labels = {name: it for name, it in metadata["labels"].items() if name in _QUEUE_LABELS}
    own = {
        "generateName": f"{metadata['name']}-reader-",
        "labels": labels | {READER_LABEL: metadata["uid"]},
    }
    return owned_by(run, {"metadata": own, "spec": spec})


def hold(reason: str | None) -> Object:
    """A patch that suspends a run, or with no reason lets it go."""
    return {"metadata": {"annotations": {HOLD: reason}}, "spec": {"suspend": reason is not None}}
