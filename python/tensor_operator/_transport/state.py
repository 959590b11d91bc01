"""Keeps the client's variables on the workers while steps run, so that no fault changes a bit.

Three things go on here. The client's variables are brought up to date when something uses them.
Steps that will probably come next are sent ahead, and undone if they do not. And whatever is lost,
a new placement gets a snapshot, and takes the steps since then again.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import NamedTuple, Protocol, TypeVar

import tensorflow as tf

from .._errors import ClusterError, WorkerLostError
from .._graph.captures import Capture
from .._graph.program import Program
from .._graph.slices import slicings_for
from .._scheduling.core import MAX_ATTEMPTS, retry_delay
from .._tensorflow import age_of
from .history import Entry, History, Received
from .holdings import Holding, holding_for
from .link import Call, SessionLostError
from .master import Contents
from .pace import Pace
from .placement import Placement
from .spool import Spool
from .watch import Watch, touch
from .workers import Workers

T = TypeVar("T")
# The workers take a snapshot after this long, or after so many times what the last one took.
_SNAPSHOT_SECONDS = 5
_SNAPSHOT_SPACING = 30
# Steps are sent ahead for about this long, and longer while a snapshot shares the link with them.
_AHEAD_SECONDS = 0.3
_AHEAD_SECONDS_IN_A_BACKUP = 1.5
_MOST_AHEAD = 128
_MOST_BYTES_AHEAD = 32 * 2**20
# Nothing is sent ahead until so many steps have passed with no use of the state between them, nor
# for so many times what it last took to undo that.
_CALM_STEPS = 2
_UNDO_SPACING = 10
# Along with a variable come those made after it, up to these bytes, or those fetched just before.
_FETCH_BYTES = 64 * 2**10
_SCALAR_BYTES = 8  # So do all counters and metrics.
_PAUSE_SECONDS = 1
_CLOSE_SECONDS = 2

log = logging.getLogger("tensor_operator")


class Step(Entry, Protocol):
    """One step with its inputs. Equal steps do the same."""

    @property
    def programs(self) -> tuple[Program, ...]: ...

    def kept(self, spool: Spool) -> Entry:
        """The same step, with whatever is large in the spool."""


Guess = Callable[[int], Step | None]


class _Sent(NamedTuple):
    entry: Entry
    call: Call[Contents]
    size: int


class RemoteState:
    """One thread takes the steps, and any thread may use the variables."""

    def __init__(
        self, workers: Workers, shards: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.most_workers = 1
        self._workers, self._shards, self._clock = workers, shards, clock
        self._lock = threading.RLock()
        self._history, self._watch = History(clock), Watch(self._on_use)
        self._holdings: dict[int, Holding] = {}
        self._writes_of = cache(self._writes)
        # Steps have written these since the client's were set, and the program has used those.
        self._stale: set[Holding] = set()
        self._used: set[Holding] = set()
        self._ever_written: set[Holding] = set()
        self._placement: Placement | None = None
        # The placement has finished so many entries, and these come next. Any that reach past the
        # journal's end are guesses.
        self._taken, self._sent = 0, deque[_Sent]()
        self._results: Contents | None = None  # These are the last step's, once it has finished.
        self._calm_steps, self._no_guess_until = 0, 0.0
        self._undone_at: float | None = None
        self._is_between_epochs, self._fetched_bytes = True, 0
        self._snapshot_at, self._snapshot_due, self._pace = 0.0, 0.0, Pace()
        self._ends = deque[float](maxlen=32)  # These are when the latest steps ended.
        self._failure: ClusterError | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._release_in_pauses, name="drains", daemon=True).start()

    def tracing(self) -> AbstractContextManager[None]:
        return self._watch.own_trace()

    def hold(self, program: Program) -> None:
        """Raises ValueError if the program uses what cannot go to a worker."""
        with self._lock:
            held = [it for it in program.captures if id(it.handle) in self._holdings]
            known = {it: self._holding(it).slicing for it in held}
            for capture, slicing in slicings_for(program, self._shards, known).items():
                if id(handle := capture.handle) not in self._holdings:
                    touch(handle)  # Another call on the cluster may have it.
                    self._holdings[id(handle)] = holding = holding_for(capture, slicing)
                    self._history.introduce(holding)
                    if not holding.is_fixed:
                        self._watch.add(handle)
            self._watch.unguarded()

    def may_change(self, handle: tf.Tensor) -> bool:
        """Whether this is a variable or a table that the workers have, and that is not fixed."""
        return id(handle) in self._holdings and not self._holdings[id(handle)].is_fixed

    def has_unguarded(self) -> bool:
        """Whether the program could use some variable or table without our noticing."""
        return bool(self._watch.unguarded())

    def expose(self) -> None:
        """Takes it that the program uses all those now."""
        for handle in self._watch.unguarded():
            self._on_use(handle)

    def end_epoch(self) -> None:
        self._is_between_epochs = True
        self.expose()
        self._used |= set(self._holdings.values()) - self._stale

    def run(self, step: Step, guess: Guess = lambda _: None) -> Contents:
        """Takes a step, and returns its results. If it raises an error, it was not taken.

        Args:
            guess: Gives the steps that will follow if nothing interferes, counted from 0.
        """
        with self._lock:
            self.notice_changes()
            if self._guesses() and self._sent[-self._guesses()].entry != step:
                self._undo_guesses()
            if not self._guesses():
                self._between_steps()
            writes, self._results = self._writes_of(step.programs), None
            self._history.add_step(step, writes)
            self._stale |= writes
            self._is_between_epochs, self._fetched_bytes = False, 0
            self._calm_steps += 1
        try:
            self.attempt(lambda _: None, waits=False)
            self._run_ahead(guess)
            with self._lock:
                if self._history.safe.position < self._history.position:
                    self._history.replace_last(step.kept(self._history.spool))
                self.attempt(lambda _: None)
        except BaseException:
            with self._lock:
                if self._results is None and self._history.position > self._history.safe.position:
                    self._leave(is_sound=False)
                    self._history.replace_last(None)
            raise
        self._ends.append(self._clock())
        self._workers.step_seconds = (self._ends[-1] - self._ends[0]) / max(1, len(self._ends) - 1)
        assert self._results is not None
        return self._results

    def notice_changes(self) -> None:
        """Has whatever the program has changed go up before the next step."""
        with self._lock:
            self._watch.unguarded()
            used, self._used = self._used, set()
            if changed := [it for it in used - self._stale if it.has_changed()]:
                self._disturb()
                self._history.add_assignment(sorted(changed, key=lambda it: it.name))

    def follow_workers(self) -> None:
        """Leaves the workers if one of them is to go, or if there are more to use."""
        with self._lock:
            if self._placement and not self._workers.are_best(self.most_workers):
                self._undo_guesses()
                if self._workers.ready():
                    self.attempt(self._history.save)
                else:  # The last worker's replacement may come only once it has gone.
                    self._fetch(self._stale)
                if not self._workers.are_best(self.most_workers):
                    self._leave(is_sound=True)

    def attempt(self, action: Callable[[Placement], T], *, waits: bool = True) -> T:
        """Calls `action` with workers that have taken every entry, and again if those are lost.

        Args:
            waits: If false, it is enough that every entry has been sent.
        """
        with self._lock:
            if self._failure:
                raise self._failure
            for failures in range(1, MAX_ATTEMPTS + 1):
                try:
                    return action(self._caught_up(waits))
                except BaseException as error:
                    self._leave(is_sound=False)
                    cause = self._as_loss(error)
                    if failures == MAX_ATTEMPTS:
                        raise WorkerLostError(
                            f"a step was cut short {failures} times: {cause}"
                        ) from error
                log.warning("%s; going on from the last snapshot", cause)
                time.sleep(retry_delay(failures))
        raise AssertionError("the last attempt raises")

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
                self._watch.close()
                closed = self._leave(is_sound=not self._sent)
                self._history.close()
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
                    self.follow_workers()
                    if self._workers.ready():
                        self.attempt(lambda _: None)
                    else:
                        self._workers.release()

    def _holding(self, capture: Capture) -> Holding:
        return self._holdings[id(capture.handle)]

    def _writes(self, programs: tuple[Program, ...]) -> frozenset[Holding]:
        writes = frozenset(
            self._holding(it) for on in programs for it in on.captures if it.is_written
        )
        self._ever_written |= writes
        return writes

    def _on_use(self, handle: tf.Tensor) -> None:
        holding = self._holdings[id(handle)]
        if holding in self._stale:
            with self._lock, tf.init_scope():
                if holding in self._stale:
                    self._fetch(self._along_with(holding))
        self._used.add(holding)

    def _along_with(self, holding: Holding) -> list[Holding]:
        """Programs go through variables in order, so this fetches them in few round trips."""
        later = [it for it in self._stale if age_of(it.handle) > age_of(holding.handle)]
        chosen, room = [holding], max(_FETCH_BYTES, self._fetched_bytes)
        for it in sorted(later, key=lambda it: age_of(it.handle)):
            if (room := room - it.size) < 0:
                break
            chosen.append(it)
        return [*{*chosen, *(it for it in self._stale if it.size <= _SCALAR_BYTES)}]

    def _fetch(self, holdings: Iterable[Holding]) -> None:
        if not (wanted := sorted(holdings, key=lambda it: age_of(it.handle))):
            return
        self._disturb()
        received = Received(Spool())
        self.attempt(lambda it: it.download(wanted, received.keep))
        self._history.note_fetched(values := received.values())
        unguarded = set(map(id, self._watch.unguarded()))
        for holding, slices in values.items():
            holding.set(slices, is_guarded=id(holding.handle) not in unguarded)
            self._stale.discard(holding)
            self._fetched_bytes += holding.size

    def _fall_back(self) -> None:
        """With no worker to take steps again, the client's variables become the safe snapshot."""
        self._leave(is_sound=False)
        self._history.fall_back()
        for holding, value in self._history.safe.values.items():
            if holding in self._ever_written and value.at_client:
                holding.set(value.at_client)
        self._stale = set()

    def _disturb(self) -> None:
        """The program has used the state, as it may well do again after the next step."""
        self._calm_steps *= self._is_between_epochs
        self._undo_guesses()

    def _guesses(self) -> int:
        return max(0, self._taken + len(self._sent) - self._history.position)

    def _undo_guesses(self) -> None:
        if self._guesses():
            self._undone_at = self._clock()
            self._leave(is_sound=False)

    def _run_ahead(self, guess: Guess) -> None:
        """It draws without the lock, as the data's source may be waiting to use a variable."""
        while (index := self._room_ahead()) is not None and (step := guess(index)):
            with self._lock:
                if self._placement is None or self._guesses() != index:
                    return
                try:
                    self._send(self._placement, step)
                except (SessionLostError, tf.errors.OpError, ValueError):
                    # If that step does come, it meets the same error, and that one counts.
                    self._no_guess_until = self._clock() + _SNAPSHOT_SECONDS
                    self._leave(is_sound=False)
                    return

    def _room_ahead(self) -> int | None:
        """The number of guesses so far, if it is worth sending another."""
        with self._lock:
            now, count = self._clock(), self._guesses()
            seconds = _AHEAD_SECONDS_IN_A_BACKUP if self._history.is_backing_up else _AHEAD_SECONDS
            is_calm = self._calm_steps > _CALM_STEPS and self._no_guess_until < now
            # A snapshot and a move both need the guesses to have run out.
            if not is_calm or now > self._snapshot_due or len(self._sent) <= count:
                return None
            if count >= max(2, min(_MOST_AHEAD, seconds / max(1e-3, self._workers.step_seconds))):
                return None
            if count and (self._is_link_full() or self._sent[-count - 1].call.is_done_within(0)):
                return None
            return count if self._workers.are_best(self.most_workers) else None

    def _is_link_full(self) -> bool:
        return sum(it.size for it in self._sent) > _MOST_BYTES_AHEAD

    def _between_steps(self) -> None:
        if self._placement and self._clock() > self._snapshot_due:
            self.attempt(self._snapshot)
        self.follow_workers()

    def _snapshot(self, placement: Placement) -> None:
        began, steps = self._clock(), self._history.position - self._history.recent.position
        self._history.save(placement)
        spacing = max(_SNAPSHOT_SECONDS, _SNAPSHOT_SPACING * (self._clock() - began))
        if steps and self._pace.calls_for_timing((began - self._snapshot_at) / steps):
            self._workers.bench_slow(self.most_workers)
        self._history.back_up(placement)
        self._snapshot_at = self._clock()
        self._snapshot_due = self._snapshot_at + spacing

    def _caught_up(self, waits: bool) -> Placement:
        history, placement = self._history, self._placement or self._place()
        if len(placement.mirrors) < len(self._holdings):
            values = history.safe.values.items()
            placement.upload(
                {it: v.at_client for it, v in values if it not in placement.mirrors and v.at_client}
            )
        while (position := self._taken + len(self._sent)) < history.position:
            while len(self._sent) >= _MOST_AHEAD or (self._sent and self._is_link_full()):
                self._collect(placement)
            self._send(placement, history[position])
        while waits and self._taken < history.position:
            self._collect(placement)
        if waits and self._undone_at is not None:
            undoing, self._undone_at = self._clock() - self._undone_at, None
            self._no_guess_until = self._clock() + _UNDO_SPACING * undoing
        return placement

    def _place(self) -> Placement:
        try:
            tasks = self._workers.choose(self.most_workers)
        except ClusterError as error:
            self._failure = error  # Steps are lost now, so none may follow.
            self._fall_back()
            raise
        self._placement = placement = Placement(self._workers, tasks, self._holding)
        placement.await_leases()
        self._taken = self._history.restore(placement)
        self._workers.release(but=tasks)
        self._ends.clear()
        self._pace, self._snapshot_at = Pace(), self._clock()
        self._snapshot_due = self._snapshot_at + _SNAPSHOT_SECONDS
        return placement

    def _send(self, placement: Placement, entry: Entry) -> None:
        before = placement.sent_bytes
        call = entry.start(placement)
        self._sent.append(_Sent(entry, call, placement.sent_bytes - before))

    def _collect(self, placement: Placement) -> None:
        results = placement.wait(self._sent[0].call)
        self._sent.popleft()
        self._taken += 1
        if self._taken == self._history.position:
            self._results = results

    def _as_loss(self, error: BaseException) -> str:
        """Says what was lost, or raises the error if another attempt would meet it too."""
        if not isinstance(error, SessionLostError | tf.errors.OpError):
            raise error
        if silent := self._workers.check():
            return f"lost {', '.join(map(str, silent))}"
        if isinstance(error, SessionLostError):
            return str(error).partition("\n")[0]
        raise self._workers.explained(error)

    def _leave(self, *, is_sound: bool) -> Call[None] | None:
        placement, self._placement = self._placement, None
        self._taken, self._sent = 0, deque()
        if placement and not self._history.keeps(placement.vault):
            placement.vault.close()
        return placement.close(is_sound=is_sound) if placement else None
