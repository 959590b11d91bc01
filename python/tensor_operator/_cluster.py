"""`connect`, and the Cluster that it returns."""

import atexit
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from numbers import Integral
from types import TracebackType
from typing import Any, Literal

from . import _checkpoint, _keras, _map, _tensorflow
from ._calls import Tracer, check_function
from ._errors import ClusterError, ClusterTimeoutError
from ._gateway import GatewayClient, Route
from ._membership import PS, READY, STARTING
from ._reconciler import MembershipReconciler, log
from ._tensorflow import tf
from ._transport.workers import Workers

_REPORT_SECONDS = 0.05
# A pod that exists may be waiting for a new node or for its image.
_PATIENCE_WITH_STARTING_PODS = 10

_one_connection = threading.Lock()


def connect(
    name: str,
    *,
    namespace: str | None = None,
    context: str | None = None,
    gateway: str | None = None,
    timeout: float = 60,
    slots: int = 1,
    tls: str | os.PathLike[str] | None = None,
) -> "Cluster":
    """Connects this process's TensorFlow to the TensorCluster `name`.

    In a pod it dials the gateway's Service. Elsewhere it runs `kubectl port-forward`, and reopens
    it when it drops. It waits for every `ps`, but for no worker. Until the connection is closed,
    new variables go to `ps` unless they are Keras' or a `tf.device` scope says otherwise.

    Args:
        namespace: Defaults to the pod's own, or to that of the kubeconfig's context.
        context: The kubeconfig context to use.
        gateway: `HOST:PORT` of the gateway, if you have your own way to it.
        timeout: Seconds to wait for the gateway and `ps`, and later for items to get a worker.
        slots: How many items a worker, or each of its GPUs, runs at once. With 2, it works while
            a result travels.
        tls: A folder with ca.crt, tls.crt and tls.key. By default, a cluster that asks for TLS
            gets those in `TENSOR_TLS_DIR`, or else those of its Secret.

    Raises:
        ClusterTimeoutError: The gateway or a `ps` did not answer; the message says why.
    """
    _check_count(slots=slots)
    return Cluster(Route.choose(name, namespace, context, gateway, tls=tls), timeout, slots)


class Cluster:
    """An open connection, made by `connect`. A process has at most one at a time."""

    def __init__(self, route: Route, timeout: float, slots: int = 1) -> None:
        _tensorflow.check_version()
        if not _one_connection.acquire(blocking=False):
            raise ClusterError("this process is already connected; close that connection first")
        self._route = route
        self._timeout = timeout
        self._slots = slots
        self._closed = threading.Event()
        self._variables = itertools.count()
        self._workers: dict[str, Workers] = {}
        self._undo = ExitStack()
        self._undo.callback(_one_connection.release)
        try:
            self._open()
        except BaseException:
            self._closed.set()
            self._undo.close()
            raise
        atexit.register(self.close, wait=False)

    def submit(
        self, function: Any, /, *args: Any, job: str | None = None, **kwargs: Any
    ) -> "Future[Any]":
        """Queues one call of a `tf.function`, and returns a future of its result, as local tensors.

        Delivery is at least once: a call whose worker is lost runs again, side effects included.
        Numbers, strings and arrays among the arguments become tensors.

        Args:
            job: The job to run on. Defaults to `worker`, or to the only Native job besides `ps`.
        """
        check_function(function)
        job = self._choose_job(job)
        return self._reconciler.scheduler.submit(self._tracer.bind(job, function, args, kwargs))

    def map(
        self,
        function: Any,
        items: Iterable[Any],
        /,
        *more_items: Iterable[Any],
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
        job = self._choose_job(job)
        if buffersize is not None:
            _check_count(buffersize=buffersize)
        inputs = (items, *more_items)
        length = min(filter(None, map(_length, inputs)), default=None)
        return _map.results(
            (self.submit(function, *args, job=job) for args in zip(*inputs, strict=False)),
            length=length,
            unsent=self._reconciler.scheduler.demand(job, (length or 0) if buffersize else 0),
            buffersize=buffersize,
            ordered=ordered,
            timeout=timeout,
            progress=progress,
        )

    def fit(
        self,
        model: Any,
        /,
        *args: Any,
        shards: int | None = None,
        statistics: Literal["batch", "shard"] = "batch",
        job: str | None = None,
        load: Any = None,
        **kwargs: Any,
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
        model: Any,
        /,
        *args: Any,
        shards: int | None = None,
        job: str | None = None,
        load: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Calls the model's own `evaluate`, with each batch cut as in `fit`."""
        return self._call(model, "evaluate", job, _keras.Options(shards, load), args, kwargs)

    def predict(
        self,
        model: Any,
        /,
        *args: Any,
        shards: int | None = None,
        job: str | None = None,
        load: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Calls the model's own `predict`, and has the workers take whole batches in turn.

        Args:
            shards: How many workers it asks for. Batches are not cut, and go to any that are there.
        """
        return self._call(model, "predict", job, _keras.Options(shards, load), args, kwargs)

    def save(self, prefix: str, variables: Any) -> None:
        """Has `ps`, or else a worker, write a TensorFlow checkpoint, as to `s3://BUCKET/NAME`.

        Args:
            variables: TensorFlow's or Keras', as a list, or as a dict by name.
        """
        self.submit(_checkpoint.saver(prefix, variables), job=self._keeper()).result()

    def restore(self, prefix: str, variables: Any) -> None:
        """Sets variables from what `save` wrote, or raises `tf.errors.NotFoundError`."""
        self.submit(_checkpoint.restorer(prefix, variables), job=self._keeper()).result()

    def devices(self, job: str | None = None, *, at_least: int = 0) -> list[str]:
        """Names, for `tf.device`, of the job's tasks that are ready now, in order of index.

        A task that has GPUs is listed as those.

        Args:
            at_least: Waits for this many, up to the connection's timeout.
        """
        job = self._choose_job(job)

        def ready() -> list[str]:
            tasks = self._gateway.view.membership.tasks(READY)
            devices = self._reconciler.devices
            return [it.placement for it in devices if it in tasks and it.job == job]

        deadline = time.monotonic() + self._timeout
        while len(names := ready()) < at_least:
            if not self._reconciler.wait_for(
                lambda: len(ready()) >= at_least, deadline - time.monotonic()
            ):
                raise self._timed_out(f"{at_least} tasks of job {job!r}", job, self._timeout)
        return names

    def close(self, *, wait: bool = True) -> None:
        """Disconnects, which discards this client's variables on the cluster.

        Args:
            wait: Whether to finish the submitted items first, rather than cancel them.
        """
        if self._closed.is_set():
            return
        try:
            if wait:
                self._reconciler.scheduler.wait_until_empty()
        finally:
            self._closed.set()
            atexit.unregister(self.close)
            self._undo.close()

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
        return f"<tensor_operator.Cluster {self._route.name}{' closed' * self._closed.is_set()}>"

    def _open(self) -> None:
        deadline = time.monotonic() + self._timeout
        port = _tensorflow.start_server()
        self._gateway = GatewayClient(self._route, port, self._timeout, _tensorflow.context_id())
        self._undo.callback(self._gateway.close)
        self._undo.callback(_tensorflow.Environment(self._gateway.proxy, fail_fast=True).restore)
        self._reconciler = MembershipReconciler(self._gateway, self._slots)
        self._tracer = Tracer(self._reconciler.change_lock)
        self._undo.callback(self._leave)
        threading.Thread(target=self._report, name="report", daemon=True).start()
        self._wait_for_ps(deadline - time.monotonic())

        self._undo.enter_context(_keras.notice_of_plain_fit())
        placement = tf.variable_creator_scope(self._place_variable)
        placement.__enter__()

        @self._undo.callback
        def end_placement() -> None:
            # From another thread or scope it cannot be removed, but it does nothing any more.
            with suppress(RuntimeError):
                placement.__exit__(None, None, None)

    def _keeper(self) -> str | None:
        return PS if self._gateway.view.membership.replicas.get(PS) else None

    def _call(
        self,
        model: Any,
        method: str,
        job: str | None,
        options: _keras.Options,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        if options.shards is not None:
            _check_count(shards=options.shards)
        job = self._choose_job(job)
        timed_out = partial(self._timed_out, f"a task of job {job!r} to answer", job, self._timeout)
        workers = Workers(job, self._gateway, self._reconciler, self._timeout, timed_out)
        workers = self._workers.setdefault(job, workers)
        return _keras.call_on_cluster(model, method, workers, options, args, kwargs)

    def _leave(self) -> None:
        self._reconciler.scheduler.close()
        if self._gateway.problem:
            self._gateway.close()  # Or saying goodbye to the tasks would wait for it to come back.
        self._reconciler.stop()
        self._gateway.close()
        self._reconciler.scheduler.join(timeout=5)

    def _has_every_ps(self) -> bool:
        return self._gateway.view.membership.has_every_ps(self._reconciler.joined)

    def _wait_for_ps(self, seconds: float) -> None:
        if not self._reconciler.wait_for(self._has_every_ps, seconds):
            raise self._timed_out("every ps", PS, self._timeout)

    def _place_variable(self, create: Callable[..., Any], **options: Any) -> Any:
        count = self._gateway.view.membership.replicas.get(PS, 0)
        if self._closed.is_set() or count == 0 or _tensorflow.device_is_chosen():
            return create(**options)
        if _keras.is_making_a_variable():  # A model must outlive the connection.
            return create(**options)
        self._wait_for_ps(self._timeout)
        with tf.device(f"/job:{PS}/replica:0/task:{next(self._variables) % count}/device:CPU:0"):
            return create(**options)

    def _choose_job(self, job: str | None) -> str:
        if self._closed.is_set():
            raise ClusterError("the connection is closed")
        jobs = self._gateway.view.membership.replicas.keys()
        if job is None:
            others = jobs - {PS}
            job = others.pop() if len(others) == 1 else "worker"
        if job not in jobs:
            raise ValueError(
                f"cluster {self._route.name!r} has no Native job {job!r};"
                f" pass one of {sorted(jobs)} as `job`"
            )
        return job

    def _timed_out(self, what: str, job: str, seconds: float) -> ClusterTimeoutError:
        reason = self._gateway.problem or (
            f"{self._gateway.view.membership.describe(job)};"
            f" see `kubectl describe tensorpool {self._route.name}-{job}`"
        )
        return ClusterTimeoutError(f"waited {seconds:g} s for {what} of {self._route}: {reason}")

    def _tell_of_queues(self, told: set[str], awaited: Iterable[str]) -> None:
        queued = self._gateway.view.membership.queued
        for job in (queued.keys() & awaited) - told:
            log.warning("job %r of %s is %s", job, self._route, queued[job])
            told.add(job)

    def _report(self) -> None:
        """Tells the gateway of our load, and fails the items that no worker comes for."""
        scheduler = self._reconciler.scheduler
        starved_since: dict[str, float] = {}
        told: set[str] = set()
        while not self._closed.wait(_REPORT_SECONDS):
            scheduler.free_overdue_suspects()
            self._gateway.report(scheduler.pending(), self._reconciler.released)
            served = {task.job for task in scheduler.open_tasks() | scheduler.busy()}
            now = time.monotonic()
            starved_since = {
                job: starved_since.get(job, now) for job in scheduler.waiting_jobs() - served
            }
            self._tell_of_queues(told, starved_since if self._has_every_ps() else [PS])
            for job, since in starved_since.items():
                awaited = job if self._has_every_ps() else PS
                if awaited in self._gateway.view.membership.queued and not self._gateway.problem:
                    starved_since[job] = now  # Waiting for quota is not failing.
                    continue
                # During a change of CA, a ready task is out of reach until its kubelet catches up.
                states = (STARTING, READY) if self._gateway.tls else (STARTING,)
                tasks = self._gateway.view.membership.states.items()
                coming = any(task.job == awaited and state in states for task, state in tasks)
                patient = coming and not self._gateway.problem
                limit = self._timeout * (_PATIENCE_WITH_STARTING_PODS if patient else 1)
                if now - since > limit:
                    error = self._timed_out(f"a task of job {awaited!r}", awaited, limit)
                    scheduler.fail_waiting(job, error)


def _check_count(**values: Any) -> None:
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")


def _length(items: Iterable[Any]) -> int | None:
    with suppress(TypeError, OverflowError):  # A dataset has `len`, and may yet not know it.
        return len(items) if isinstance(items, Sized) else None
    return None
