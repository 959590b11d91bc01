"""What the end-to-end tests share."""

from .kube import INPUTS, ROOT, Kube, condition, eventually, run
from .manifests import busybox, cluster, python_task, scaler

__all__ = [
    "INPUTS",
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
