"""Queues of items, and for each slot of each worker a thread that takes from them."""

import threading
import time
import weakref
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Any, Protocol

from ._errors import ClusterError
from ._membership import Task

# An item that has been cut short this often may be what kills workers. It then runs alone, on the
# worker that it last ran on, unless that stays away for longer than a second restart takes.
_SUSPECT_AFTER = 2
_SUSPECT_SECONDS = 30


class Chunker(Protocol):
    """Runs up to `size` items in one call."""

    size: int

    def run(self, task: Task, rows: Sequence[Any]) -> list[Any]: ...


@dataclass(eq=False)
class Demand:
    """Work that counts as pending, although it is not queued."""

    job: str
    count: int


@dataclass(eq=False)
class Item:
    job: str
    call: Callable[[Task], Any]
    index: int | None = None  # If set, only the task with this index may run it.
    counted: bool = True  # If not, a Demand stands for it.
    chunker: Chunker | None = None
    row: Any = None
    started: float | None = None  # This is when its latest attempt began.
    victims: list[Task] = field(default_factory=list)  # These were lost while they ran it.
    suspect_until: float | None = None
    future: "Future[Any]" = field(default_factory=Future)
    failures: list[BaseException] = field(default_factory=list)


# Given an item whose last attempt failed on a task, returns the error to raise, or None to retry.
Judge = Callable[[Item, Task], BaseException | None]


class Scheduler:
    """`on_idle` is told of each task that stops taking items, once it has finished its last."""

    def __init__(self, judge: Judge, on_idle: Callable[[], None], slots: int = 1) -> None:
        self._slots = slots
        self._judge = judge
        self._on_idle = on_idle
        self._lock = threading.RLock()
        self._work_for = defaultdict[str, threading.Condition](
            lambda: threading.Condition(self._lock)
        )
        self._finished = threading.Condition(self._lock)
        self._queues = defaultdict[tuple[str, int | None], OrderedDict[Item, None]](OrderedDict)
        self._demands: set[Demand] = set()
        self._uncounted: set[Item] = set()
        self._given_up: set[Item] = set()  # These still run, but their futures are done.
        self._parked: list[Item] = []
        self._running: dict[Item, Task] = {}
        self._open: set[Task] = set()
        self._threads: dict[tuple[Task, int], threading.Thread] = {}
        self._paused = False
        self._closed = False

    def submit(self, item: Item) -> "Future[Any]":
        with self._lock:
            if self._closed:
                raise ClusterError("the connection is closed")
            self._queues[item.job, item.index][item] = None
            if not item.counted:
                self._uncounted.add(item)
            self._work_for[item.job].notify(
                self._slots if item.index is None else len(self._threads)
            )
        # Weakly, or a kept future would keep the arguments, and their copies on the worker.
        weak_item = weakref.ref(item)
        item.future.add_done_callback(lambda _: self._on_done(weak_item()))
        return item.future

    @contextmanager
    def demand(self, job: str, count: int) -> Iterator[Demand]:
        demand = Demand(job, count)
        with self._lock:
            self._demands.add(demand)
        try:
            yield demand
        finally:
            with self._lock:
                self._demands.remove(demand)

    def pending(self) -> dict[str, int]:
        """By job, the work that a pool should be sized for."""
        with self._lock:
            counts = self._unfinished()
            counts.subtract(item.job for item in self._uncounted)
            for demand in self._demands:
                counts[demand.job] += demand.count
        return dict(+counts)

    def waiting_jobs(self) -> set[str]:
        with self._lock:
            return set(self._unfinished())

    def busy(self) -> set[Task]:
        with self._lock:
            return set(self._running.values())

    def open_tasks(self) -> set[Task]:
        with self._lock:
            return set(self._open)

    def open(self, devices: Mapping[Task, Sequence[Task]]) -> None:
        """Gives items to these tasks and no others, and ends a pause. Slots are for each device."""
        with self._lock:
            self._paused = False
            self._open = set() if self._closed else set(devices)
            for task in self._open:
                for slot, device in enumerate([*devices[task]] * self._slots):
                    if (task, slot) not in self._threads:
                        name = f"{task.job}-{task.index}"
                        self._threads[task, slot] = thread = threading.Thread(
                            target=self._serve, args=(device, slot), name=name, daemon=True
                        )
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
                youngest = max(item.started or 0 for item in self._running)
                if not self._finished.wait(youngest + patience - time.monotonic()):
                    return

    def parked(self) -> list[Item]:
        """Items that failed, and wait for the cluster to be checked before their next attempt."""
        with self._lock:
            return list(self._parked)

    def retry(self, items: Iterable[Item]) -> None:
        with self._lock:
            for item in items:
                if item not in self._parked:
                    continue
                self._parked.remove(item)
                if len(item.victims) >= _SUSPECT_AFTER and item.index is None:
                    item.index = item.victims[-1].index
                    item.suspect_until = time.monotonic() + _SUSPECT_SECONDS
                self._put_first(item)

    def free_overdue_suspects(self) -> None:
        with self._lock:
            pinned = [
                item
                for (_, index), queue in self._queues.items()
                if index is not None
                for item in queue
            ]
            for item in pinned:
                if item.suspect_until is not None and time.monotonic() > item.suspect_until:
                    del self._queues[item.job, item.index][item]
                    item.index = None
                    self._put_first(item)

    def fail_waiting(self, job: str, error: BaseException) -> None:
        with self._lock:
            items = [item for item in self._waiting() if item.job == job]
            self._parked = [item for item in self._parked if item.job != job]
            for key in [key for key in self._queues if key[0] == job]:
                del self._queues[key]
            self._finished.notify_all()
        for item in items:
            _fail(item, error)

    def wait_until_empty(self) -> None:
        with self._lock:
            self._finished.wait_for(lambda: not self._unfinished())

    def close(self) -> None:
        """Cancels the items that have not begun, and fails the others."""
        with self._lock:
            self._closed = True
            self.restrict(set())
            items = [*self._waiting(), *self._running]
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

    def _waiting(self) -> list[Item]:
        return [item for queue in self._queues.values() for item in queue] + self._parked

    def _unfinished(self) -> Counter[str]:
        counts = Counter(
            item.job for item in [*self._parked, *self._running] if item not in self._given_up
        )
        for (job, _), queue in self._queues.items():
            counts[job] += len(queue)
        return +counts

    def _put_first(self, item: Item) -> None:
        self._queues[item.job, item.index][item] = None
        self._queues[item.job, item.index].move_to_end(item, last=False)
        self._wake_all()

    def _on_done(self, item: Item | None) -> None:
        """An item may be cancelled, failed or answered from outside at any stage."""
        if item is None:
            return
        with self._lock:
            self._uncounted.discard(item)
            if item in self._running:
                self._given_up.add(item)
            elif item in self._parked:
                self._parked.remove(item)
            elif item in (queue := self._queues[item.job, item.index]):
                del queue[item]
                if item.future.cancelled():  # Only this tells concurrent.futures.wait of it.
                    item.future.set_running_or_notify_cancel()
            self._finished.notify_all()

    def _serve(self, task: Task, slot: int) -> None:
        while items := self._take(task, slot):
            self._run(task, items)
            del items  # Or an idle thread would keep their arguments and functions alive.
        self._on_idle()

    def _take(self, task: Task, slot: int) -> list[Item]:
        with self._lock:
            while task in self._open:
                chosen = [] if self._paused else self._choose(task)
                if not chosen:
                    self._work_for[task.job].wait()
                elif items := [item for item in chosen if self._start(item, task)]:
                    return items
            del self._threads[task, slot]
            return []

    def _choose(self, task: Task) -> list[Item]:
        queue = self._queues[task.job, task.index] or self._queues[task.job, None]
        if not queue:
            return []
        first = next(iter(queue))
        beside = [item for item, where in self._running.items() if where == task]
        if beside and any(item.suspect_until for item in [first, *beside]):
            return []
        if first.chunker is None or first.started is not None:
            return [first]
        # Enough is left for the other workers that all end at about the same time.
        most = min(first.chunker.size, 1 + len(queue) // (2 * len(self._threads)))
        return list(takewhile(lambda item: item.chunker is first.chunker, islice(queue, most)))

    def _start(self, item: Item, task: Task) -> bool:
        del self._queues[item.job, item.index][item]
        self._finished.notify_all()
        if item.future.done() and not item.future.cancelled():
            return False
        if item.started is None and not item.future.set_running_or_notify_cancel():
            return False
        item.started = time.monotonic()
        self._running[item] = task
        return True

    def _run(self, task: Task, items: list[Item]) -> None:
        first, again = items[0], False
        try:
            if len(items) > 1 and first.chunker:
                results = first.chunker.run(task, [item.row for item in items])
            else:
                results = [first.call(task)]
        except Exception as error:
            again = True
            if len(items) == 1:
                first.failures.append(error)
                if verdict := self._judge(first, task):
                    again = False
                    _fail(first, verdict)
        else:
            for item, result in zip(items, results, strict=True):
                with suppress(InvalidStateError):  # It was given up meanwhile.
                    item.future.set_result(result)
        with self._lock:
            for item in reversed(items):
                del self._running[item]
                self._given_up.discard(item)
                if not again or self._closed:
                    continue
                if item.suspect_until:
                    item.index = None
                if len(items) > 1:
                    item.chunker = None
                    self._put_first(item)
                else:  # Even an item that was given up is parked, so that its task gets checked.
                    self._parked.append(item)
                    self._open.discard(task)
            self._finished.notify_all()
            if first.suspect_until:
                self._wake_all()
        if again:
            self._on_idle()


def _fail(item: Item, error: BaseException) -> None:
    with suppress(InvalidStateError):
        item.future.set_exception(error)
