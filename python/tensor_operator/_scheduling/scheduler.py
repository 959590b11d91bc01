"""Drives the core: turns futures and calls into events, and gives each slot a thread."""

import itertools
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Protocol

from .._errors import ClusterError, VariablesLostError, WorkerLostError
from .._gateway.membership import Task
from . import events
from .core import Core
from .events import Check, Chunking, Event, Failure, GiveUp, Queue, Reason, Slot, Start

log = logging.getLogger("tensor_operator")


class Runner(Protocol):
    """Runs items of one function on a task. It is given several only if it has a `chunking`."""

    is_joined: bool
    chunking: Chunking | None

    def run(self, task: Task, arguments: Sequence[object]) -> list[object]: ...

    def classify(self, error: Exception) -> Failure: ...


class Delegate(Protocol):
    """What the scheduler needs of the connection."""

    def check(self, check: Check) -> None:
        """Starts the check, and later sends `Checked`. It must not block."""

    def no_worker(self, queue: Queue) -> Exception: ...

    def on_idle(self) -> None:
        """A call that needed the client to have joined is over, on a task that takes no more."""


@dataclass(eq=False)
class Demand:
    """Work that counts as pending, although it is not queued."""

    job: str
    count: int


@dataclass(eq=False)
class _Item:
    """A submitted item, with its future."""

    queue: Queue
    runner: Runner
    arguments: object
    keep_alive: object
    finish: Callable[[object], object]
    future: "Future[object]" = field(default_factory=Future)
    has_begun: bool = False
    last_failure: tuple[Exception, Task] | None = None


_Calls = SimpleQueue[tuple[Task, list[_Item]] | None]


class Scheduler:
    """Runs submitted items on the workers' slots, as the core decides. Thread-safe."""

    def __init__(self, delegate: Delegate, clock: Callable[[], float] = time.monotonic) -> None:
        self._delegate, self._clock = delegate, clock
        self._core = Core()
        self._changed = threading.Condition()
        self._numbers = itertools.count()
        self._items: dict[int, _Item] = {}
        self._demands: set[Demand] = set()
        self._threads: dict[Slot, tuple[threading.Thread, _Calls]] = {}
        self._closed = False

    def submit(
        self,
        job: str,
        runner: Runner,
        arguments: object,
        keep_alive: object = None,
        finish: Callable[[object], object] = lambda it: it,
    ) -> "Future[object]":
        """Queues an item. `keep_alive` lives until it ends, and `finish` converts its result."""
        item = _Item(Queue(job, runner.is_joined), runner, arguments, keep_alive, finish)
        with self._changed:
            if self._closed:
                raise ClusterError("the connection is closed")
            self._items[number := next(self._numbers)] = item
        item.future.add_done_callback(lambda it: self._on_done(number))
        self.send(events.Submitted(number, item.queue, runner.chunking))
        return item.future

    def send(self, event: Event) -> None:
        failures: list[tuple[_Item, BaseException]] = []
        with self._changed:
            for action in [] if self._closed else self._core.handle(event, self._clock()):
                match action:
                    case Start(slot, numbers):
                        self._calls_of(slot).put((slot.task, [self._items[it] for it in numbers]))
                    case Check():
                        self._delegate.check(action)
                    case GiveUp(number):
                        failures.append((item := self._items[number], self._error(item, action)))
            if isinstance(event, events.WorkersChanged):
                for slot in self._threads.keys() - set(event.slots):
                    self._threads.pop(slot)[1].put(None)
            self._changed.notify_all()
        # A future's callbacks are the user's, and so run without our lock.
        for item, error in failures:
            _fail(item, error)

    @contextmanager
    def demand(self, job: str, count: int) -> Iterator[Demand]:
        demand = Demand(job, count)
        with self._changed:
            self._demands.add(demand)
        try:
            yield demand
        finally:
            with self._changed:
                self._demands.remove(demand)

    def waiting(self) -> Counter[Queue]:
        with self._changed:
            return self._core.unfinished()

    def pending(self) -> dict[str, int]:
        """By job, the work that a pool should be sized for."""
        counts = Counter[str]()
        with self._changed:
            for queue, count in self._core.unfinished().items():
                counts[queue.job] += count
            for demand in self._demands:
                counts[demand.job] += demand.count
        return dict(+counts)

    def busy(self, *, is_joined: bool) -> set[Task]:
        with self._changed:
            return set(self._core.busy(is_joined=is_joined))

    def restrict(self, tasks: Set[Task]) -> Set[Task]:
        """Keeps items that need a joined client off all other tasks, and returns those left."""
        with self._changed:
            self.send(events.JoinedChanged(self._core.joined & tasks))
            return self._core.joined

    def pause(self, seconds: float) -> None:
        """Starts no joined item, and waits for the running ones until they are `seconds` old."""
        with self._changed:
            self.restrict(set())
            while started := self._core.busy(is_joined=True).values():
                if self._closed or not self._changed.wait(max(started) + seconds - self._clock()):
                    return

    def wait_until_empty(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._items)

    def close(self, cause: str | None = None) -> None:
        """Cancels the items that have not begun, and fails the others. A `cause` fails them all."""
        with self._changed:
            self._closed = True
            items = list(self._items.values())
            for _, calls in self._threads.values():
                calls.put(None)
        for item in items:
            if cause or not item.future.cancel():
                message = cause or "the connection was closed before this item finished"
                _fail(item, ClusterError(message))

    def join(self, timeout: float) -> None:
        deadline = self._clock() + timeout
        for thread, _ in list(self._threads.values()):
            if thread is not threading.current_thread():
                thread.join(deadline - self._clock())

    def _on_done(self, number: int) -> None:
        """Withdraws an item whose future is done, which its user may bring about at any stage."""
        with self._changed:
            item = self._items.pop(number)
            if item.future.cancelled():  # Only this tells concurrent.futures.wait of it.
                self._begin(item)
            self.send(events.Withdrawn(number))

    def _begin(self, item: _Item) -> bool:
        """Whether an item is still to be run. After this, it can no longer be cancelled."""
        with self._changed, suppress(RuntimeError):  # Its future was answered from outside.
            if not item.has_begun:
                item.has_begun = True
                item.future.set_running_or_notify_cancel()
        return not item.future.done()

    def _calls_of(self, slot: Slot) -> _Calls:
        if slot not in self._threads:
            calls, name = _Calls(), str(slot.task)
            thread = threading.Thread(None, self._serve, name, [slot, calls], daemon=True)
            self._threads[slot] = thread, calls
            thread.start()
        return self._threads[slot][1]

    def _serve(self, slot: Slot, calls: _Calls) -> None:
        while call := calls.get():
            self._run(slot, *call)
            del call  # Or an idle thread would keep its items' arguments and functions alive.

    def _run(self, slot: Slot, task: Task, given: list[_Item]) -> None:
        runner, items, failure = given[0].runner, list(filter(self._begin, given)), None
        try:
            results = runner.run(task, [it.arguments for it in items]) if items else []
            results = [item.finish(it) for item, it in zip(items, results, strict=True)]
        except Exception as error:
            given[0].last_failure, failure = (error, task), runner.classify(error)
            if failure is not Failure.OWN:
                log.info("an item failed on %s: %s", task.name, error)
        else:
            for item, result in zip(items, results, strict=True):
                with suppress(InvalidStateError):  # It was given up meanwhile.
                    item.future.set_result(result)
        self.send(events.Ended(slot, failure))
        if runner.is_joined and task not in self._core.joined:
            self._delegate.on_idle()

    def _error(self, item: _Item, action: GiveUp) -> BaseException:
        if action.reason is Reason.NO_WORKER:
            return self._delegate.no_worker(item.queue)
        assert item.last_failure is not None
        cause, task = item.last_failure
        if action.reason is Reason.OWN_ERROR:
            return cause
        error: ClusterError = WorkerLostError(
            f"the item was cut short {action.attempts} times, last on {task.name}: {cause}"
        )
        if action.reason is Reason.VARIABLES_LOST:
            error = VariablesLostError(
                "the function uses variables or tensors of a task that has been restarted or"
                " removed; make them again, as from a checkpoint, and a new tf.function for them"
            )
        error.__cause__ = cause
        return error


def _fail(item: _Item, error: BaseException) -> None:
    with suppress(InvalidStateError):
        item.future.set_exception(error)
