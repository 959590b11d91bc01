"""Tracks how far each `fit` has got, for the reports to the gateway and to a run's volume."""

import getpass
import math
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import NamedTuple, SupportsFloat

Report = dict[str, object]
_SPEED_SECONDS = 20
# A training that has ended is reported for this long, so that a gateway in a restart hears of it.
_ENDED_SECONDS = 10
_MOST_REPORTED = 16
_MOST_LOGS = 16


def own_names() -> dict[str, str]:
    """This process's user and host."""
    names = {"user": "", "host": socket.gethostname()}
    with suppress(KeyError, OSError):  # A container's user may have no name.
        names["user"] = getpass.getuser()
    return names


class Position(NamedTuple):
    """The epoch and the step that has just ended, both from 1. `steps` may be unknown."""

    epoch: int
    epochs: int
    step: int
    steps: int | None


class Training:
    """The progress of one call of `fit`. `note` runs at every step, and so must be cheap."""

    def __init__(self, number: int, model: str, clock: Callable[[], float]) -> None:
        self._number, self._model, self._clock = number, model, clock
        self.state, self.ended_at = "starting", math.inf
        self._latest: tuple[Position, object, Mapping[str, Sequence[object]]] | None = None
        self._taken = 0
        self._samples = deque[tuple[float, int]]()

    def note(
        self,
        position: Position,
        logs: object,
        history: Mapping[str, Sequence[object]],
        *,
        is_played_back: bool,
    ) -> None:
        before = self._latest[0] if self._latest else None
        earlier = before.step if before and before.epoch == position.epoch else 0
        self._taken += 0 if is_played_back else position.step - earlier
        self._latest = position, logs, history
        self.state = "catching up" if is_played_back else "running"

    def end(self, state: str) -> None:
        self.state, self.ended_at = state, self._clock()

    def report(self) -> Report:
        report: Report = {"id": self._number, "model": self._model, "state": self.state}
        if self._latest is None:
            return report
        position, logs, history = self._latest
        epochs = {name: values[-1] for name, values in dict(history).items() if values}
        logs = logs if isinstance(logs, Mapping) else {}
        is_over = self.ended_at < math.inf
        newest = {**logs, **epochs} if is_over and self.state != "failed" else {**epochs, **logs}
        report |= position._asdict() | {"logs": _numbers(newest)}
        if self.state == "running" and (speed := self._speed()):
            report["stepsPerSecond"] = float(f"{speed:.3g}")
            if position.steps:
                left = (position.epochs - position.epoch + 1) * position.steps - position.step
                report["secondsLeft"] = round(left / speed)
        return report

    def _speed(self) -> float:
        """Steps a second over the last seconds, validation and callbacks included."""
        samples, now = self._samples, self._clock()
        if not samples or samples[-1][1] != self._taken:
            samples.append((now, self._taken))
        while len(samples) > 2 and samples[1][0] < now - _SPEED_SECONDS:
            samples.popleft()
        return (self._taken - samples[0][1]) / max(1e-9, now - samples[0][0])


class Trainings:
    """A connection's trainings. Thread-safe."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock, self._numbers = clock, threading.Lock(), count(1)
        self._all: list[Training] = []

    @contextmanager
    def track(self, model: str, was_stopped: Callable[[], bool]) -> Iterator[Training]:
        with self._lock:
            self._all.append(training := Training(next(self._numbers), model, self._clock))
        try:
            yield training
        except BaseException as error:
            training.end("interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
            raise
        training.end("stopped early" if was_stopped() else "finished")

    def reports(self) -> list[Report]:
        """A report for each training, in order of start. Of too many, running ones are kept."""
        with self._lock:
            self._all = [it for it in self._all if it.ended_at > self._clock() - _ENDED_SECONDS]
            chosen = sorted(self._all, key=lambda it: -it.ended_at)[:_MOST_REPORTED]
            return [it.report() for it in self._all if it in chosen]


def _numbers(logs: Mapping[str, object]) -> dict[str, float | None]:
    """Keeps the scalars. JSON has no NaN, so that and infinity become None."""
    numbers: dict[str, float | None] = {}
    for name, value in logs.items():
        if isinstance(value, SupportsFloat) and not len(getattr(value, "shape", ())):
            with suppress(TypeError, ValueError):
                numbers[str(name)] = float(value) if math.isfinite(float(value)) else None
    return dict(list(numbers.items())[:_MOST_LOGS])
