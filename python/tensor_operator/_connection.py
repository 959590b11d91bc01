"""Wires up one connection: the gateway's client, the scheduler, and the sessions on the workers."""

from __future__ import annotations

import itertools
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from ._change_lock import change_lock
from ._errors import ClusterError, ClusterTimeoutError, UnportableError
from ._gateway import GatewayClient, Route
from ._gateway.membership import PS, READY, Membership, Task
from ._jax import is_jitted
from ._keras import is_making_a_variable
from ._progress import Report, Trainings
from ._runs import current
from ._scheduling.events import Check, Checked, Queue, Slot, Tick, WorkersChanged
from ._scheduling.scheduler import Demand, Scheduler
from ._tensorflow import Function, check_version, device_is_chosen, tf
from ._transport.channel import SessionLostError
from ._transport.items import Tracer
from ._transport.master import versions_beside_jax
from ._transport.pure import PureSessions
from ._transport.registry import TaskRegistry
from ._transport.workers import Workers

if TYPE_CHECKING:
    from ._transport.eager.member import Member

_REPORT_SECONDS = 0.05
_PROGRESS_SECONDS = 1
_LONG_WAIT_SECONDS = 60
_FACTOR_WHILE_ADDING = 10
_VERSION_SECONDS = 3  # A new connection needs a moment to find that a ready worker answers.
_IMPURE = "a function that writes a variable, calls Python or names a task"

log = logging.getLogger("tensor_operator")
_thread = threading.local()


class Connection:
    """What is behind a Cluster. It joins TensorFlow's cluster only when some work needs that."""

    def __init__(self, route: Route, timeout: float, slots: int) -> None:
        check_version()
        self.route, self._timeout, self._slots = route, timeout, slots
        self.closed = threading.Event()
        self._member: Member | None = None
        self._joining = threading.Lock()
        self._variables = itertools.count()
        self.trainings = Trainings()
        self._demands: set[Demand] = set()  # Each call of Keras under way has one.
        self.gateway = GatewayClient(route, timeout)
        self.scheduler = Scheduler(self)
        self._registry = TaskRegistry(self.gateway, self._on_workers)
        self._sessions = PureSessions(self._registry)
        self._tracer = Tracer(self._sessions, lambda: self.join(_IMPURE).runners)
        self._placing = tf.variable_creator_scope(self._place_variable)
        self._placing.__enter__()
        self._reporter = threading.Thread(target=self._report, name="report", daemon=True)
        self._reporter.start()

    @property
    def membership(self) -> Membership:
        return self.gateway.view.membership

    def default_job(self) -> str:
        others = self.membership.replicas.keys() - {PS}
        return others.pop() if len(others) == 1 else "worker"

    def choose_job(self, job: str | None) -> str:
        if self.closed.is_set():
            raise ClusterError("the connection is closed")
        self.gateway.raise_if_disconnected()
        jobs = self.membership.replicas.keys()
        job = self.default_job() if job is None else job
        if job not in jobs:
            raise ValueError(
                f"cluster {self.route.name!r} has no Native job {job!r};"
                f" pass one of {sorted(jobs)} as `job`"
            )
        self._registry.follow(job)
        return job

    def submit(
        self, job: str, function: Function, args: Sequence[object], kwargs: dict[str, object]
    ) -> Future[object]:
        if not is_jitted(function):
            item = self._tracer.bind(function, args, kwargs)
            return self.scheduler.submit(job, item.runner, item.arguments, keep_alive=item.function)
        from ._jax.functions import convert

        with self.adding_versions(job), change_lock:
            converted, arrays = convert(function, args, kwargs)
        item = self._tracer.bind(converted.function, arrays, {})
        keep_alive = converted, item.function
        return self.scheduler.submit(
            job, item.runner, item.arguments, keep_alive, converted.rebuild
        )

    @contextmanager
    def adding_versions(self, job: str) -> Iterator[None]:
        """Adds this program's version of JAX, and a worker's of TensorFlow, to an error."""
        try:
            yield
        except UnportableError as error:
            channel, deadline = None, time.monotonic() + _VERSION_SECONDS
            with suppress(SessionLostError):
                while not channel and time.monotonic() < deadline and self.membership.tasks(READY):
                    channel = next(map(self._registry.channel, self._registry.ready(job)), None)
                    self.closed.wait(_REPORT_SECONDS)
            raise ValueError(f"{error}; {versions_beside_jax(channel)}") from None

    @contextmanager
    def workers(self, job: str, count: int, is_verbose: bool) -> Iterator[Workers]:
        """The workers for one Keras call, in which this thread's new variables stay local."""
        unlimited_at, before = -math.inf, getattr(_thread, "is_in_keras", False)
        warned: list[ClusterError] = []  # A wait with no limit is logged once.

        def overdue(seconds: float) -> ClusterError | None:
            nonlocal unlimited_at
            if self.closed.is_set():
                return ClusterError("the connection is closed")
            if self._timeout == math.inf and seconds > _LONG_WAIT_SECONDS and not warned:
                warned.append(self._timed_out(f"a task of job {job!r}", job, _LONG_WAIT_SECONDS))
                log.warning("%s; still waiting", *warned)
            timeout = self._timeout_for(job)
            unlimited_at = time.monotonic() if timeout == math.inf else unlimited_at
            is_over = min(seconds, time.monotonic() - unlimited_at) > timeout
            return self._timed_out(f"a task of job {job!r}", job, timeout) if is_over else None

        _thread.is_in_keras = True
        try:
            with self.scheduler.demand(job, count) as demand, ExitStack() as stack:
                self._demands.add(demand)
                stack.callback(self._demands.remove, demand)
                yield Workers(self._registry, demand, overdue, is_verbose=is_verbose)
        finally:
            _thread.is_in_keras = before

    def devices(self, job: str, at_least: int) -> list[str]:
        reconciler = self.join("`devices`").reconciler

        def known() -> list[Task]:
            return [it for it in self._registry.ready(job) if it in reconciler.joined]

        def has_enough() -> bool:
            self._registry.wait_until_asked({it for it in reconciler.joined if it.job == job})
            return len(known()) >= at_least

        self._wait(has_enough, f"{at_least} tasks of job {job!r}", job)
        return [it.placement for it in known()]

    def join(self, need: str) -> Member:
        """Makes this process a member of the cluster, once, and then waits for every `ps`."""
        from ._transport.eager.member import Member

        with change_lock.released(), self._joining:
            if self.closed.is_set():
                raise ClusterError("the connection is closed")
            if self._member is None:
                self._member = Member(self.gateway, self.scheduler, self._registry.explained, need)
                self._wait_for_ps()
            return self._member

    def close(self) -> None:
        self.closed.set()
        # Another thread or scope cannot remove the variable creator, which is inert by now.
        with suppress(RuntimeError):
            self._placing.__exit__(None, None, None)
        self.scheduler.close()
        if self._reporter is not threading.current_thread():
            self._reporter.join(_PROGRESS_SECONDS)
        self.gateway.report({}, set(), trainings=self._progress())
        with ExitStack() as rest:
            rest.callback(self.scheduler.join, timeout=5)
            rest.callback(self.gateway.close)
            rest.callback(self._registry.close)
            if self.gateway.problem or self.gateway.disconnection:
                self.gateway.close()  # Or saying goodbye to the tasks would wait for it.
            self._sessions.close()
            if self._member:
                self._member.leave()

    def check(self, check: Check) -> None:
        def settle(probe: Future[bool]) -> None:
            self._registry.mark_unresponsive([] if probe.result() else [check.task])
            self.scheduler.send(Checked(check.item))

        if self._member and check.is_joined:
            self._member.reconciler.check(check)
        else:
            self._registry.start_probe(check.task, then=settle)

    def no_worker(self, queue: Queue) -> Exception:
        job = self._awaited_by(queue)
        return self._timed_out(f"a task of job {job!r}", job, self._timeout_for(job))

    def on_idle(self) -> None:
        if self._member:
            self._member.reconciler.enqueue()

    def _on_workers(self, devices: Sequence[Task], living: Set[Task]) -> None:
        slots, counts = [], dict[Task, Iterator[int]]()
        for task in [*devices] * self._slots:
            slots.append(Slot(task, next(counts.setdefault(task, itertools.count()))))
        self.scheduler.send(WorkersChanged(slots, living))

    def _has_every_ps(self) -> bool:
        return bool(self._member and self._member.reconciler.has_every_ps())

    def _wait_for_ps(self) -> None:
        self._wait(self._has_every_ps, "every ps", PS)

    def _wait(self, condition: Callable[[], bool], what: str, job: str) -> None:
        began = time.monotonic()
        with change_lock.released():
            while True:
                timeout = self._current_timeout()  # First, as it shrinks once the tasks are added.
                if condition():
                    return
                self.gateway.raise_if_disconnected()
                if time.monotonic() - began > timeout:
                    raise self._timed_out(what, job, timeout)
                self.closed.wait(_REPORT_SECONDS / 10)

    def _place_variable(self, create: Callable[..., tf.Variable], **options: object) -> tf.Variable:
        count = self.membership.replicas.get(PS, 0)
        if self.closed.is_set() or count == 0 or device_is_chosen():
            return create(**options)
        # Keras' variables stay local, as a model must outlive the connection.
        if getattr(_thread, "is_in_keras", False) or is_making_a_variable():
            return create(**options)
        from ._transport.eager.member import can_join

        if not self._member and not can_join():
            return create(**options)
        self.join("a variable on `ps`")
        self._wait_for_ps()
        with tf.device(f"/job:{PS}/replica:0/task:{next(self._variables) % count}/device:CPU:0"):
            return create(**options)

    def _awaited_by(self, queue: Queue) -> str:
        return PS if queue.is_joined and not self._has_every_ps() else queue.job

    def _current_timeout(self) -> float:
        """The timeout is longer while tasks are added, as each function takes a round trip then."""
        is_adding = self._member and self._member.reconciler.is_adding and not self.gateway.problem
        return self._timeout * (_FACTOR_WHILE_ADDING if is_adding else 1)

    def _timeout_for(self, job: str) -> float:
        factor = self.membership.timeout_factor(job, tls=self.gateway.tls)
        return max(self._current_timeout(), self._timeout * (1 if self.gateway.problem else factor))

    def _timed_out(self, what: str, job: str, seconds: float) -> ClusterTimeoutError:
        if self.membership.is_suspended and not self.gateway.problem:
            return ClusterTimeoutError(f"{self._suspension()} within {seconds:g} s")
        reason = self.gateway.problem or (
            f"{self.membership.describe(job)};"
            f" see `kubectl describe tensorpool {self.route.name}-{job}`"
        )
        return ClusterTimeoutError(f"waited {seconds:g} s for {what} of {self.route}: {reason}")

    def _suspension(self) -> str:
        return f"{self.route} is suspended, and has not been resumed"

    def _warn_of_waits(self, warned: set[str], awaited: Collection[str]) -> None:
        """Logs once that work waits for a suspended cluster, or for a queue's admission."""
        if not self.membership.is_suspended:
            warned.discard(self._suspension())
        elif awaited and self._suspension() not in warned:
            log.warning("%s is suspended; waiting for `kubectl tensor resume`", self.route)
            warned.add(self._suspension())
        queued = self.membership.queued
        for job in (queued.keys() & awaited) - warned:
            if not any(it.job == job for it in self.membership.tasks(READY)):
                log.warning("job %r of %s is %s", job, self.route, queued[job])
                warned.add(job)

    def _released(self) -> Set[Task]:
        """The draining tasks that this client no longer needs. It gives none of them new work."""
        # While it joins, it may be adding a task that it has yet to see draining.
        if self._joining.locked() and not self._member:
            return set()
        released = self._registry.draining() - self._registry.claims().keys()
        released -= self.scheduler.busy(is_joined=False)
        return released & self._member.reconciler.released if self._member else released

    def _wanted_tasks(self) -> dict[str, int]:
        """By job, how many tasks our trainings could keep busy."""
        wanted = Counter[str]()
        for demand in self._demands.copy():
            devices = self._registry.ready(demand.job)
            each = len(devices) / len(set(devices)) if devices else 1
            wanted[demand.job] += math.ceil(demand.count / each)
        return dict(wanted)

    def _progress(self) -> list[Report]:
        reports = self.trainings.reports()
        if current.run and reports:
            current.run.note_progress(reports[-1])
        return reports

    def _report(self) -> None:
        """Tells the gateway of our load and our progress, and the scheduler of the time."""
        warned: set[str] = set()
        progress: list[Report] = []
        progress_due = 0.0
        while not self.closed.wait(_REPORT_SECONDS):
            if self.gateway.disconnection:
                return self.scheduler.close(self.gateway.disconnection)
            if time.monotonic() > progress_due:
                progress, progress_due = self._progress(), time.monotonic() + _PROGRESS_SECONDS
            pending, wanted = self.scheduler.pending(), self._wanted_tasks()
            self.gateway.report(pending, self._released(), wants=wanted, trainings=progress)
            awaited = {it: self._awaited_by(it) for it in self.scheduler.waiting()}
            is_joining = self._member and not self._has_every_ps()
            self._warn_of_waits(warned, [PS] if is_joining else pending)
            if awaited:
                self.scheduler.send(
                    Tick({it: self._timeout_for(job) for it, job in awaited.items()})
                )
