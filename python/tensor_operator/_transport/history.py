"""Keeps what restores a training's state: two snapshots, and a journal of the later changes.

The recent snapshot lies on the workers, in two copies. The safe one is older, and lies with the
client, for when every worker is lost. Steps are repeatable, so either leads to the same state.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Protocol, cast

import tensorflow as tf

from .channel import Call, SessionLostError
from .master import Contents, Request, Session
from .placement import Placement, split_response
from .resources import Part, Resource, Slices
from .snapshots import Buffer, Snapshot, SnapshotStore, Value, sources_for
from .spool import Spool
from .workers import Workers

# The client fetches a snapshot after this long, or after so many times what that would take.
_BACKUP_SECONDS = 10
_BACKUP_SPACING = 12
# It does so sooner if the journal's batches fill more of its disk than this, and than the spacing.
_JOURNAL_BYTES = 2**30


class Entry(Protocol):
    """A change of the state, which does the same whenever it starts from the same state."""

    def start(self, placement: Placement) -> Call[Contents]: ...


@dataclass(frozen=True)
class Assignment:
    """A journal's entry for variables that the program itself has changed."""

    values: Mapping[Resource, Slices]

    def start(self, placement: Placement) -> Call[Contents]:
        return placement.upload(self.values)


class _Received:
    """Collects slices as they arrive, without keeping them in memory."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._parts = defaultdict[Resource, dict[int, Callable[[], Contents]]](dict)

    def keep(self, part: Part, contents: Contents) -> None:
        self._parts[part.resource][part.at] = self._spool.put(contents)

    def values(self) -> dict[Resource, Slices]:
        def slices(parts: Mapping[int, Callable[[], Contents]]) -> Slices:
            return lambda at: parts[at]()

        return {resource: slices(parts) for resource, parts in self._parts.items()}


class _Backup(threading.Thread):
    """A thread that fetches a snapshot from its store, message by message, while steps go on."""

    def __init__(
        self, snapshot: Snapshot, session: Session, requests: Sequence[tuple[list[Part], Request]]
    ) -> None:
        super().__init__(name="snapshot", daemon=True)
        self.snapshot, self._session, self._requests = snapshot, session, requests
        self.received, self.is_wanted = _Received(Spool()), True
        self.seconds: float | None = None  # How long it took, once it has finished.

    def run(self) -> None:
        began = time.monotonic()
        with suppress(SessionLostError, tf.errors.OpError):  # The steps meet the same fault.
            for group, request in self._requests:
                if not self.is_wanted:
                    return
                split_response(group, self._session.run(request).result(), self.received.keep)
            self.seconds = time.monotonic() - began


class History:
    """One training's snapshots and journal. A position is a count of the journal's entries."""

    def __init__(self, clock: Callable[[], float], longest_spacing: float = math.inf) -> None:
        self._clock, self.longest_spacing, self.steps = clock, longest_spacing, 0
        self.spool = Spool()  # This holds the batches and values of the journal's entries.
        self.safe, self.recent = Snapshot(0, {}), Snapshot(0, {})
        self._journal: list[Entry] = []
        self._first = 0
        # Each resource's value as of the journal's end. It is out of date if in `_written`.
        self._values: dict[Resource, Value] = {}
        self._written: set[Resource] = set()
        self._first_written: Set[Resource] = set()  # The last step added these to `_written`.
        self._store: SnapshotStore | None = None
        self._buffered: dict[Buffer, dict[Resource, Value]] = {}
        self._backup: _Backup | None = None
        self._safe_since = clock()

    @property
    def position(self) -> int:
        return self._first + len(self._journal)

    @property
    def is_backing_up(self) -> bool:
        return bool(self._backup and self._backup.is_alive())

    def __getitem__(self, position: int) -> Entry:
        return self._journal[position - self._first]

    def introduce(self, resource: Resource) -> None:
        """Adds a resource that no step has used yet, and so belongs in every snapshot."""
        self._values[resource] = value = Value(resource.slices())
        for snapshot in self._snapshots():
            snapshot.values[resource] = value

    def add_step(self, step: Entry, writes: Set[Resource]) -> None:
        self._first_written = writes - self._written
        self._written |= self._first_written
        self._journal.append(step)
        self.steps += 1

    def replace_last(self, step: Entry) -> None:
        self._journal[-1] = step

    def drop_last(self) -> None:
        """Forgets the step that was added last, and has not finished."""
        self._journal.pop()
        self.steps -= 1
        self._written -= self._first_written

    def add_assignment(self, resources: Sequence[Resource]) -> None:
        received = _Received(self.spool)
        for resource in resources:
            for at in resource.parts:
                received.keep(Part(resource, at), resource.slices()(at))
        self._journal.append(Assignment(values := received.values()))
        self._values |= {it: Value(slices) for it, slices in values.items()}
        self._written -= values.keys()

    def at_client(self, resources: Sequence[Resource]) -> dict[Resource, Slices] | None:
        """The resources' values as of the journal's end, if the client has them all already."""
        found = {it: self._values[it].at_client for it in resources if it not in self._written}
        values = {resource: it for resource, it in found.items() if it}
        return values if len(values) == len(resources) else None

    def fetch(self, placement: Placement, resources: Iterable[Resource]) -> dict[Resource, Slices]:
        """Fetches values as of the journal's end. Once the client has all, they are a snapshot."""
        now, received = self._now(), _Received(Spool())
        wanted = {it: now.values[it] for it in resources}
        if missing := [it for it, value in wanted.items() if not value.at_client]:
            placement.download(missing, received.keep)
        for resource, slices in received.values().items():
            wanted[resource].at_client = slices
        if all(it.at_client for it in now.values.values()):
            self._make_safe(now)
        return {resource: cast(Slices, it.at_client) for resource, it in wanted.items()}

    def fetch_all(self, placement: Placement) -> None:
        """Makes the state as of the journal's end the safe snapshot."""
        self.fetch(placement, list(self._values))

    def restore(self, placement: Placement) -> int:
        """Gives a new placement the latest snapshot that can be had, and returns its position."""
        registry = placement.workers.registry
        self._take_backup(placement.workers)
        self._abandon_backup()
        holders = [
            it for it in (self._store.leases if self._store else ()) if registry.is_responsive(it)
        ]
        for snapshot in (self.recent, self.safe):
            if (sources := sources_for(snapshot, holders)) is not None:
                placement.restore(snapshot, sources)
                self._store_snapshot(placement, snapshot)
                return snapshot.position
        raise AssertionError("the client has all of the safe snapshot")

    def save(self, placement: Placement) -> None:
        """Takes a snapshot on workers that have taken every entry, and no more."""
        self._take_backup(placement.workers)  # That frees its buffer.
        self._store_snapshot(placement, self._now())

    def back_up(self, placement: Placement) -> None:
        """Starts to fetch the recent snapshot when that is due."""
        if self._backup or self.recent.position <= self.safe.position:
            return
        wanted = {
            it: value.buffer for it, value in self.recent.values.items() if not value.at_client
        }
        size = sum(it.size for it in wanted)
        spacing = max(_BACKUP_SECONDS, _BACKUP_SPACING * size / placement.workers.rate)
        is_full = self.spool.size > max(_JOURNAL_BYTES, _BACKUP_SPACING * size)
        if is_full or self._clock() > self._safe_since + min(spacing, self.longest_spacing):
            transfers, self.spool = placement.transfers, Spool()
            self._backup = _Backup(self.recent, transfers.session, transfers.downloads(wanted))
            self._backup.start()

    def fall_back(self) -> None:
        """Forgets all that came after the safe snapshot."""
        self._leave_store()
        self._journal, self._first, self.recent = [], self.safe.position, self.safe
        self._values, self._written, self.steps = dict(self.safe.values), set(), self.safe.steps

    def keeps(self, store: SnapshotStore) -> bool:
        return store is self._store

    def close(self) -> None:
        """Frees the workers' store, and the client's own files."""
        self.safe = Snapshot(self.position, {})
        self.fall_back()
        self.spool, self._buffered = Spool(), {}

    def _leave_store(self) -> None:
        self._abandon_backup()
        if self._store:
            self._store.close()

    def _take_backup(self, workers: Workers) -> None:
        backup = self._backup
        if backup and not backup.is_alive():
            self._backup, values = None, backup.received.values()
            if backup.seconds is not None:
                for resource, slices in values.items():
                    backup.snapshot.values[resource].at_client = slices
                workers.note_transfer(sum(it.size for it in values), backup.seconds)
                self._make_safe(backup.snapshot)

    def _abandon_backup(self) -> None:
        if self._backup:
            self._backup.is_wanted, self._backup = False, None

    def _snapshots(self) -> Iterable[Snapshot]:
        return [self.safe, self.recent, *([self._backup.snapshot] if self._backup else [])]

    def _now(self) -> Snapshot:
        self._values |= {it: Value() for it in self._written}
        self._written = set()
        return Snapshot(self.position, dict(self._values), self.steps)

    def _make_safe(self, snapshot: Snapshot) -> None:
        if snapshot.position > self.safe.position:
            for resource, value in self.safe.values.items():
                if value is not snapshot.values[resource]:
                    value.at_client = None  # The recent snapshot would keep it in memory.
            self.safe, self._safe_since = snapshot, self._clock()
            if snapshot.position == self.position:
                self.spool = Spool()
            self._trim()

    def _trim(self) -> None:
        first = min(self.safe.position, self.recent.position)
        self._journal, self._first = self._journal[first - self._first :], first

    def _store_snapshot(self, placement: Placement, snapshot: Snapshot) -> None:
        """Makes what the placement has the recent snapshot, and drops what none needs any more."""
        store = placement.store
        stored = self._buffered if store is self._store else {}
        new = {
            resource: it
            for resource, it in snapshot.values.items()
            if not it.buffer or it.buffer.store is not store
        }
        buffers = (Buffer(store, it) for it in count())
        buffer = next(it for it in buffers if new.keys().isdisjoint(stored.get(it, ())))
        if new:
            placement.wait(placement.enqueue(placement.transfers.save(list(new), buffer)))
        for value in new.values():
            value.buffer = buffer
        stored.setdefault(buffer, {}).update(new)
        old, self._store, self._buffered, self.recent = self._store, store, stored, snapshot
        if old and old is not store:
            old.close()
        self._trim()
        for buffer, values in stored.items():
            spent = [it for it in values if snapshot.values[it] is not values[it]]
            # The client is fetching these from their owners, so only the second copies can go.
            awaited = self._backup.snapshot.values if self._backup else {}
            kept = [it for it in spent if awaited.get(it) is values[it]]
            for resource in [it for it in spent if awaited.get(it) is not values[it]]:
                values.pop(resource).buffer = None
            if len(spent) > len(kept) or (kept and len(store.leases) > 1):
                placement.enqueue(placement.transfers.drop(spent, buffer, but_owners_of=kept))
