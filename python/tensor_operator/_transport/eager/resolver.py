"""A ClusterResolver for ParameterServerStrategy."""

import os
import socket
import time
from contextlib import ExitStack, suppress

from ..._arguments import count, seconds
from ..._errors import ClusterError, ClusterTimeoutError
from ..._gateway import GatewayClient, Route, View
from ..._gateway.membership import DRAINING, PS, READY, Membership
from ..._tensorflow import tf
from . import loopback
from .context import Environment

_WORKER = "worker"
_REPORT_SECONDS = 2
_MOST_PENDING = 100_000


class ClusterResolver(tf.distribute.cluster_resolver.SimpleClusterResolver):  # type: ignore[misc]
    """A snapshot of the TensorCluster `name`, with this process as its `chief`.

    It waits for every `ps` and for workers 0 to n-1, and keeps the way to them open until the
    process ends. TensorFlow's coordinator does not follow scaling: for that, use `connect`, whose
    other arguments these are. Beside a resolver, that can do only pure work.

    Args:
        workers: n. Defaults to the pool's size, and is at least 1.
    """

    def __init__(
        self,
        name: str,
        *,
        workers: int | None = None,
        namespace: str | None = None,
        context: str | None = None,
        gateway: str | None = None,
        timeout: float | None = 60,
        tls: str | os.PathLike[str] | None = None,
    ) -> None:
        timeout, workers = seconds(timeout), None if workers is None else count("workers", workers)
        loopback.check_system("ClusterResolver")
        route = Route.choose(name, namespace, context, gateway, tls=tls)
        deadline = time.monotonic() + timeout
        client = _open_client(route, timeout)

        pending = workers or 1

        def report(view: View) -> None:
            # Pending work wakes a pool at zero. The coordinator survives the loss of a worker.
            client.report({_WORKER: pending}, view.membership.tasks(DRAINING))

        try:
            if missing := {PS, _WORKER} - client.view.membership.replicas.keys():
                raise ClusterError(
                    f"ParameterServerStrategy needs a Native job named {min(missing)!r} in {route}"
                )
            client.on_change(report)
            while (jobs := ready_addresses((view := client.view).membership, workers)) is None:
                if client.wait_for_change(view, min(_REPORT_SECONDS, deadline - time.monotonic())):
                    continue
                pending = raised_demand(
                    pending, view.membership.replicas.get(_WORKER, 0), workers or 1
                )
                report(view)
                if time.monotonic() > deadline:
                    reason = "; ".join(view.membership.describe(job) for job in (PS, _WORKER))
                    raise ClusterTimeoutError(
                        f"waited {timeout:g} s for the tasks of {route}: {client.problem or reason}"
                    )
        except BaseException:
            client.close()
            raise
        Environment(client.proxy, fail_fast=False)
        loopback.confine_when_it_listens(int(view.client_address.rpartition(":")[2]))
        spec = tf.train.ClusterSpec({**jobs, "chief": [view.client_address]})
        super().__init__(spec, task_type="chief", task_id=0, num_accelerators={}, rpc_layer="grpc")


def raised_demand(pending: int, replicas: int, wanted: int) -> int:
    """The pending work to report so that a pool grows to `wanted`, whatever its target is."""
    return min(_MOST_PENDING, max(pending, pending * wanted // max(replicas, 1)))


def ready_addresses(membership: Membership, workers: int | None) -> dict[str, list[str]] | None:
    """The addresses of every `ps` and of the first `workers` workers, if all of them are ready.

    They are DNS names, under which the coordinator finds a worker again after a restart.
    """
    ready = {(task.job, task.index): task.address for task in membership.tasks(READY)}
    sizes = {PS: membership.replicas.get(PS), _WORKER: workers or membership.replicas.get(_WORKER)}
    try:
        return {job: [ready[job, at] for at in range(size or 1)] for job, size in sizes.items()}
    except KeyError:
        return None


def _open_client(route: Route, timeout: float) -> GatewayClient:
    """Opens a client whose leased port number is free here too, as the strategy listens on it."""
    for _ in range(5):
        with ExitStack() as on_failure:
            client = GatewayClient(route, timeout)
            on_failure.callback(client.close)
            client.take_calls(None, loopback.source_port(), None)
            port = int(client.view.client_address.rpartition(":")[2])
            with suppress(OSError):
                socket.create_server(("", port)).close()
                on_failure.pop_all()
                return client
    raise ClusterError(f"every port that {route} leased is taken on this machine")
