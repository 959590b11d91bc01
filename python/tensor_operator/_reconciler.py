"""Keeps TensorFlow's view of the cluster in step with the gateway's, one change at a time."""

import logging
import threading
import time
import warnings
from collections.abc import Callable, Set
from concurrent.futures import ThreadPoolExecutor

from . import _tensorflow
from ._errors import VariablesLostError, WorkerLostError
from ._gateway import GatewayClient, View
from ._membership import DRAINING, PS, READY, Task
from ._scheduler import Item, Scheduler
from ._tensorflow import Failure, classify, tf

MAX_ATTEMPTS = 8
MAX_DEATHS = 3
_RETRY_SECONDS = 0.25
# A change waits this long for running items, and is then made beside them.
_PATIENCE_SECONDS = 1.0
_NOTICEABLE_SECONDS = 0.05
_FETCH_SECONDS = 1.0

log = logging.getLogger("tensor_operator")


class MembershipReconciler:
    """Reconciles on a thread of its own, whenever the membership changes or an item fails."""

    def __init__(self, gateway: GatewayClient, slots: int) -> None:
        self.scheduler = Scheduler(self._judge, self._enqueue, slots)
        # A function traced in the middle of a change would miss the joining workers.
        self.change_lock = threading.RLock()
        self._gateway = gateway
        self._changed = threading.Condition()
        self._enqueued = threading.Event()
        self._stopped = threading.Event()
        self._joined: frozenset[Task] = frozenset()
        self._devices: dict[Task, list[Task]] = {}
        self._released: frozenset[Task] = frozenset()
        self._to_rejoin: set[Task] = set()
        self._announced_address = ""
        self._half_changed = False
        self._reconciles = 0
        self._versions: dict[str, str] = {}  # These are by job.
        self._thread = threading.Thread(target=self._run, name="reconciler", daemon=True)
        gateway.on_change(self._on_view)
        self._thread.start()

    @property
    def joined(self) -> frozenset[Task]:
        return self._joined

    @property
    def devices(self) -> list[Task]:
        """The joined tasks in order, each once for every GPU that it has."""
        joined = self._joined
        return [it for task, each in sorted(self._devices.items()) if task in joined for it in each]

    @property
    def released(self) -> frozenset[Task]:
        """Draining tasks that this client no longer needs."""
        return self._released

    def wait_for(self, condition: Callable[[], bool], timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._reconciles > 0 and condition(), timeout)

    def stop(self) -> None:
        """Leaves the cluster, which frees what this client holds on its tasks."""
        self._stopped.set()
        self._enqueued.set()
        self._thread.join()
        if self._joined or self._half_changed:
            self._change_to(frozenset(), self._gateway.view.client_address)

    def lacking_op(self, error: BaseException, task: Task) -> Exception | None:
        """A clearer error, if this one says that the task's TensorFlow lacks an op."""
        if not (op := _tensorflow.missing_op(error)):
            return None
        theirs = self._versions.get(task.job, "of an unknown version")
        return _tensorflow.error_for(
            tf.errors.NOT_FOUND,
            f"{task.name} has TensorFlow {theirs} and lacks the op {op}, which this program uses"
            f" with TensorFlow {tf.__version__}; give both one version, or give the worker a plugin"
            " for it",
        )

    def _enqueue(self) -> None:
        self._enqueued.set()

    def _on_view(self, view: View) -> None:
        # At once, and not in the next reconcile: the current one may be waiting for a slow task.
        self.scheduler.restrict(view.membership.tasks(READY))
        self._enqueue()

    def _judge(self, item: Item, task: Task) -> BaseException | None:
        error = item.failures[-1]
        kinds = [classify(failure) for failure in item.failures]
        verdict: BaseException
        if lacking := self.lacking_op(error, task):
            return lacking
        if kinds[-1] is Failure.OWN:
            return error
        deaths = len(set(item.victims) - self._gateway.view.membership.states.keys()) + 1
        if kinds[-1] is Failure.UNREACHABLE:
            item.victims.append(task)
        if kinds[-2:] == [Failure.TENSOR_MISSING] * 2:
            verdict = VariablesLostError(
                "the function uses variables or tensors of a task that has been restarted or"
                " removed; make them again, as from a checkpoint, and a new tf.function for them"
            )
        elif len(kinds) >= MAX_ATTEMPTS or (
            kinds[-1] is Failure.UNREACHABLE and deaths >= MAX_DEATHS
        ):
            verdict = WorkerLostError(
                f"the item was cut short {len(kinds)} times, last on {task.name}: {error}"
            )
        else:
            log.info("retrying an item that failed on %s: %s", task.name, error)
            if kinds[-1] is Failure.FUNCTION_MISSING and task.job != PS:
                self._to_rejoin.add(task)
            return None
        verdict.__cause__ = error
        return verdict

    def _run(self) -> None:
        with ThreadPoolExecutor(16, "probe") as probes:
            while not self._stopped.is_set():
                self._enqueued.clear()
                try:
                    settled = self._reconcile(probes)
                except Exception:
                    log.exception("could not follow the cluster's membership")
                    settled = False
                with self._changed:
                    self._reconciles += 1
                    self._changed.notify_all()
                if not self._stopped.is_set():
                    self._enqueued.wait(None if settled else _RETRY_SECONDS)

    def _reconcile(self, probes: ThreadPoolExecutor) -> bool:
        """Returns whether there is nothing left to do until something changes."""
        parked = self.scheduler.parked()
        if parked:  # Attempts are few, so give the cause time to pass.
            time.sleep(_RETRY_SECONDS * (min(len(item.failures) for item in parked) - 1))
        view = self._gateway.view
        if view.client_address != self._announced_address and not self._to_rejoin:
            # Tasks learn a new address only when another task joins.
            workers = [task for task in self._joined if task.job != PS]
            self._to_rejoin.update(sorted(workers, key=self.scheduler.busy().__contains__)[:1])
        # First, so that a task that is found idle below stays so.
        self.scheduler.restrict(self._usable(view))
        busy = self.scheduler.busy()
        wanted = view.membership.wanted(self._joined, busy) - (self._to_rejoin - busy)

        healthy = True
        if parked or wanted != self._joined or self._half_changed:
            healthy = self._check_and_change(wanted, view, probes)
        rejoining = self._to_rejoin - self._joined
        self._to_rejoin -= rejoining

        self._released = frozenset(self._gateway.view.membership.tasks(DRAINING) - self._joined)
        usable = self._usable(self._gateway.view) if healthy else set()
        self.scheduler.open({task: self._devices[task] for task in usable})
        if usable:
            self.scheduler.retry(parked)
        if rejoining:
            self._enqueue()
        return healthy and wanted == self._joined

    def _usable(self, view: View) -> set[Task]:
        if not view.membership.has_every_ps(self._joined):
            return set()
        return (view.membership.tasks(READY) & self._joined) - self._to_rejoin

    def _check_and_change(self, wanted: Set[Task], view: View, probes: ThreadPoolExecutor) -> bool:
        """Leaves out the tasks that do not answer, as one of those would fail the whole change."""
        trusted = self.scheduler.open_tasks() | self.scheduler.busy()

        def check(task: Task) -> Failure | None:
            # TensorFlow would take far longer than the probe to give up on a frozen task.
            # Under TLS, an open connection to `ps` does not show that workers can open new ones.
            doubted = task not in trusted or (self._gateway.tls and task.job == PS)
            if doubted and not self._gateway.answers(task):
                return Failure.UNREACHABLE
            return self._ping(task) if task in self._joined else None

        failures = dict(zip(wanted, probes.map(check, wanted), strict=True))
        tasks = frozenset(task for task in wanted if failures[task] is not Failure.UNREACHABLE)
        if any(task.job == PS for task in (wanted & self._joined) - tasks):
            return False  # TensorFlow would take it for restarted, and discard its variables.
        if tasks == self._joined and not self._half_changed and not any(map(failures.get, tasks)):
            return True

        if (self._joined - tasks) & view.membership.tasks(DRAINING):
            self._let_own_ops_finish()
        self.scheduler.pause(_PATIENCE_SECONDS)
        one_newcomer_a_job = {task.job: task for task in tasks - self._joined}
        if not self._change_to(tasks, view.client_address):
            return False
        list(probes.map(self._ping, one_newcomer_a_job.values()))  # For their versions.
        return True

    def _let_own_ops_finish(self) -> None:
        """The program may have an op of its own on a draining task, whose result it then needs."""
        began = time.monotonic()
        _tensorflow.wait_for_shared_executor()
        if time.monotonic() - began > _NOTICEABLE_SECONDS:
            self._stopped.wait(_FETCH_SECONDS)
            _tensorflow.wait_for_shared_executor()

    def _change_to(self, tasks: frozenset[Task], client_address: str) -> bool:
        try:
            with self.change_lock:
                _tensorflow.set_tasks(client_address, tasks)
        except tf.errors.OpError as error:
            log.info("could not change the cluster: %s", error)
            self._joined &= tasks
            self._half_changed = True
            return False
        log.info("the cluster is now %s", [task.name for task in sorted(tasks)])
        if tasks - self._joined:
            self._announced_address = client_address
        self._devices = _tensorflow.devices_of(tasks)
        self._joined, self._half_changed = tasks, False
        return True

    def _ping(self, task: Task) -> Failure | None:
        try:
            version = _tensorflow.worker_version(task)
        except (tf.errors.OpError, RuntimeError) as error:
            log.info("%s does not answer: %s", task.name, error)
            return classify(error)
        is_news = version is not None and version not in self._versions.values()
        if version is not None:
            self._versions[task.job] = version
        if (
            version
            and is_news
            and version != tf.__version__
            and not all(map(_tensorflow.is_supported, (version, tf.__version__)))
        ):
            warnings.warn(
                f"this program has TensorFlow {tf.__version__}, but {task.name} has {version};"
                " a function that uses what only one of them knows will fail",
                RuntimeWarning,
                stacklevel=1,
            )
        return None
