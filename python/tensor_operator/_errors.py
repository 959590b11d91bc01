"""The package's own exceptions. A function's errors reach its caller unchanged."""


class ClusterError(RuntimeError):
    """The cluster, or the way to it, failed."""


class ClusterTimeoutError(ClusterError, TimeoutError):
    """The gateway, a `ps` or a worker did not appear in time."""


class WorkerLostError(ClusterError):
    """An item was cut short on every attempt; it may be what crashes the workers."""


class VariablesLostError(ClusterError):
    """A function uses variables of a task that has been restarted or removed since."""


class UnportableError(ValueError):
    """A JAX program has a part that no worker can run. Users get a ValueError with the versions."""
