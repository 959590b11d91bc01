"""What the scheduler's core is told, and what it answers."""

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
    """Items wait by their job, and by whether they need this client to have joined its tasks."""

    job: str
    is_joined: bool


@dataclass(eq=False)
class Chunking:
    """What items that may share a call have in common. The core adjusts how many do."""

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
    timeouts: Mapping[Queue, float]  # A queue may go without a worker for so many seconds.


Event = Submitted | Withdrawn | WorkersChanged | JoinedChanged | Ended | Checked | Tick


@dataclass(frozen=True)
class Start:
    slot: Slot
    items: Sequence[int]


@dataclass(frozen=True)
class Check:
    """Find out whether the task on which this item failed is still of use."""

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
