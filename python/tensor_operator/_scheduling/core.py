"""Every rule for placing and retrying items. It does no I/O, and is told the time."""

import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile

from .._gateway.membership import PS, Task
from . import events
from .events import Action, Check, Chunking, Event, Failure, GiveUp, Queue, Reason, Slot, Start

MAX_ATTEMPTS = 8
MAX_DEATHS = 3
# An item that has been cut short this often may be what kills workers. It then runs alone, on the
# worker that it last ran on, unless that stays away for longer than a second restart takes.
QUARANTINE_AFTER = 2
QUARANTINE_SECONDS = 30
# More items share a call for as long as a call ends this soon.
_CHUNK_SECONDS = 0.05
_MAX_CHUNK = 64


def retry_delay(failures: int) -> float:
    """The seconds before another attempt, which grow so that the cause has time to pass."""
    return 0.25 * (failures - 1)


@dataclass(eq=False)
class _Item:
    """An unfinished item, with its failures so far."""

    number: int
    queue: Queue
    chunking: Chunking | None
    failures: list[Failure] = field(default_factory=list)
    lost_workers: list[Task] = field(default_factory=list)
    retry_at: float = 0
    is_withdrawn: bool = False

    @property
    def is_quarantined(self) -> bool:
        return len(self.lost_workers) >= QUARANTINE_AFTER


@dataclass(frozen=True)
class _Call:
    items: list[_Item]
    started: float


class Core:
    """The scheduler's state machine. An unfinished item is queued, running or awaiting a retry."""

    def __init__(self) -> None:
        self._items: dict[int, _Item] = {}
        self._queues = defaultdict[Queue, OrderedDict[_Item, None]](OrderedDict)
        self._running: dict[Slot, _Call] = {}
        self._awaiting_retry: dict[_Item, None] = {}
        self._unfinished = Counter[Queue]()
        self._slots: dict[str, list[Slot]] = {}
        self._idle = defaultdict[str, OrderedDict[Slot, None]](OrderedDict)
        self._living: frozenset[Task] = frozenset()
        self._checks: dict[int, Check] = {}
        self._served_at: dict[Queue, float] = {}
        self.joined: frozenset[Task] = frozenset()

    def unfinished(self) -> Counter[Queue]:
        return +self._unfinished

    def busy(self, *, is_joined: bool) -> dict[Task, float]:
        """The tasks that run calls of that kind, each with the start of its latest."""
        calls = self._running.items()  # These are in the order in which they started.
        return {at.task: it.started for at, it in calls if it.items[0].queue.is_joined == is_joined}

    def handle(self, event: Event, now: float) -> list[Action]:
        actions: list[Action] = []
        match event:
            case events.Submitted(number, queue, chunking):
                self._items[number] = item = _Item(number, queue, chunking)
                self._queues[queue][item] = None
                if not self._unfinished[queue]:
                    self._served_at[queue] = now
                self._unfinished[queue] += 1
            case events.Withdrawn(number) if number in self._items:
                self._forget(self._items[number])
            case events.WorkersChanged(slots, living):
                self._living, self._slots = frozenset(living), {}
                self._idle.clear()
                # Every worker's first slot comes before any worker's second.
                for slot in sorted(slots, key=lambda it: it.number):
                    self._slots.setdefault(slot.task.job, []).append(slot)
                    if slot not in self._running:
                        self._idle[slot.task.job][slot] = None
            case events.JoinedChanged(tasks):
                self.joined = frozenset(tasks)
            case events.Ended(slot, failure):
                actions += self._end(slot, failure, now)
            case events.Checked(number):
                del self._checks[number]
            case events.Tick():
                actions += self._give_up_starved(event, now)
        return actions + list(self._starts(now))

    def _forget(self, item: _Item) -> None:
        del self._items[item.number]
        item.is_withdrawn = True
        self._unfinished[item.queue] -= 1
        self._queues[item.queue].pop(item, None)
        self._awaiting_retry.pop(item, None)

    def _end(self, slot: Slot, failure: Failure | None, now: float) -> Iterator[Action]:
        call = self._running.pop(slot)
        first, count = call.items[0], len(call.items)
        if slot in self._slots.get(slot.task.job, ()):
            self._idle[slot.task.job][slot] = None
        wanted = [it for it in call.items if not it.is_withdrawn]
        if failure is None:
            if (chunking := first.chunking) and now - call.started < _CHUNK_SECONDS:
                chunking.size = min(_MAX_CHUNK, max(chunking.size, 2 * count))
            elif chunking:
                chunking.size = count // 2 or 1
            for item in wanted:
                self._forget(item)
        elif count > 1:  # Nobody knows which of them is to blame, so each runs again by itself.
            for item in reversed(wanted):
                item.chunking = None
                self._queues[item.queue][item] = None
                self._queues[item.queue].move_to_end(item, last=False)
        else:
            yield from self._retry_or_give_up(first, slot.task, failure, now)

    def _retry_or_give_up(
        self, item: _Item, task: Task, failure: Failure, now: float
    ) -> Iterator[Action]:
        deaths = len(set(item.lost_workers) - self._living) + 1
        item.failures.append(failure)
        reason = None
        if failure is Failure.OWN:
            reason = Reason.OWN_ERROR
        elif item.failures[-2:] == [Failure.TENSOR_MISSING] * 2:
            reason = Reason.VARIABLES_LOST
        elif len(item.failures) >= MAX_ATTEMPTS:
            reason = Reason.WORKER_LOST
        elif failure is Failure.UNREACHABLE:
            item.lost_workers.append(task)
            reason = Reason.WORKER_LOST if deaths >= MAX_DEATHS else None
        if failure is not Failure.OWN:
            must_rejoin = failure is Failure.FUNCTION_MISSING and task.job != PS
            self._checks[item.number] = Check(item.number, task, item.queue.is_joined, must_rejoin)
            yield self._checks[item.number]
        if item.is_withdrawn:
            return
        if reason:
            yield self._give_up(item, reason)
        else:
            item.retry_at = now + retry_delay(len(item.failures))
            self._awaiting_retry[item] = None

    def _give_up(self, item: _Item, reason: Reason) -> GiveUp:
        self._forget(item)
        return GiveUp(item.number, reason, len(item.failures))

    def _give_up_starved(self, tick: events.Tick, now: float) -> Iterator[Action]:
        at_work = {it.items[0].queue for it in self._running.values()}
        for queue in self.unfinished():
            slots = self._slots.get(queue.job, ())
            is_served = queue in at_work or any(self._serves(it.task, queue) for it in slots)
            # After a wait that has no limit, as for quota, the timeout starts afresh.
            if is_served or (timeout := tick.timeouts.get(queue, math.inf)) == math.inf:
                self._served_at[queue] = now
            elif now - self._served_at[queue] > timeout:
                for item in [it for it in self._items.values() if it.queue == queue]:
                    yield self._give_up(item, Reason.NO_WORKER)

    def _serves(self, task: Task, queue: Queue) -> bool:
        checks = self._checks.values()
        if any(it.task == task and it.is_joined == queue.is_joined for it in checks):
            return False
        return task in self.joined or not queue.is_joined

    def _starts(self, now: float) -> Iterator[Start]:
        for job in {queue.job for queue, count in self._unfinished.items() if count}:
            for slot in list(self._idle[job]) if self._has_waiting(job) else ():
                if items := self._choose(slot.task, now):
                    for item in items:
                        self._queues[item.queue].pop(item, None)
                        self._awaiting_retry.pop(item, None)
                    del self._idle[job][slot]
                    self._running[slot] = _Call(items, now)
                    yield Start(slot, [it.number for it in items])
                    if not self._has_waiting(job):
                        break

    def _has_waiting(self, job: str) -> bool:
        queues = (self._queues[Queue(job, it)] for it in (False, True))
        return any(queues) or any(it.queue.job == job for it in self._awaiting_retry)

    def _choose(self, task: Task, now: float) -> list[_Item]:
        beside = [it.items[0] for slot, it in self._running.items() if slot.task == task]
        if any(it.is_quarantined for it in beside):
            return []
        for item in self._awaiting_retry:
            if self._may_retry(item, task, now):
                return [] if beside and item.is_quarantined else [item]
        kinds = [Queue(task.job, it) for it in (False, True)]
        queues = [self._queues[it] for it in kinds if self._queues[it] and self._serves(task, it)]
        if not queues:
            return []
        queue = min(queues, key=lambda it: next(iter(it)).number)
        first = next(iter(queue))
        if first.chunking is None:
            return [first]
        # Enough is left for the other workers that all end at about the same time.
        most = min(first.chunking.size, 1 + len(queue) // (2 * len(self._slots[task.job])))
        return list(takewhile(lambda it: it.chunking is first.chunking, islice(queue, most)))

    def _may_retry(self, item: _Item, task: Task, now: float) -> bool:
        if item.queue.job != task.job or item.number in self._checks or now < item.retry_at:
            return False
        is_pinned = item.is_quarantined and now < item.retry_at + QUARANTINE_SECONDS
        is_elsewhere = is_pinned and item.lost_workers[-1].index != task.index
        return self._serves(task, item.queue) and not is_elsewhere
