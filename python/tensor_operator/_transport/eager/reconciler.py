"""Keeps TensorFlow's view of the cluster in step with the gateway's, one change at a time."""

import logging
import threading
import time
import warnings
from collections.abc import Set
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from ..._change_lock import change_lock
from ..._gateway import GatewayClient, View
from ..._gateway.membership import DRAINING, PS, READY, Task
from ..._scheduling.events import Check, Checked, Failure, JoinedChanged
from ..._scheduling.scheduler import Scheduler
from ..._tensorflow import SUPPORTED
from . import context

_RETRY_SECONDS = 0.25
# A change waits this long for running items, and is then made beside them.
_PAUSE_SECONDS = 1.0
_NOTICEABLE_SECONDS = 0.05
_FETCH_SECONDS = 1.0

log = logging.getLogger("tensor_operator")


class MembershipReconciler:
    """Adds and removes TensorFlow's tasks, on a thread that wakes at each change or failed item."""

    def __init__(self, gateway: GatewayClient, scheduler: Scheduler) -> None:
        self._gateway, self._scheduler = gateway, scheduler
        self._enqueued = threading.Event()
        self._stopped = threading.Event()
        self._checks: list[Check] = []
        self.joined: frozenset[Task] = frozenset()  # The tasks that TensorFlow knows.
        self.released: frozenset[Task] = frozenset()  # Draining tasks that TensorFlow has dropped.
        self.is_adding = False  # Whether the reconcile under way is adding tasks.
        self._to_rejoin: set[Task] = set()
        self._announced_address = ""
        self._half_changed = self._has_reconciled = False
        self._versions: set[str] = set()
        self._thread = threading.Thread(target=self._run, name="reconciler", daemon=True)
        gateway.on_change(lambda _: self.enqueue())
        self._thread.start()

    def has_every_ps(self) -> bool:
        return self._has_reconciled and self._gateway.view.membership.has_every_ps(self.joined)

    def enqueue(self) -> None:
        self._enqueued.set()

    def check(self, check: Check) -> None:
        """Has the next reconcile check every task, and then tell the scheduler."""
        self._checks.append(check)
        self.enqueue()

    def stop(self) -> None:
        """Leaves the cluster, which frees what this client holds on its tasks."""
        self._stopped.set()
        self.enqueue()
        self._thread.join()
        if self.joined or self._half_changed:
            self._change_to(frozenset(), self._gateway.view.client_address)

    def _run(self) -> None:
        with ThreadPoolExecutor(16, "check") as pool:
            while not self._stopped.is_set():
                self._enqueued.clear()
                try:
                    settled = self._reconcile(pool)
                except Exception:
                    log.exception("could not follow the cluster's membership")
                    settled = False
                self._has_reconciled, self.is_adding = True, False
                if not self._stopped.is_set():
                    self._enqueued.wait(None if settled else _RETRY_SECONDS)

    def _reconcile(self, pool: ThreadPoolExecutor) -> bool:
        """Makes one change, and returns whether nothing is left to do for now."""
        checks, scheduler = self._checks[:], self._scheduler
        self._to_rejoin |= {it.task for it in checks if it.must_rejoin}
        view = self._gateway.view
        if view.client_address != self._announced_address and not self._to_rejoin:
            # Tasks learn a new address only when another task joins.
            workers = [task for task in self.joined if task.job != PS]
            workers.sort(key=scheduler.busy(is_joined=True).__contains__)
            self._to_rejoin.update(workers[:1])
        # First, so that a task that is found idle below stays so.
        in_use = scheduler.restrict(self._usable(view))
        busy = scheduler.busy(is_joined=True)
        wanted = view.membership.wanted(self.joined, busy) - (self._to_rejoin - busy)

        healthy = True
        if checks or wanted != self.joined or self._half_changed:
            trusted = (in_use - {it.task for it in checks}) | busy
            healthy = self._check_and_change(wanted, trusted, view, pool)
        rejoining = self._to_rejoin - self.joined
        self._to_rejoin -= rejoining

        self.released = frozenset(self._gateway.view.membership.tasks(DRAINING) - self.joined)
        usable = self._usable(self._gateway.view) if healthy else set()
        scheduler.send(JoinedChanged(usable))
        if healthy:
            del self._checks[: len(checks)]
            for check in checks:
                scheduler.send(Checked(check.item))
        if rejoining:
            self.enqueue()
        return healthy and wanted == self.joined

    def _usable(self, view: View) -> set[Task]:
        if not view.membership.has_every_ps(self.joined):
            return set()
        return (view.membership.tasks(READY) & self.joined) - self._to_rejoin

    def _check_and_change(
        self, wanted: Set[Task], trusted: Set[Task], view: View, pool: ThreadPoolExecutor
    ) -> bool:
        """Changes to the wanted tasks that respond, as a silent one would fail the whole change."""

        def check(task: Task) -> Failure | None:
            # TensorFlow would take far longer than the probe to give up on a frozen task.
            # Under TLS, an open connection to `ps` does not show that workers can open new ones.
            needs_probe = task not in trusted or (self._gateway.tls and task.job == PS)
            if needs_probe and not self._gateway.probe(task):
                return Failure.UNREACHABLE
            return self._ping(task) if task in self.joined else None

        failures = dict(zip(wanted, pool.map(check, wanted), strict=True))
        tasks = frozenset(task for task in wanted if failures[task] is not Failure.UNREACHABLE)
        if any(task.job == PS for task in (wanted & self.joined) - tasks):
            return False  # TensorFlow would take it for restarted, and discard its variables.
        if tasks == self.joined and not self._half_changed and not any(map(failures.get, tasks)):
            return True

        if (self.joined - tasks) & view.membership.tasks(DRAINING):
            self._let_own_ops_finish()
        self._scheduler.pause(_PAUSE_SECONDS)
        one_newcomer_a_job = {task.job: task for task in tasks - self.joined}
        self.is_adding = bool(one_newcomer_a_job)
        if not self._change_to(tasks, view.client_address):
            return False
        list(pool.map(self._ping, one_newcomer_a_job.values()))  # For their versions.
        return True

    def _let_own_ops_finish(self) -> None:
        """Waits for the program's own remote ops, which may be on a draining task."""
        began = time.monotonic()
        context.wait_for_shared_executor()
        if time.monotonic() - began > _NOTICEABLE_SECONDS:
            self._stopped.wait(_FETCH_SECONDS)
            context.wait_for_shared_executor()

    def _change_to(self, tasks: frozenset[Task], client_address: str) -> bool:
        try:
            with change_lock:
                context.set_tasks(client_address, tasks)
        except tf.errors.OpError as error:
            log.info("could not change the cluster: %s", error)
            self.joined &= tasks
            self._half_changed = True
            return False
        log.info("the cluster is now %s", [task.name for task in sorted(tasks)])
        if tasks - self.joined:
            self._announced_address = client_address
        self.joined, self._half_changed = tasks, False
        return True

    def _ping(self, task: Task) -> Failure | None:
        try:
            version = context.worker_version(task)
        except (tf.errors.OpError, RuntimeError) as error:
            log.info("%s does not answer: %s", task.name, error)
            return context.classify(error)
        is_new = version not in self._versions
        self._versions.add(version or "")
        both = {version or tf.__version__, tf.__version__}
        if is_new and len(both) > 1 and not all(map(SUPPORTED.has, both)):
            warnings.warn(
                f"this program has TensorFlow {tf.__version__}, but {task.name} has {version};"
                " a function that uses what only one of them knows will fail",
                RuntimeWarning,
                stacklevel=1,
            )
        return None
