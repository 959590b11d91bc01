"""The gateway's /v1/membership, and what a client concludes from it. No I/O."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from .messages import MembershipDocument

PS = "ps"
READY = "Ready"
STARTING = "Starting"
DRAINING = "Draining"
# A pod that exists may be waiting for a new node or for its image.
_FACTOR_WITH_STARTING_PODS = 10


@dataclass(frozen=True, order=True)
class Task:
    """One incarnation of one task: after a restart it is another Task."""

    job: str
    index: int
    incarnation: str
    endpoint: str  # IP and port
    address: str  # DNS name and port
    gpu: int | None = field(default=None, compare=False)  # A slot's copy names the slot's GPU.

    def __str__(self) -> str:
        return f"{self.job}-{self.index}"

    @property
    def placement(self) -> str:
        """Where a function runs. Ops that have no kernel for a GPU still go to the task's CPU."""
        return self.name if self.gpu is None else f"{self.name}/device:GPU:{self.gpu}"

    @property
    def device(self) -> str:
        return f"{self.name}/device:CPU:0"

    @property
    def name(self) -> str:
        return f"/job:{self.job}/replica:0/task:{self.index}"


@dataclass(frozen=True)
class Membership:
    """The cluster's Native jobs and their tasks. A Custom task need not be a TensorFlow server."""

    replicas: Mapping[str, int]
    states: Mapping[Task, str]
    causes: Mapping[str, str] = field(default_factory=dict)  # By job, why a task is not ready.
    queued: Mapping[str, str] = field(default_factory=dict)  # By job, where a task waits its turn.
    # By job, these are the paths at which every task has a volume that outlives it.
    volumes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    is_suspended: bool = False

    @staticmethod
    def parse(document: MembershipDocument) -> "Membership":
        jobs = {name: job for name, job in document["jobs"].items() if job["runtime"] == "Native"}
        states: dict[Task, str] = {}
        for name, job in jobs.items():
            for row in job["tasks"]:
                task = Task(name, row["index"], row["incarnation"], row["endpoint"], row["address"])
                states[task] = row["state"]
        notes = [(name, note) for name, job in jobs.items() for note in job.get("notes", [])]
        causes = {name: note["cause"] for name, note in reversed(notes) if note["cause"]}
        queued = {name: note["cause"] for name, note in notes if note["state"] == "Queued"}
        replicas = {name: job["replicas"] for name, job in jobs.items()}
        volumes = {name: job.get("volumes", ()) for name, job in jobs.items()}
        is_suspended = document.get("suspended", False)
        return Membership(replicas, states, causes | queued, queued, volumes, is_suspended)

    def tasks(self, state: str) -> set[Task]:
        return {task for task, its_state in self.states.items() if its_state == state}

    def wanted(self, joined: Set[Task], busy: Set[Task]) -> set[Task]:
        """The tasks that TensorFlow should know, given those it knows and those at work.

        Dropping a task discards its variables and results, so one that is merely not ready stays,
        and a draining one stays while it may be needed.
        """
        kept = {
            task
            for task in joined & self.states.keys()
            if self.states[task] != DRAINING or task in busy or (task.job == PS and busy)
        }
        return self.tasks(READY) | kept

    def has_every_ps(self, joined: Set[Task]) -> bool:
        """Whether work can start: each `ps` has joined, and none is about to go."""
        servers = [task for task in joined if task.job == PS]
        staying = {task.index for task in servers if self.states.get(task) in (READY, STARTING)}
        return len(staying) == len(servers) and staying >= set(range(self.replicas.get(PS, 0)))

    def timeout_factor(self, job: str, *, tls: bool) -> float:
        """How many times the connection's timeout to wait for a task of this job."""
        if job in self.queued:
            return math.inf  # Waiting for quota is not failing.
        # During a change of CA, a ready task is out of reach until its kubelet catches up.
        coming = self.tasks(STARTING) | (self.tasks(READY) if tls else set())
        return _FACTOR_WITH_STARTING_PODS if any(it.job == job for it in coming) else 1

    def describe(self, job: str) -> str:
        states = [state for task, state in self.states.items() if task.job == job]
        return (
            f"job {job!r} wants {self.replicas.get(job, 0)} tasks, and has"
            f" {states.count(READY)} ready and {states.count(STARTING)} starting"
            + (f" ({self.causes[job]})" if job in self.causes else "")
        )
