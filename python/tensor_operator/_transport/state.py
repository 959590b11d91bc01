"""Keeps the client's variables on the workers while steps run.

To the program they stay ordinary variables. Each is brought up to date when something is about to
use it, and whatever the program changes goes up before the next step.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Protocol, TypeVar

import tensorflow as tf

from .._errors import ClusterError
from .._graph.captures import Capture
from .._graph.private import creation_order
from .._graph.program import Program
from .._graph.slices import slicings_for
from .history import Entry, History
from .hooks import Hooks, touch
from .master import Contents
from .pipeline import Pipeline
from .placement import Placement
from .resources import Resource, Slices, resource_for
from .spool import Spool
from .workers import Workers

T = TypeVar("T")
# Nothing is sent ahead until so many steps have passed with no use of the state between them.
_UNDISTURBED_STEPS = 2
# A fetch prefetches later variables up to these bytes, or up to as many as it has fetched so far.
_FETCH_BYTES = 64 * 2**10
_SCALAR_BYTES = 8  # Every fetch also takes the variables of this size: counters and metrics.
_PAUSE_SECONDS = 1
_CLOSE_SECONDS = 2


class Step(Entry, Protocol):
    """One step with its inputs. Equal steps do the same."""

    @property
    def programs(self) -> tuple[Program, ...]: ...

    def kept(self, spool: Spool) -> Entry:
        """The same step, with whatever is large in the spool."""


Guess = Callable[[int], Step | None]


class RemoteState:
    """Runs steps on the workers' copy of the state. One thread takes steps, and any may read.

    Args:
        longest_spacing: The most seconds between two snapshots, however long they take.
    """

    is_playing_back = False  # See RecordedState.

    def __init__(
        self,
        workers: Workers,
        shards: int,
        clock: Callable[[], float] = time.monotonic,
        longest_spacing: float = math.inf,
    ) -> None:
        self._workers, self._shards = workers, shards
        self._lock = threading.RLock()
        self._history, self._hooks = History(clock, longest_spacing), Hooks(self._on_use)
        self._pipeline = Pipeline(workers, self._history, self._resource, self._fall_back, clock)
        self._resources: dict[int, Resource] = {}
        self._writes: dict[tuple[Program, ...], frozenset[Resource]] = {}
        # The resources whose value at the client is out of date, and those that the program used.
        self._stale: set[Resource] = set()
        self._used: set[Resource] = set()
        self._undisturbed_steps, self._is_between_epochs, self._fetched_bytes = 0, True, 0
        self._closed = threading.Event()
        threading.Thread(target=self._release_in_pauses, name="drains", daemon=True).start()

    def tracing(self) -> AbstractContextManager[None]:
        return self._hooks.own_trace()

    def register(self, program: Program) -> None:
        """Adds a program's captures to the state. Raises ValueError if one cannot be copied."""
        with self._lock:
            held = [it for it in program.captures if id(it.handle) in self._resources]
            known = {it: self._resource(it).slicing for it in held}
            for capture, slicing in slicings_for(program, self._shards, known).items():
                if id(handle := capture.handle) not in self._resources:
                    touch(handle)  # Another call on the cluster may have it.
                    self._resources[id(handle)] = resource = resource_for(capture, slicing)
                    self._history.introduce(resource)
                    if not resource.is_fixed:
                        self._hooks.add(handle)
            self._hooks.unhooked()

    def may_change(self, handle: tf.Tensor) -> bool:
        """Whether this is a variable or a table that the workers have, and that is not fixed."""
        return id(handle) in self._resources and not self._resources[id(handle)].is_fixed

    def has_unhooked(self) -> bool:
        """Whether the program could use some variable or table without our noticing."""
        return bool(self._hooks.unhooked())

    def sync_unhooked(self) -> None:
        """Fetches the resources that have no hook, as the program may be about to use them."""
        for handle in self._hooks.unhooked():
            self._on_use(handle)

    def end_epoch(self) -> None:
        self._is_between_epochs = True
        self.sync_unhooked()
        self._used |= set(self._resources.values()) - self._stale

    def run(self, step: Step, guess: Guess = lambda _: None) -> Contents:
        """Takes a step, and returns its results. If it raises an error, it was not taken.

        Args:
            guess: Gives the steps that will follow if nothing interferes, counted from 0.
        """
        history, pipeline = self._history, self._pipeline
        self._workers.raise_if_disconnected()
        with self._lock:
            self.notice_changes()
            pipeline.prepare_for(step)
            writes = self._writes_of(step.programs)
            history.add_step(step, writes)
            self._stale |= writes
            self._is_between_epochs, self._fetched_bytes = False, 0
            self._undisturbed_steps += 1
        try:
            with self._lock:
                pipeline.attempt(lambda _: None, waits=False)
            self._run_ahead(guess)
            with self._lock:
                # Another thread may have fetched the state, and so made the entry needless.
                if history.safe.position < history.position:
                    history.replace_last(step.kept(history.spool))
                if pipeline.results is None:
                    pipeline.attempt(lambda _: None)
        except BaseException:
            with self._lock:
                if pipeline.results is None and history.safe.position < history.position:
                    pipeline.leave(gracefully=False)
                    history.drop_last()
            raise
        assert pipeline.results is not None
        return pipeline.results

    def notice_changes(self) -> None:
        """Has whatever the program has changed go up before the next step."""
        with self._lock:
            self._hooks.unhooked()
            used, self._used = self._used, set()
            if changed := [it for it in used - self._stale if it.has_changed()]:
                self._note_use()
                self._history.add_assignment(sorted(changed, key=lambda it: it.name))

    def request_workers(self, workers: int) -> int:
        """Lets it use this many workers, and returns the most that were requested so far."""
        self._pipeline.most_workers = max(self._pipeline.most_workers, workers)
        return self._pipeline.most_workers

    def read_only(self, action: Callable[[Placement], T]) -> T:
        """Calls `action` with workers that have the state, and again if those are lost."""
        self._workers.raise_if_disconnected()
        with self._lock:
            self.notice_changes()
            self._pipeline.follow_workers()
            return self._pipeline.attempt(action)

    def close(self) -> None:
        """Fetches the state, and frees the workers."""
        self._closed.set()
        with self._lock:
            try:
                self._fetch(self._stale)
            except BaseException:
                self._fall_back()
                raise
            finally:
                self._hooks.close()
                closed = self._pipeline.leave(gracefully=True)
                self._history.close()
                self._resources, self._writes, self._used = {}, {}, set()
                self._workers.release()
            if closed:
                closed.is_done_within(_CLOSE_SECONDS)

    def _release_in_pauses(self) -> None:
        """Lets a draining worker go even while the program is busy, as in a long callback."""
        while not self._closed.wait(_PAUSE_SECONDS):
            if not self._workers.holds_up_a_drain():
                continue
            # The next step meets any error too.
            with self._lock, suppress(ClusterError, tf.errors.OpError):
                if not self._closed.is_set() and self._workers.holds_up_a_drain():
                    self._pipeline.follow_workers()
                    if self._workers.ready():
                        self._pipeline.attempt(lambda _: None)
                    else:
                        self._workers.release()

    def _resource(self, capture: Capture) -> Resource:
        return self._resources[id(capture.handle)]

    def _writes_of(self, programs: tuple[Program, ...]) -> frozenset[Resource]:
        if programs not in self._writes:
            written = (it for program in programs for it in program.captures if it.is_written)
            self._writes[programs] = frozenset(map(self._resource, written))
        return self._writes[programs]

    def _on_use(self, handle: tf.Tensor) -> None:
        if (resource := self._resources.get(id(handle))) is None:
            return  # The call has ended meanwhile.
        if resource in self._stale:
            with self._lock, tf.init_scope():
                if resource in self._stale:
                    self._fetch(self._along_with(resource))
        self._used.add(resource)

    def _along_with(self, resource: Resource) -> list[Resource]:
        """A resource and those to prefetch with it, as programs go through variables in order."""
        later = [
            it for it in self._stale if creation_order(it.handle) > creation_order(resource.handle)
        ]
        chosen, room = [resource], max(_FETCH_BYTES, self._fetched_bytes)
        for it in sorted(later, key=lambda it: creation_order(it.handle)):
            if (room := room - it.size) < 0:
                break
            chosen.append(it)
        return [*{*chosen, *(it for it in self._stale if it.size <= _SCALAR_BYTES)}]

    def _fetch(self, resources: Iterable[Resource]) -> None:
        if not (wanted := sorted(resources, key=lambda it: creation_order(it.handle))):
            return
        if (values := self._history.at_client(wanted)) is None:
            self._note_use()
            values = self._pipeline.attempt(lambda it: self._history.fetch(it, wanted))
        self._take(values)

    def _take(self, values: Mapping[Resource, Slices]) -> None:
        unhooked = set(map(id, self._hooks.unhooked()))
        for resource, slices in values.items():
            resource.set(slices, is_hooked=id(resource.handle) not in unhooked)
            self._stale.discard(resource)
            self._fetched_bytes += resource.size

    def _fall_back(self) -> None:
        """Sets the client's variables to the safe snapshot, as no worker is left to go on."""
        self._pipeline.leave(gracefully=False)
        self._history.fall_back()
        written = {it for each in self._writes.values() for it in each}
        for resource, value in self._history.safe.values.items():
            if resource in written and value.at_client:
                resource.set(value.at_client)
        self._stale = set()

    def _note_use(self) -> None:
        """Undoes the guesses, and holds off new ones, as the program may use the state again."""
        self._undisturbed_steps *= self._is_between_epochs
        self._pipeline.undo_guesses()

    def _run_ahead(self, guess: Guess) -> None:
        """Sends guesses. It draws them without the lock, which the data's source may need."""
        while self._undisturbed_steps > _UNDISTURBED_STEPS:
            with self._lock:
                index, has_room = self._pipeline.guesses, self._pipeline.has_room_ahead()
            if not has_room or (step := guess(index)) is None:
                return
            with self._lock:
                if self._pipeline.guesses == index:
                    self._pipeline.guess(step)
