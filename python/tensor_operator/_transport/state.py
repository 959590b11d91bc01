"""Keeps the client's variables on the workers while steps run, so that no fault changes a bit.

The client's own variables are a snapshot, and a journal lists the steps taken since. Steps are
repeatable. So whatever is lost, a new session gets the snapshot, and takes those steps again.
"""

import logging
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

import tensorflow as tf

from .._errors import ClusterError, WorkerLostError
from .._graph.captures import Capture
from .._reconciler import MAX_ATTEMPTS
from .holdings import Contents, Holding, holding_for
from .master import Call, SessionLostError
from .placement import Placement
from .workers import Workers

T = TypeVar("T")
# A new snapshot is fetched after this long, or after so many times what the last one took.
_SNAPSHOT_SECONDS = 5
_SNAPSHOT_SPACING = 10
_JOURNAL_BYTES = 256 * 2**20
_RETRY_SECONDS = 0.25
_CLOSE_SECONDS = 2
_FROM_WORKERS = (SessionLostError, tf.errors.OpError)

log = logging.getLogger("tensor_operator")


class Step(Protocol):
    """One step with its inputs, which does the same whenever it starts from the same state."""

    @property
    def size(self) -> int:
        """The bytes that it keeps alive."""

    def start(self, placement: Placement) -> Call[Contents]: ...


class RemoteState:
    """Between `run` and `fetch`, nothing may read or change the client's variables."""

    def __init__(self, workers: Workers, clock: Callable[[], float] = time.monotonic) -> None:
        self.most_workers = 1
        self._workers, self._clock = workers, clock
        self._holdings: dict[int, Holding] = {}
        self._placement: Placement | None = None
        self._journal: list[Step] = []
        self._journal_bytes = 0
        # The session has taken this many of the journal's steps, and this call is the next one.
        self._taken = 0
        self._call: Call[Contents] | None = None
        self._is_starting = False
        self._results: Contents = []
        self._arrived: dict[Holding, Contents] = {}
        self._snapshot_seconds = self._snapshot_due = 0.0

    def hold(self, capture: Capture) -> Holding:
        if id(capture.handle) not in self._holdings:
            self._holdings[id(capture.handle)] = holding_for(capture)
        return self._holdings[id(capture.handle)]

    def may_change(self, handle: tf.Tensor) -> bool:
        """Whether this is a variable or a table that the workers have, and that is not fixed."""
        return id(handle) in self._holdings and not self._holdings[id(handle)].is_fixed

    def run(self, step: Step) -> Contents:
        """Takes a step, and returns its results. If it raises an error, it was not taken."""
        is_due = self._clock() > self._snapshot_due or self._journal_bytes > _JOURNAL_BYTES
        if is_due or self._arrived:
            self.fetch()
        self.follow_workers()
        if not self._journal:
            self.notice_changes()
            spacing = max(_SNAPSHOT_SECONDS, _SNAPSHOT_SPACING * self._snapshot_seconds)
            self._snapshot_due = self._clock() + spacing
        self._journal.append(step)
        self._journal_bytes += step.size
        try:
            return self.attempt(lambda _: self._results)
        except Exception:
            del self._journal[-1:]
            raise

    def fetch(self) -> None:
        """Brings the client's variables up to date. If it is interrupted, call it again."""
        if self._journal:
            self._arrived, self._journal, self._taken = self.attempt(self._download), [], 0
            self._journal_bytes = 0
        if self._arrived:
            with self._workers.change_lock:
                for holding in list(self._arrived):
                    holding.set(self._arrived[holding])
                    del self._arrived[holding]
            if self._placement:
                self._placement.delivered()

    def notice_changes(self) -> None:
        """Has whatever the client changed go up again. The journal must be empty."""
        with self._workers.change_lock:
            for holding in self._holdings.values():
                if holding.has_changed() and self._placement:
                    self._placement.forget(holding)

    def would_move(self) -> bool:
        placement = self._placement
        return bool(placement and not self._workers.are_best(placement.tasks, self.most_workers))

    def follow_workers(self) -> None:
        """Leaves the session if one of its workers is to go, or if there are more to use."""
        if self.would_move():
            self.fetch()
            if self.would_move():
                self._leave(is_sound=True)

    def attempt(self, action: Callable[[Placement], T]) -> T:
        """Calls `action` with a session that has taken every step, and again if that is lost."""
        failures = 0
        while True:
            try:
                if self._is_starting:  # It was interrupted, so nobody knows what has run.
                    self._leave(is_sound=False)
                if self._placement is None:
                    self._placement = Placement(self._workers, self.most_workers, self.hold)
                self._catch_up(self._placement)
                return action(self._placement)
            except ClusterError:
                self._journal.clear()  # No worker is left to take its steps again.
                raise
            except Exception as error:
                tasks = self._placement.tasks if self._placement else []
                self._leave(is_sound=False)
                silent = self._workers.check(tasks) if isinstance(error, _FROM_WORKERS) else ()
                if not silent and not isinstance(error, SessionLostError):
                    if tasks and (clearer := self._workers.lacking_op(error, tasks[0])):
                        raise clearer from None
                    raise
                if (failures := failures + 1) == MAX_ATTEMPTS:
                    raise WorkerLostError(
                        f"a step was cut short {failures} times: {error}"
                    ) from error
                log.info(
                    "going on from the snapshot of %d steps ago: %s", len(self._journal), error
                )
                time.sleep(_RETRY_SECONDS * (failures - 1))

    def close(self) -> None:
        """Fetches the state, and frees the workers."""
        try:
            self.fetch()
        finally:
            self._leave(is_sound=not (self._call or self._is_starting), patience=_CLOSE_SECONDS)

    def _catch_up(self, placement: Placement) -> None:
        while self._taken < len(self._journal):
            if self._call is None:
                self._is_starting = True
                self._call = self._journal[self._taken].start(placement)
                self._is_starting = False
            results = placement.wait(self._call)
            self._results, self._call, self._taken = results, None, self._taken + 1

    def _download(self, placement: Placement) -> dict[Holding, Contents]:
        began = self._clock()
        contents = placement.download()
        self._snapshot_seconds = self._clock() - began
        return contents

    def _leave(self, *, is_sound: bool, patience: float = 0) -> None:
        placement, self._placement = self._placement, None
        self._taken, self._call, self._is_starting = 0, None, False
        if placement:
            placement.close(is_sound=is_sound).join(patience)
