"""What the end-to-end tests share."""

from .kube import INPUTS, ROOT, Kube, condition, eventually, run
from .manifests import PLAIN, busybox, cluster, python_task, scaler

__all__ = [
    "INPUTS",
    "PLAIN",
    "ROOT",
    "Kube",
    "busybox",
    "cluster",
    "condition",
    "eventually",
    "python_task",
    "run",
    "scaler",
]
