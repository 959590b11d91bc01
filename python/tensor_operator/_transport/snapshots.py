"""Snapshots of a training's state, and where their copies are. These are plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._gateway.membership import Task
from .channel import Lease
from .resources import Part, Resource, Slices


@dataclass(frozen=True, eq=False)
class SnapshotStore:
    """A container of variables on each worker, which holds snapshots and outlasts sessions."""

    container: str
    owners: Sequence[Task]  # The task of each of the session's devices.
    leases: Mapping[Task, Lease]

    def holders(self, part: Part) -> list[Task]:
        """A slice's owner, and then the next worker, which has a copy."""
        owner = self.owners[part.resource.slicing.places(len(self.owners))[part.at]]
        tasks = list(self.leases)
        return list(dict.fromkeys([owner, tasks[(tasks.index(owner) + 1) % len(tasks)]]))

    def close(self) -> None:
        for lease in self.leases.values():
            lease.close()


@dataclass(frozen=True)
class Buffer:
    """A place in a store for one value of every resource. Snapshots take turns in a few of them.

    Its variables keep their names from one snapshot to the next, so that no graph grows.
    """

    store: SnapshotStore
    number: int


@dataclass(eq=False)
class Value:
    """A resource's value at some moment, which the client or a store has, or both."""

    at_client: Slices | None = None
    buffer: Buffer | None = None


@dataclass(frozen=True)
class Snapshot:
    """The state after so many of the journal's entries."""

    position: int
    values: dict[Resource, Value]
    steps: int = 0  # So many of those entries are steps.


def sources_for(snapshot: Snapshot, usable: Sequence[Task]) -> dict[Part, Task | None] | None:
    """A worker that still has each slice, or None for the client. Returns None if one is lost."""
    sources: dict[Part, Task | None] = {}
    for resource, value in snapshot.values.items():
        for part in (Part(resource, at) for at in resource.parts):
            sources[part] = None
            if value.buffer:
                store = value.buffer.store
                holders = [it for it in store.holders(part) if store.leases[it].is_alive]
                sources[part] = next((it for it in holders if it in usable), None)
            if sources[part] is None and value.at_client is None:
                return None
    return sources
