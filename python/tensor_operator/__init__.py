"""Runs TensorFlow functions on a TensorCluster whose workers come and go.

with tensor_operator.connect("demo", namespace="ml") as cluster:
    results = list(cluster.map(fn, items))
"""

import importlib
from typing import TYPE_CHECKING

from ._errors import ClusterError, ClusterTimeoutError, VariablesLostError, WorkerLostError

__version__ = "0.3.0"

if TYPE_CHECKING:
    from ._cluster import Cluster, connect
    from ._kube.manage import create, delete, scale, wait
    from ._run import Run, attach, runs, start
    from ._runs.status import Status
    from ._transport.eager.resolver import ClusterResolver
else:
    # TensorFlow and the Kubernetes client take seconds to import, and few programs need both.
    _MODULES = {
        **dict.fromkeys(["Cluster", "connect"], "._cluster"),
        **dict.fromkeys(["create", "delete", "scale", "wait"], "._kube.manage"),
        **dict.fromkeys(["Run", "Status", "attach", "runs", "start"], "._run"),
        "ClusterResolver": "._transport.eager.resolver",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name], __name__), name)

    def __dir__():
        return __all__


__all__ = [
    "Cluster",
    "ClusterError",
    "ClusterResolver",
    "ClusterTimeoutError",
    "Run",
    "Status",
    "VariablesLostError",
    "WorkerLostError",
    "attach",
    "connect",
    "create",
    "delete",
    "runs",
    "scale",
    "start",
    "wait",
]
