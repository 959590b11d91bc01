"""The events that the scheduler's core takes, and the actions that it returns."""

import enum
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from .._gateway.membership import Task


class Failure(enum.Enum):
    """Why an attempt failed. The last three happen only to a client that has joined."""

    OWN = enum.auto()  # It is the function's fault.
    UNREACHABLE = enum.auto()
    FORGOTTEN = enum.auto()  # A task answers, but no longer knows this client.
    FUNCTION_MISSING = enum.auto()  # It was traced while the task was out of reach.
    TENSOR_MISSING = enum.auto()


class Reason(enum.Enum):
    """Why an item is given up."""

    OWN_ERROR = enum.auto()
    VARIABLES_LOST = enum.auto()
    WORKER_LOST = enum.auto()
    NO_WORKER = enum.auto()


class Slot(NamedTuple):
    """A place for one call at a time. The task names the slot's GPU, if it has one."""

    task: Task
    number: int


class Queue(NamedTuple):
    """Names a queue of items: their job, and whether they need this client to have joined."""

    job: str
    is_joined: bool


@dataclass(eq=False)
class Chunking:
    """Shared by items that may run in one call. The core adjusts `size`, the most that do."""

    size: int = 1


@dataclass(frozen=True)
class Submitted:
    item: int
    queue: Queue
    chunking: Chunking | None = None


@dataclass(frozen=True)
class Withdrawn:
    """Nobody waits for this item any more."""

    item: int


@dataclass(frozen=True)
class WorkersChanged:
    slots: Sequence[Slot]  # These are on ready tasks that answer.
    living: Set[Task]


@dataclass(frozen=True)
class JoinedChanged:
    """Only these tasks may now take items that need the client to have joined."""

    tasks: Set[Task]


@dataclass(frozen=True)
class Ended:
    """A slot's call is over."""

    slot: Slot
    failure: Failure | None = None


@dataclass(frozen=True)
class Checked:
    """The `Check` for this item is done, and the core has been told of whatever it changed."""

    item: int


@dataclass(frozen=True)
class Tick:
    """Time has passed."""

    timeouts: Mapping[Queue, float]  # How many seconds each queue may go without a worker.


Event = Submitted | Withdrawn | WorkersChanged | JoinedChanged | Ended | Checked | Tick


@dataclass(frozen=True)
class Start:
    slot: Slot
    items: Sequence[int]


@dataclass(frozen=True)
class Check:
    """An order to find out whether the task on which this item failed is still usable."""

    item: int
    task: Task
    is_joined: bool
    must_rejoin: bool


@dataclass(frozen=True)
class GiveUp:
    item: int
    reason: Reason
    attempts: int


Action = Start | Check | GiveUp
