"""What the tests share. No test imports another; anything that two need stands here."""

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
