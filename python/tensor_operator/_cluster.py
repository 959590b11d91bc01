"""`connect`, and the Cluster that it returns."""

import atexit
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal

from . import _tensorflow  # noqa: F401  It comes first, as it says what to do without TensorFlow.

# isort: split
from . import _checkpoint, _keras
from ._arguments import count, seconds
from ._connection import Connection
from ._gateway import Route
from ._gateway.membership import PS
from ._runs import current
from ._scheduling.results import results
from ._transport.items import check_function

if TYPE_CHECKING:
    from keras import Model


def connect(
    name: str,
    *,
    namespace: str | None = None,
    context: str | None = None,
    gateway: str | None = None,
    timeout: float | None = 60,
    slots: int = 1,
    tls: str | os.PathLike[str] | None = None,
) -> "Cluster":
    """Connects to the TensorCluster `name`.

    In a pod it dials the gateway's Service. Elsewhere it runs `kubectl port-forward`, and reopens
    it when it drops. It waits for no task. Until the connection is closed, this thread's new
    variables go to any `ps`, unless they are Keras' or a `tf.device` scope says otherwise.

    Args:
        namespace: Defaults to the pod's own, or to that of the kubeconfig's context.
        context: The kubeconfig context to use.
        gateway: `HOST:PORT` of the gateway, if you have your own way to it.
        timeout: Seconds to wait for the gateway, and later for a worker or a `ps`. None
            means no limit.
        slots: How many items a worker, or each of its GPUs, runs at once. With 2, it works while
            a result travels.
        tls: A folder with ca.crt, tls.crt and tls.key. By default, a cluster that asks for TLS
            gets those in `TENSOR_TLS_DIR`, or else those of its Secret.

    Raises:
        ClusterError: At once, if there is no such cluster, or its gateway is of another release.
        ClusterTimeoutError: The gateway did not answer; the message says why.
    """
    timeout, slots = seconds(timeout), count("slots", slots)
    if current.run and current.run.is_beside(name, namespace):
        # The other arguments are the laptop's way to the cluster, and nobody is waiting here.
        return Cluster(current.run.route, math.inf, slots)
    return Cluster(Route.choose(name, namespace, context, gateway, tls=tls), timeout, slots)


class Cluster:
    """An open connection, made by `connect`. A process may have several."""

    def __init__(self, route: Route, timeout: float, slots: int = 1) -> None:
        self._connection = Connection(route, timeout, slots)
        atexit.register(self.close, wait=False)

    def submit(
        self,
        function: Callable[..., object],
        /,
        *args: object,
        job: str | None = None,
        **kwargs: object,
    ) -> "Future[Any]":
        """Queues one call of a `tf.function` or a `jax.jit` function, and returns a future.

        Delivery is at least once: a call whose worker is lost runs again, side effects included.
        Numbers, strings and arrays among the arguments become tensors. The result is made of local
        tensors, or of JAX's arrays.

        Args:
            job: The job to run on. Defaults to `worker`, or to the only Native job besides `ps`.
        """
        check_function(function)
        return self._connection.submit(self._connection.choose_job(job), function, args, kwargs)

    def map(
        self,
        function: Callable[..., object],
        items: Iterable[object],
        /,
        *more_items: Iterable[object],
        job: str | None = None,
        progress: bool = True,
        buffersize: int | None = None,
        ordered: bool = True,
        timeout: float | None = None,
    ) -> Iterator[Any]:
        """Like `Executor.map`: submits the items, and yields their results.

        An item's error is raised at its place in that order, and cancels the items not yet begun.

        Args:
            progress: Whether to show a progress bar when standard error is a terminal.
            buffersize: The most items that are drawn but not yet yielded. Defaults to all of them.
            ordered: If false, each result comes as soon as it is ready.
            timeout: Seconds from this call, after which a wait for a result raises `TimeoutError`.
        """
        check_function(function)
        job = self._connection.choose_job(job)
        buffersize = None if buffersize is None else count("buffersize", buffersize)
        inputs = (items, *more_items)
        length = min(filter(None, map(_length, inputs)), default=None)
        return results(
            (self.submit(function, *args, job=job) for args in zip(*inputs, strict=False)),
            length=length,
            unsent=self._connection.scheduler.demand(job, (length or 0) if buffersize else 0),
            buffersize=buffersize,
            ordered=ordered,
            timeout=seconds(timeout),
            progress=progress,
        )

    def fit(
        self,
        model: "Model",
        /,
        *args: object,
        shards: int | None = None,
        statistics: Literal["batch", "shard"] = "batch",
        job: str | None = None,
        load: _keras.Load | None = None,
        **kwargs: object,
    ) -> Any:
        """Calls a compiled Keras model's own `fit`, and has the workers take its steps.

        Args:
            shards: The most pieces that a batch is cut into. It changes the result by rounding
                alone, and the number of workers does not change it at all.
            statistics: With "shard", BatchNormalization uses each shard's own rows, and not the
                whole batch's. That spares a slow network, and is not what Keras computes.
            load: Runs on the workers, as a graph, and turns each shard's rows into examples, as in
                `Dataset.map`. The rows can then be URLs, and the data never reaches this process.

        Raises:
            ValueError: Before the first step, if that step cannot run without Python.
        """
        if statistics not in ("batch", "shard"):
            raise ValueError(f'statistics must be "batch" or "shard", not {statistics!r}')
        return self._call(model, "fit", job, _keras.Options(shards, load, statistics), args, kwargs)

    def evaluate(
        self,
        model: "Model",
        /,
        *args: object,
        shards: int | None = None,
        job: str | None = None,
        load: _keras.Load | None = None,
        **kwargs: object,
    ) -> Any:
        """Calls the model's own `evaluate`, with each batch cut as in `fit`."""
        return self._call(model, "evaluate", job, _keras.Options(shards, load), args, kwargs)

    def predict(
        self,
        model: "Model",
        /,
        *args: object,
        shards: int | None = None,
        job: str | None = None,
        load: _keras.Load | None = None,
        **kwargs: object,
    ) -> Any:
        """Calls the model's own `predict`, and has the workers take whole batches in turn.

        Args:
            shards: How many workers it asks for. Batches are not cut, and go to any that are there.
        """
        return self._call(model, "predict", job, _keras.Options(shards, load), args, kwargs)

    def save(self, prefix: str | os.PathLike[str], variables: _checkpoint.Variables) -> None:
        """Writes a TensorFlow checkpoint. If it is cut short, the one before it still restores.

        Args:
            prefix: A URL such as `s3://BUCKET/NAME`, or a path on one of its volumes, is written
                by `ps`, or else by a worker. Any other path is on this machine's disk.
            variables: A model, with its optimizer; or TensorFlow's or Keras' variables, as one, a
                list, or a dict by name.
        """
        _checkpoint.save(prefix, variables, self._storage_job())

    def restore(self, prefix: str | os.PathLike[str], variables: _checkpoint.Variables) -> None:
        """Sets variables from what `save` wrote, or raises `tf.errors.NotFoundError`."""
        _checkpoint.restore(prefix, variables, self._storage_job())

    def devices(self, job: str | None = None, *, at_least: int = 0) -> list[str]:
        """Names, for `tf.device`, of the job's tasks that are ready now, in order of index.

        A task that has GPUs is listed as those. It makes this process a member of the cluster.

        Args:
            at_least: Waits for this many, up to the connection's timeout.
        """
        return self._connection.devices(
            self._connection.choose_job(job), count("at_least", at_least, 0)
        )

    def close(self, *, wait: bool = True) -> None:
        """Disconnects, which discards this client's variables on the cluster.

        Args:
            wait: Whether to finish the submitted items first, rather than cancel them.
        """
        if self._connection.closed.is_set():
            return
        try:
            if wait:
                self._connection.scheduler.wait_until_empty()
        finally:
            atexit.unregister(self.close)
            self._connection.close()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(wait=error is None)

    def __repr__(self) -> str:
        closed = " closed" * self._connection.closed.is_set()
        return f"<tensor_operator.Cluster {self._connection.route.name}{closed}>"

    def _storage_job(self) -> _checkpoint.StorageJob:
        membership = self._connection.membership
        job = PS if membership.replicas.get(PS) else self._connection.default_job()
        return _checkpoint.StorageJob(
            membership.volumes.get(job, ()), lambda it: self.submit(it, job=job).result()
        )

    def _call(
        self,
        model: "Model",
        method: str,
        job: str | None,
        options: _keras.Options,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        if options.shards is not None:
            options = replace(options, shards=count("shards", options.shards))
        job = self._connection.choose_job(job)
        workers, trainings = partial(self._connection.workers, job), self._connection.trainings
        with self._connection.adding_versions(job):
            return _keras.call_on_cluster(model, method, workers, trainings, options, args, kwargs)


def _length(items: Iterable[object]) -> int | None:
    with suppress(TypeError, OverflowError):  # A dataset has `len`, and may yet not know it.
        return len(items) if isinstance(items, Sized) else None
    return None
