"""Chooses the workers for a session, and notices when one of them is gone or frozen."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from .._errors import ClusterError
from .._gateway import GatewayClient
from .._membership import READY, Task
from .._reconciler import MembershipReconciler
from .._scheduler import Demand, Item
from .master import Call, Session, SessionLostError

T = TypeVar("T")
_LOOK_SECONDS = 0.1
# A call that has taken this long has its tasks checked, and again after each such time.
_CHECK_SECONDS = 2

log = logging.getLogger("tensor_operator")


class Workers:
    """One job's tasks, each once for every GPU that it has. Thread-safe."""

    def __init__(
        self,
        job: str,
        gateway: GatewayClient,
        reconciler: MembershipReconciler,
        timeout: float,
        timed_out: Callable[[], ClusterError],
    ) -> None:
        self._job, self._gateway, self._reconciler = job, gateway, reconciler
        self._timeout, self._timed_out = timeout, timed_out
        self._lock = threading.Lock()
        self._sessions = Counter[tuple[Task, int | None]]()
        # These tasks have failed to answer. Each has its next check, which may still be running.
        self._silent: dict[Task, Future[bool]] = {}
        # A change of TensorFlow's cluster must overlap neither a trace nor a change of a variable.
        self.change_lock = reconciler.change_lock
        self.lacking_op = reconciler.lacking_op

    @contextmanager
    def demand(self, count: int) -> Iterator[Demand]:
        with self._reconciler.scheduler.demand(self._job, count) as demand:
            yield demand

    def are_best(self, chosen: Sequence[Task], most: int) -> bool:
        """Whether these are all still to be used, and no others could help."""
        ready = self._ready()
        return set(chosen) <= set(ready) and len(chosen) >= min(most, len(ready))

    def open(self, most: int) -> tuple[list[Task], Session]:
        """Waits for a worker, and returns up to so many that answer. The least used come first."""
        patience = self._timeout  # This is for workers that count as ready, and do not answer.
        while True:
            with self._lock:
                used = self._sessions.copy()
            chosen = sorted(self._ready(), key=lambda it: used[it, it.gpu])[:most]
            began = time.monotonic()
            if chosen and not self.check(chosen):
                break
            if self._silent:
                time.sleep(_LOOK_SECONDS)
            if (patience := patience - (time.monotonic() - began)) < 0:
                raise self._timed_out()
            if not self._ready():
                self._await_any()
        with self._lock:
            self._sessions.update((it, it.gpu) for it in chosen)
        log.info("running on %s", [it.placement for it in chosen])
        return chosen, Session(chosen, self._gateway.proxy)

    def release(self, chosen: Sequence[Task]) -> None:
        with self._lock:
            self._sessions -= Counter((it, it.gpu) for it in chosen)

    def wait(self, call: Call[T], chosen: Sequence[Task]) -> T:
        """Returns a call's result, or raises SessionLostError once that cannot come."""
        checks: dict[Task, Future[bool]] = {}
        checked = time.monotonic()
        while not call.is_done_within(_LOOK_SECONDS):
            if gone := set(chosen) - self._gateway.view.membership.states.keys():
                raise SessionLostError(f"{min(gone).name} is gone")
            if checks and all(it.done() for it in checks.values()):
                # If none answers, the fault is the link's, whose tunnels may yet resume.
                answered = any(it.result() for it in checks.values())
                if answered and (silent := set(chosen) & self._note(checks)):
                    raise SessionLostError(f"{min(silent).name} does not answer")
                checks, checked = {}, time.monotonic()
            if not checks and time.monotonic() - checked > _CHECK_SECONDS:
                spare = [it for it in self._ready() if it not in chosen][:1]
                checks = {it: self._check(it) for it in {*chosen, *spare}}
        return call.result()

    def check(self, tasks: Iterable[Task]) -> set[Task]:
        """Returns those of the tasks that do not answer, and leaves them out until they do."""
        return self._note({it: self._check(it) for it in set(tasks)})

    def _note(self, checks: dict[Task, "Future[bool]"]) -> set[Task]:
        silent = {task: it for task, it in checks.items() if not it.result()}
        with self._lock:
            self._silent |= silent
        return set(silent)

    def _check(self, task: Task, delay: float = 0) -> "Future[bool]":
        future: Future[bool] = Future()
        timer = threading.Timer(delay, lambda: future.set_result(self._gateway.answers(task)))
        timer.daemon = True
        timer.start()
        return future

    def _ready(self) -> list[Task]:
        ready = self._gateway.view.membership.tasks(READY)
        with self._lock:
            for task, check in list(self._silent.items()):
                if task not in ready or (check.done() and check.result()):
                    del self._silent[task]
                elif check.done():
                    self._silent[task] = self._check(task, delay=0.5)
            ready -= self._silent.keys()
        return [it for it in self._reconciler.devices if it.job == self._job and it in ready]

    def _await_any(self) -> None:
        """An item that does nothing waits as `map` would: longer for a pod that is starting."""
        future = self._reconciler.scheduler.submit(Item(self._job, lambda _: None, counted=False))
        try:
            future.result()
        finally:
            future.cancel()
