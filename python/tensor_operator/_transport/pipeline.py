"""Sends the journal's entries to the workers, and ahead of them guesses at the next steps.

After any fault, change of workers or wrong guess, the placement is closed.
A new one then gets a snapshot, and takes the entries since then again.
"""

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import tensorflow as tf

from .._errors import ClusterError, WorkerLostError
from .._graph.captures import Capture
from .._scheduling.core import MAX_ATTEMPTS, retry_delay
from .channel import Call, SessionLostError
from .history import Entry, History
from .master import Contents
from .placement import Placement
from .resources import Resource
from .stragglers import StragglerDetector
from .workers import Workers

T = TypeVar("T")
# The workers take a snapshot after this long, or after so many times what the last one took.
_SNAPSHOT_SECONDS = 5
_SNAPSHOT_SPACING = 30
# Steps are sent ahead for about this long, and longer while a snapshot shares the network.
_AHEAD_SECONDS = 0.3
_AHEAD_SECONDS_IN_A_BACKUP = 1.5
_MOST_AHEAD = 128
_MOST_BYTES_AHEAD = 32 * 2**20
# After guesses have been undone, none is made for so many times what that took.
_UNDO_SPACING = 10

log = logging.getLogger("tensor_operator")


class _Sent(NamedTuple):
    """An entry that is under way, with the size of its request in bytes."""

    entry: Entry
    call: Call[Contents]
    size: int


class Pipeline:
    """Keeps one placement up to date with a history, and replaces it as needed. Not thread-safe.

    Args:
        on_no_worker: Is called before the error, when no worker has come in time.
    """

    def __init__(
        self,
        workers: Workers,
        history: History,
        resource: Callable[[Capture], Resource],
        on_no_worker: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        self._workers, self._history, self._resource = workers, history, resource
        self._on_no_worker, self._clock = on_no_worker, clock
        self.most_workers = 1
        self.results: Contents | None = None  # The last entry's results, once it has finished.
        self._placement: Placement | None = None
        # The placement has finished so many entries, and these come next. Any that reach past the
        # journal's end are guesses.
        self._taken, self._sent = 0, deque[_Sent]()
        self._no_guess_until = 0.0
        self._undone_at: float | None = None
        self._snapshot_at, self._snapshot_due, self._stragglers = 0.0, 0.0, StragglerDetector()
        self._ends = deque[float](maxlen=32)  # The times at which the latest entries ended.
        self._failure: ClusterError | None = None

    @property
    def guesses(self) -> int:
        return max(0, self._taken + len(self._sent) - self._history.position)

    def prepare_for(self, step: Entry) -> None:
        """Before a step goes into the journal: undoes wrong guesses, and takes a due snapshot."""
        if self.guesses and self._sent[-self.guesses].entry != step:
            self.undo_guesses()
        if not self.guesses:
            if self._placement and self._clock() > self._snapshot_due:
                self.attempt(self._snapshot)
            self.follow_workers()
        self.results = None

    def has_room_ahead(self) -> bool:
        """Whether another guess is worth sending, while the journal's last step is under way."""
        now, count = self._clock(), self.guesses
        # A snapshot and a move both need the guesses to have run out.
        if not self._no_guess_until < now < self._snapshot_due or len(self._sent) <= count:
            return False
        seconds = _AHEAD_SECONDS_IN_A_BACKUP if self._history.is_backing_up else _AHEAD_SECONDS
        if count >= max(2, min(_MOST_AHEAD, seconds / max(1e-3, self._workers.step_seconds))):
            return False
        if count and (self._is_link_full() or self._sent[-count - 1].call.is_done_within(0)):
            return False
        return self._workers.are_best(self.most_workers)

    def guess(self, step: Entry) -> None:
        try:
            if self._placement:
                self._send(self._placement, step)
        except (SessionLostError, tf.errors.OpError, ValueError):
            # If that step does come, it meets the same error, and that one counts.
            self._no_guess_until = self._clock() + _SNAPSHOT_SECONDS
            self.leave(gracefully=False)

    def undo_guesses(self) -> None:
        if self.guesses:
            self._undone_at = self._clock()
            self.leave(gracefully=False)

    def follow_workers(self) -> None:
        """Leaves the workers if one of them is to go, or if there are more to use."""
        if self._placement and not self._workers.are_best(self.most_workers):
            self.undo_guesses()
            if self._workers.ready():
                self.attempt(self._history.save)
            else:  # The last worker's replacement may come only once it has gone.
                self.attempt(self._history.fetch_all)
            if not self._workers.are_best(self.most_workers):
                self.leave(gracefully=True)

    def attempt(self, action: Callable[[Placement], T], *, waits: bool = True) -> T:
        """Calls `action` with workers that have taken every entry, and again if those are lost.

        Args:
            waits: If false, it is enough that every entry has been sent.
        """
        if self._failure:
            raise self._failure
        failures = 0
        while True:
            try:
                return action(self._caught_up(waits))
            except BaseException as error:
                self.leave(gracefully=False)
                cause = self._as_loss(error)
                if (failures := failures + 1) == MAX_ATTEMPTS:
                    message = f"a step was cut short {failures} times: {cause}"
                    raise WorkerLostError(message) from error
            log.warning("%s; going on from the last snapshot", cause)
            time.sleep(retry_delay(failures))

    def leave(self, *, gracefully: bool) -> Call[None] | None:
        """Drops the placement. Returns the call that closes its session, if that is graceful."""
        placement, gracefully = self._placement, gracefully and not self._sent
        self._placement, self._taken, self._sent = None, 0, deque()
        if placement and not self._history.keeps(placement.store):
            placement.store.close()
        return placement.close(gracefully=gracefully) if placement else None

    def _is_link_full(self) -> bool:
        return sum(it.size for it in self._sent) > _MOST_BYTES_AHEAD

    def _snapshot(self, placement: Placement) -> None:
        began, steps = self._clock(), self._history.position - self._history.recent.position
        self._history.save(placement)
        spacing = max(_SNAPSHOT_SECONDS, _SNAPSHOT_SPACING * (self._clock() - began))
        if steps and (trials := self._stragglers.trials_for((began - self._snapshot_at) / steps)):
            self._workers.exclude_stragglers(trials, self.most_workers)
        self._history.back_up(placement)
        self._snapshot_at = self._clock()
        self._snapshot_due = self._snapshot_at + min(spacing, self._history.longest_spacing)

    def _caught_up(self, waits: bool) -> Placement:
        history, placement = self._history, self._placement or self._place()
        if len(placement.mirrors) < len(history.safe.values):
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
            self._on_no_worker()
            raise
        self._placement = placement = Placement(self._workers, tasks, self._resource)
        placement.await_leases()
        recent = self._history.recent.position
        self._taken = self._history.restore(placement)
        if self._taken < recent:
            steps = self._history.position - self._taken
            self._workers.say(f"the workers' snapshot is lost, so {steps} steps are taken again")
        self._workers.release(but=tasks)
        self._ends.clear()
        self._stragglers, self._snapshot_at = StragglerDetector(), self._clock()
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
        self._ends.append(self._clock())
        self._workers.step_seconds = (self._ends[-1] - self._ends[0]) / max(1, len(self._ends) - 1)
        if self._taken == self._history.position:
            self.results = results

    def _as_loss(self, error: BaseException) -> str:
        """Says what was lost, or raises the error if another attempt would meet it too."""
        if not isinstance(error, SessionLostError | tf.errors.OpError):
            raise error
        self._workers.raise_if_disconnected()
        if silent := self._workers.check():
            return f"lost {', '.join(map(str, silent))}"
        if isinstance(error, SessionLostError):
            first_line = str(error).partition("\n")[0]
            return f"lost the connection to a worker ({first_line})"
        raise self._workers.explained(error)
