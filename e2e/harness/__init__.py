"""What the end-to-end tests share."""

from .kube import ROOT, Kube, condition, eventually, run
from .manifests import busybox, cluster, python_task, scaler

__all__ = [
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
