"""Queues of items, and one thread for each worker that takes them one at a time."""

import threading
import time
import weakref
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Set
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ._errors import ClusterError
from ._membership import Task


@dataclass(eq=False)
class Item:
    job: str
    call: Callable[[Task], Any]
    future: "Future[Any]" = field(default_factory=Future)
    failures: list[BaseException] = field(default_factory=list)


# Given an item whose last attempt failed on a task, returns the error to raise, or None to retry.
Judge = Callable[[Item, Task], BaseException | None]


class Scheduler:
    """`on_idle` is told of each task that stops taking items, once it has finished its last."""

    def __init__(self, judge: Judge, on_idle: Callable[[], None]) -> None:
        self._judge = judge
        self._on_idle = on_idle
        self._lock = threading.RLock()
        self._work_for = defaultdict[str, threading.Condition](
            lambda: threading.Condition(self._lock)
        )
        self._finished = threading.Condition(self._lock)
        self._queues = defaultdict[str, OrderedDict[Item, None]](OrderedDict)
        self._parked: list[Item] = []
        self._running: dict[Task, tuple[Item, float]] = {}
        self._open: set[Task] = set()
        self._threads: dict[Task, threading.Thread] = {}
        self._paused = False
        self._closed = False

    def submit(self, job: str, call: Callable[[Task], Any]) -> "Future[Any]":
        item = Item(job, call)
        with self._lock:
            if self._closed:
                raise ClusterError("the connection is closed")
            self._queues[job][item] = None
            self._work_for[job].notify()
        # Weakly, or a kept future would keep the arguments, and their copies on the worker.
        weak_item = weakref.ref(item)
        item.future.add_done_callback(lambda _: self._forget_if_cancelled(weak_item()))
        return item.future

    def pending(self) -> dict[str, int]:
        """Queued and running items, by job."""
        with self._lock:
            counts = Counter({job: len(queue) for job, queue in self._queues.items()})
            counts.update(item.job for item in self._parked)
            counts.update(item.job for item, _ in self._running.values())
        return dict(+counts)

    def busy(self) -> set[Task]:
        with self._lock:
            return set(self._running)

    def open_tasks(self) -> set[Task]:
        with self._lock:
            return set(self._open)

    def open(self, tasks: Set[Task]) -> None:
        """Gives items to these tasks and no others, and ends a pause."""
        with self._lock:
            self._paused = False
            self._open = set() if self._closed else set(tasks)
            for task in self._open - self._threads.keys():
                thread = threading.Thread(
                    target=self._serve, args=(task,), name=f"{task.job}-{task.index}", daemon=True
                )
                self._threads[task] = thread
                thread.start()
            self._wake_all()

    def restrict(self, tasks: Set[Task]) -> None:
        with self._lock:
            self._open &= tasks
            self._wake_all()

    def pause(self, patience: float) -> None:
        """Starts no more items, and waits for those that have run for less than `patience`."""
        with self._lock:
            self._paused = True
            while self._running:
                youngest = max(started for _, started in self._running.values())
                if not self._finished.wait(youngest + patience - time.monotonic()):
                    return

    def parked(self) -> list[Item]:
        """Items that failed, and wait for the cluster to be checked before their next attempt."""
        with self._lock:
            return list(self._parked)

    def retry(self, items: Iterable[Item]) -> None:
        with self._lock:
            for item in items:
                if item in self._parked:
                    self._parked.remove(item)
                    self._queues[item.job][item] = None
                    self._queues[item.job].move_to_end(item, last=False)
            self._wake_all()

    def fail_waiting(self, job: str, error: BaseException) -> None:
        with self._lock:
            items = [*self._queues.pop(job, ()), *(it for it in self._parked if it.job == job)]
            self._parked = [item for item in self._parked if item.job != job]
            self._finished.notify_all()
        for item in items:
            _fail(item, error)

    def wait_until_empty(self) -> None:
        with self._lock:
            self._finished.wait_for(lambda: not self.pending())

    def close(self) -> None:
        """Cancels the items that have not begun, and fails the others."""
        with self._lock:
            self._closed = True
            self.restrict(set())
            items = [item for queue in self._queues.values() for item in queue] + self._parked
            items += [item for item, _ in self._running.values()]
            self._parked = []
        for item in items:
            if not item.future.cancel():
                _fail(item, ClusterError("the connection was closed before this item finished"))

    def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        with self._lock:
            threads = set(self._threads.values()) - {threading.current_thread()}
        for thread in threads:
            thread.join(deadline - time.monotonic())

    def _wake_all(self) -> None:
        for condition in self._work_for.values():
            condition.notify_all()

    def _forget_if_cancelled(self, item: Item | None) -> None:
        with self._lock:
            if item and item.future.cancelled() and item in self._queues[item.job]:
                del self._queues[item.job][item]
                # Only this tells concurrent.futures.wait of the cancellation.
                item.future.set_running_or_notify_cancel()
                self._finished.notify_all()

    def _serve(self, task: Task) -> None:
        while self._run_next(task):
            pass
        self._on_idle()

    def _take(self, task: Task) -> Item | None:
        with self._lock:
            while task in self._open:
                if self._paused or not self._queues[task.job]:
                    self._work_for[task.job].wait()
                    continue
                item, _ = self._queues[task.job].popitem(last=False)
                if item.failures or item.future.set_running_or_notify_cancel():
                    self._running[task] = (item, time.monotonic())
                    return item
            del self._threads[task]
            return None

    def _run_next(self, task: Task) -> bool:
        item = self._take(task)
        if item is None:
            return False
        again = False
        try:
            result = item.call(task)
        except Exception as error:
            item.failures.append(error)
            if verdict := self._judge(item, task):
                _fail(item, verdict)
            again = verdict is None
        else:
            with suppress(InvalidStateError):  # Failed already, by `close`.
                item.future.set_result(result)
        with self._lock:
            del self._running[task]
            if again and not self._closed:
                self._parked.append(item)
                self._open.discard(task)
            self._finished.notify_all()
        if again:
            self._on_idle()
        return True


def _fail(item: Item, error: BaseException) -> None:
    with suppress(InvalidStateError):
        item.future.set_exception(error)
