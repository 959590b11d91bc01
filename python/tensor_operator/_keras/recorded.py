"""RemoteState for a script in a run, which goes on from where a lost pod had got to.

A new pod runs the script from its top, and Keras' loop from its first batch. But each step that
the journal has is answered from there, as is each look at a variable. So callbacks, shuffling and
every generator pass through the very states that they had, and none of them needs to be saved. At
the journal's end the variables get the snapshot, and the workers take over.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import cast

import numpy as np
import tensorflow as tf

from .._graph.program import Program
from .._graph.random_keys import is_salt
from .._runs.journal import Journal, Journals, Raised, Read, Snapshot, Stepped, Value
from .._runs.retention import Retention
from .._transport.master import Contents
from .._transport.resources import Resource, Slices
from .._transport.state import Guess, RemoteState, Step
from .._transport.workers import Workers
from . import private
from .loading import UntracedError

# The volume gets the client's snapshot at most this often.
_COMMIT_SECONDS = 5
# A snapshot takes three spacings to be replaced by the next, and must be under a minute old.
_LONGEST_SPACING = 15
_SMALL_BYTES = 1024
_SPARE_BYTES = 2**30

log = logging.getLogger("tensor_operator")


class RecordedState(RemoteState):
    """A RemoteState that records and plays back. The call's `arguments` identify its journal."""

    def __init__(
        self,
        workers: Workers,
        shards: int,
        journals: Journals,
        arguments: Mapping[str, object],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(workers, shards, clock, _LONGEST_SPACING)
        self._journals, self._arguments, self._clock = journals, arguments, clock
        self._journal: Journal | None = None
        self._numbers: dict[Resource, int] = {}
        self._programs: dict[tuple[Program, ...], int] = {}
        self._steps = self._played = self._files = 0
        # By a variable's number: its present value if the journal has that, and the file it is in.
        self._known: dict[int, Value] = {}
        self._sources: dict[int, str] = {}
        self._retention = Retention(min(_SPARE_BYTES, journals.most_bytes // 4))
        self._reads: list[Read] = []  # These come after the step that is under way.
        self._commit_due, self._is_closing = 0.0, False
        # The values that a playback took from the snapshot, and those that `close` fetched.
        self._borrowed: dict[Resource, Slices] = {}
        self._last_values: dict[int, Value] | None = {}

    def register(self, program: Program) -> None:
        with self._lock:
            super().register(program)
            for resource in self._resources.values():
                self._numbers.setdefault(resource, len(self._numbers))

    def run(self, step: Step, guess: Guess = lambda _: None) -> Contents:
        with self._lock:
            if self._journal is None:
                self._journal = self._journals.open(self._identity(step.programs))
                self.is_playing_back = True
            journal = self._journal
            program = self._programs.setdefault(step.programs, len(self._programs))
            if self.is_playing_back and (played := self._play(journal, step, program)):
                return cast(Contents, played.results)
            if self.is_playing_back:
                self._end_playback(journal)
            self._forget(step)
        try:
            results = super().run(step, guess)
        except UntracedError as error:
            journal.append(Raised(UntracedError(error.spec)))
            raise
        with self._lock:
            self._steps += 1
            journal.append(Stepped(program, [np.array(it) for it in results]))
            self._append_reads(journal)
            is_due = self._clock() > self._commit_due and journal.is_idle
            if is_due and self._last_values is not None:
                self._commit_safe(journal)
        return results

    def close(self) -> None:
        self._is_closing = True
        try:
            super().close()
            if self._journal and not self.is_playing_back and self._last_values is not None:
                self._journal.commit(Snapshot(self._steps, self._last_values))
        finally:
            if self._journal:
                self._journal.close()

    def _identity(self, programs: Iterable[Program]) -> str:
        """A hash of the call, which names its journal. Off the main thread it covers all data."""
        is_exact = threading.current_thread() is not threading.main_thread()
        ops = [
            node.op.encode() + node.attr["value"].SerializeToString(deterministic=True)
            if node.op == "Const" and not is_salt(node.name)
            else node.op.encode()
            for program in programs
            for node in program.nodes
        ]
        digest = hashlib.sha256(b"\0".join(sorted(ops)))
        arrays = [it for it in tf.nest.flatten(self._arguments) if isinstance(it, np.ndarray)]
        for name, value in sorted(self._arguments.items()):
            if isinstance(value, bool | int | float | str):
                digest.update(f"{name}={value}".encode())
        for array in [*arrays, *(it for resource in self._numbers for it in resource.contents)]:
            digest.update(f"{array.dtype}{array.shape}".encode())
            is_setting = not array.ndim and array.dtype.kind == "f"  # The learning rate is one.
            if array.dtype != object and (is_exact or is_setting):
                digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()[:16]

    def _play(self, journal: Journal, step: Step, program: int) -> Stepped | None:
        """Takes the step from the journal, if it is there."""
        if self._steps >= journal.snapshot.steps:
            return None
        entry = journal.next
        if isinstance(entry, Raised):
            journal.take()
            raise entry.error
        if not isinstance(entry, Stepped) or entry.program != program:
            log.warning(
                "after %d steps the script does something else than before its pod was lost; it"
                " goes on from there, with the weights of step %d",
                self._steps,
                journal.snapshot.steps,
            )
            return None
        journal.take()
        self._steps += 1
        self._stale |= self._forget(step)
        while isinstance(read := journal.next, Read):
            journal.take()
            self._files += 1
            resources = list(self._numbers)
            for number, value, file in journal.values_in(read):
                self._known[number] = value
                if file and number < len(resources):
                    self._note_source(resources[number], file)
        return entry

    def _forget(self, step: Step) -> frozenset[Resource]:
        """Drops the journal's values of what the step writes, and returns those resources."""
        writes = self._writes_of(step.programs)
        if self._known or self._sources:
            for number in map(self._numbers.__getitem__, writes):
                self._known.pop(number, None)
                self._sources.pop(number, None)
        return writes

    def _end_playback(self, journal: Journal) -> None:
        """Ends the playback, so that the workers start from the client's variables."""
        stale = set(self._stale)
        self._restore(stale, journal.snapshot)
        # They still count as stale, so that the journal gets any of them that the program uses.
        self._stale, self._used, self._known = stale, set(), {}
        for resource in self._numbers:
            resource.has_changed()
            self._history.introduce(resource)
        journal.end_playback(self._steps)
        self.is_playing_back, self._played = False, self._steps
        if self._borrowed:
            self._record(journal, self._borrowed)
        self._journals.on_caught_up()

    def _restore(
        self, resources: Iterable[Resource], snapshot: Snapshot | None
    ) -> dict[Resource, Slices]:
        """Sets those that the journal has a value for, and returns the snapshot's among them."""
        values = {**(snapshot.values if snapshot else {}), **self._known}
        found = {it: values.get(self._numbers[it]) for it in resources}
        taken = {resource: cast(Slices, it.slice) for resource, it in found.items() if it}
        super()._take(taken)
        return {it: slices for it, slices in taken.items() if self._numbers[it] not in self._known}

    def _fetch(self, resources: Iterable[Resource]) -> None:
        if not (self.is_playing_back and self._journal):
            return super()._fetch(resources)
        snapshot = self._journal.snapshot
        is_at_the_end = self._steps == snapshot.steps or self._is_closing
        self._borrowed |= self._restore(resources, snapshot if is_at_the_end else None)

    def _fall_back(self) -> None:
        super()._fall_back()
        self._last_values = None  # The call fails, and has lost the steps since the last snapshot.

    def _take(self, values: Mapping[Resource, Slices]) -> None:
        super()._take(values)
        if self._last_values is None or not self._journal:
            return
        if not self._is_closing:
            return self._record(self._journal, values)
        for resource, slices in values.items():
            self._last_values[self._numbers[resource]] = Value(len(resource.parts), slices)

    def _record(self, journal: Journal, values: Mapping[Resource, Slices]) -> None:
        self._files += 1
        file, small, large = f"read-{self._files}", {}, {}
        for resource, slices in values.items():
            value = Value(len(resource.parts), slices)
            if resource.size <= _SMALL_BYTES:
                small[self._numbers[resource]] = list(map(value.slice, resource.parts))
            else:
                large[self._numbers[resource]] = value
                self._note_source(resource, file)
        if large:
            journal.store(file, large)
        self._reads.append(Read(small, file if large else None))
        if self._played + self._history.steps == self._steps:
            self._append_reads(journal)

    def _append_reads(self, journal: Journal) -> None:
        while self._reads:
            journal.append(self._reads.pop(0))

    def _note_source(self, resource: Resource, file: str) -> None:
        self._sources[self._numbers[resource]] = file
        self._retention.add(file, resource.size)

    def _on_use(self, handle: tf.Tensor) -> None:
        super()._on_use(handle)
        if self._sources and (resource := self._resources.get(id(handle))):
            with self._lock:
                if file := self._sources.get(self._numbers[resource]):
                    self._retention.note(file, private.saving_callback(), self._steps)

    def _commit_safe(self, journal: Journal) -> None:
        safe = self._history.safe
        if (steps := self._played + safe.steps) <= journal.committed or not safe.steps:
            return
        journal.drop(self._retention.take_spent(journal.committed, set(self._sources.values())))
        written = {it for each in self._writes.values() for it in each}
        values = {
            self._numbers[it]: Value(len(it.parts), cast(Slices, safe.values[it].at_client))
            for it in written
        }
        journal.commit(Snapshot(steps, values))
        self._commit_due = self._clock() + _COMMIT_SECONDS
