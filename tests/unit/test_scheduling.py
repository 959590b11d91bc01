"""The scheduler's core, driven by a seeded simulation of workers that come, go and fail."""

import random
from collections import Counter

import pytest
from tensor_operator._gateway.membership import Task
from tensor_operator._scheduling import core
from tensor_operator._scheduling.events import (
    Check,
    Checked,
    Chunking,
    Ended,
    Failure,
    GiveUp,
    JoinedChanged,
    Queue,
    Reason,
    Slot,
    Start,
    Submitted,
    Tick,
    Withdrawn,
    WorkersChanged,
)

PURE, JOINED = Queue("worker", False), Queue("worker", True)
PATIENCE = 100


def worker(index, life=0):
    return Task("worker", index, str(life), "", "")


class World:
    """Plays the driver and the cluster, and checks each action against what the core knows."""

    def __init__(self, seed):
        self.chance, self.core, self.now = random.Random(seed), core.Core(), 0.0
        self.slots_each, self.lives = self.chance.choice([1, 2]), 0
        self.tasks, self.joined, self.calls, self.checks = {}, set(), {}, []
        # An item is "fine", or "wrong" as a function can be, or "deadly" to its worker.
        self.kinds, self.queues, self.outcomes = {}, {}, {}
        self.attempts, self.cut_short = Counter(), Counter()
        self.chunking = {queue: Chunking() for queue in (PURE, JOINED)}

    def send(self, event):
        for action in self.core.handle(event, self.now):
            getattr(self, f"on_{type(action).__name__.lower()}")(action)
        unfinished = Counter(self.queues[it] for it in self.kinds if it not in self.outcomes)
        assert self.core.unfinished() == unfinished

    def on_start(self, start):
        task, items = start.slot.task, start.items
        assert start.slot not in self.calls and task in self.tasks.values()
        assert not self.outcomes.keys() & items
        assert all(it not in running for it in items for running in self.calls.values())
        (queue,) = {self.queues[it] for it in items}
        assert task in self.joined or not queue.is_joined
        assert not any(it.task == task and it.is_joined == queue.is_joined for it in self.checks)
        beside = [it for slot, each in self.calls.items() if slot.task == task for it in each]
        suspects = [it for it in [*items, *beside] if self.cut_short[it] >= core.QUARANTINE_AFTER]
        assert not suspects or len(items) + len(beside) == 1
        self.calls[start.slot] = items
        self.attempts.update(items if len(items) == 1 else [])

    def on_check(self, check):
        self.checks.append(check)

    def on_giveup(self, action):
        assert action.item not in self.outcomes
        self.outcomes[action.item] = action.reason

    def submit(self):
        for _ in range(self.chance.randint(1, 30)):
            item, queue = len(self.kinds), self.chance.choice([PURE, PURE, JOINED])
            self.kinds[item] = self.chance.choices(["fine", "wrong", "deadly"], [50, 2, 1])[0]
            self.queues[item] = queue
            self.send(Submitted(item, queue, self.chance.choice([self.chunking[queue], None])))

    def withdraw(self):
        if waiting := [it for it in self.kinds if it not in self.outcomes]:
            self.outcomes[item := self.chance.choice(waiting)] = "withdrawn"
            self.send(Withdrawn(item))

    def publish(self):
        slots = [Slot(it, n) for it in self.tasks.values() for n in range(self.slots_each)]
        self.send(WorkersChanged(slots, set(self.tasks.values())))

    def add(self, index=None):
        self.lives += 1
        index = self.chance.randrange(4) if index is None else index
        self.tasks[index] = worker(index, self.lives)
        self.publish()

    def remove(self):
        self.tasks.pop(self.chance.randrange(4), None)
        self.publish()

    def join(self):
        self.joined = set(self.tasks.values())
        self.send(JoinedChanged(self.joined))

    def end(self):
        if not self.calls:
            return
        slot = self.chance.choice(list(self.calls))
        kinds = {self.kinds[it] for it in self.calls[slot]}
        if "deadly" in kinds and slot.task in self.tasks.values():
            self.add(slot.task.index)
        items, is_lost = self.calls.pop(slot), slot.task not in self.tasks.values()
        failure = Failure.UNREACHABLE if is_lost else Failure.OWN if "wrong" in kinds else None
        self.cut_short.update(items if is_lost and len(items) == 1 else [])
        self.outcomes = dict.fromkeys(() if failure else items, "done") | self.outcomes
        self.send(Ended(slot, failure))

    def settle_check(self):
        if self.checks:
            self.send(Checked(self.checks.pop(self.chance.randrange(len(self.checks))).item))

    def tick(self, seconds=None):
        self.now += seconds or self.chance.choice([0.001, 0.001, 0.1])
        self.send(Tick(dict.fromkeys([PURE, JOINED], PATIENCE)))


@pytest.mark.parametrize("seed", range(200))
def test_whatever_happens_each_item_ends_once_and_as_it_deserves(seed):
    world = World(seed)
    moves = {world.submit: 2, world.withdraw: 1, world.add: 2, world.remove: 1, world.join: 3}
    moves |= {world.end: 30, world.settle_check: 5, world.tick: 5}
    for move in world.chance.choices(list(moves), moves.values(), k=300):
        move()
    world.add()
    for _ in range(2000):
        if len(world.outcomes) == len(world.kinds):
            break
        for move in (world.join, world.end, world.settle_check):
            move()
        world.tick(0.01 if world.calls else 1)
    assert world.outcomes.keys() == world.kinds.keys()
    deserved = {"fine": "done", "wrong": Reason.OWN_ERROR, "deadly": Reason.WORKER_LOST}
    for item, outcome in world.outcomes.items():
        was_unlucky = outcome is Reason.WORKER_LOST and world.cut_short[item] >= core.MAX_DEATHS
        assert outcome in (deserved[world.kinds[item]], "withdrawn") or was_unlucky
        assert world.attempts[item] <= min(core.MAX_DEATHS, 1 + world.cut_short[item])


@pytest.mark.parametrize(
    ("failures", "reason"),
    [
        ([Failure.OWN], Reason.OWN_ERROR),
        (
            [Failure.FORGOTTEN, Failure.TENSOR_MISSING, Failure.TENSOR_MISSING],
            Reason.VARIABLES_LOST,
        ),
        ([Failure.UNREACHABLE] * core.MAX_ATTEMPTS, Reason.WORKER_LOST),
        ([Failure.FUNCTION_MISSING] * core.MAX_ATTEMPTS, Reason.WORKER_LOST),
    ],
)
def test_when_an_item_is_given_up_on_a_worker_that_lives(failures, reason):
    rules, slot = core.Core(), Slot(worker(0), 0)
    rules.handle(WorkersChanged([slot], {slot.task}), 0)
    rules.handle(JoinedChanged({slot.task}), 0)
    actions = rules.handle(Submitted(7, JOINED), 0)
    for attempt, failure in enumerate(failures):
        assert actions == [Start(slot, [7])]
        actions = rules.handle(Ended(slot, failure), 10 * attempt)
        if failure is not Failure.OWN:
            assert actions.pop(0) == Check(7, slot.task, True, failure is Failure.FUNCTION_MISSING)
            actions += rules.handle(Checked(7), 10 * attempt + 5)
    assert actions == [GiveUp(7, reason, len(failures))]


def test_a_quarantined_item_waits_for_its_worker_but_not_for_good():
    rules, (first, second) = core.Core(), (Slot(worker(it), 0) for it in (0, 1))
    rules.handle(WorkersChanged([first], {first.task}), 0)
    rules.handle(Submitted(0, PURE), 0)
    rules.handle(Ended(first, Failure.UNREACHABLE), 0)
    assert rules.handle(Checked(0), 0) == [Start(first, [0])]
    rules.handle(WorkersChanged([second], {second.task}), 0)
    rules.handle(Ended(first, Failure.UNREACHABLE), 0)
    assert rules.handle(Checked(0), core.QUARANTINE_SECONDS) == []
    assert rules.handle(Tick({}), core.QUARANTINE_SECONDS + 1) == [Start(second, [0])]


def test_the_timeout_counts_from_the_end_of_a_wait_for_quota():
    rules = core.Core()
    rules.handle(Submitted(0, PURE), 0)
    assert rules.handle(Tick({PURE: float("inf")}), 1000) == []
    assert rules.handle(Tick({PURE: 60}), 1060) == []
    assert rules.handle(Tick({PURE: 60}), 1061) == [GiveUp(0, Reason.NO_WORKER, 0)]


def test_quick_items_come_to_share_calls_and_slow_ones_do_not():
    def sizes(seconds):
        rules, slot, chunking, found = core.Core(), Slot(worker(0), 0), Chunking(), []
        for item in range(1000):
            rules.handle(Submitted(item, PURE, chunking), 0)
        (start,) = rules.handle(WorkersChanged([slot], {slot.task}), 0)
        for call in range(1, 9):
            found.append(len(start.items))
            (start,) = rules.handle(Ended(slot), call * seconds)
        return found

    assert sizes(0.001) == [1, 2, 4, 8, 16, 32, 64, 64]
    assert sizes(1) == [1] * 8
