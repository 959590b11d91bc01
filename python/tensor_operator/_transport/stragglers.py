"""Finds stragglers: decides when a training's workers are timed, and which are too slow. Pure.

Every worker waits for the slowest, so a step's time shows that one is slow, but not which.
"""

import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

T = TypeVar("T")
_SLOWER = 1.5
_MOST_UNTIMED = 12


class Trial(NamedTuple):
    """A benchmark of so many matrix products. A difference under `least_seconds` is noise."""

    products: int
    least_seconds: float


QUICK, THOROUGH = Trial(3, 0.03), Trial(32, 0.25)


class StragglerDetector:
    """Follows the time for a step on one set of workers, and says when to time each of them."""

    def __init__(self) -> None:
        self._best = math.inf
        self._untimed = _MOST_UNTIMED  # A worker may be slow from the start.

    def trials_for(self, seconds_a_step: float) -> list[Trial]:
        """The trials to run now, given the recent time for a step. A straggler fails them all."""
        is_slower, self._untimed = seconds_a_step > _SLOWER * self._best, self._untimed + 1
        if not is_slower and self._untimed < _MOST_UNTIMED:
            self._best = min(self._best, seconds_a_step)
            return []
        self._best, self._untimed = seconds_a_step, 0
        return [QUICK] * (not is_slower) + [THOROUGH] * 2


def too_slow(seconds: Mapping[T, float], trial: Trial, shards: int, spare: int) -> set[T]:
    """The workers without which a step would be clearly quicker, given their times for a trial.

    Args:
        spare: How many more workers there are, which could take their place.
    """
    slow = set()
    for worker, own in seconds.items():
        if others := [it for name, it in seconds.items() if name != worker]:
            with_it = math.ceil(shards / len(seconds))
            without = math.ceil(shards / (len(others) + spare))
            limit = statistics.median_low(others) * max(2, _SLOWER * without / with_it)
            slow |= {worker} if own > limit + trial.least_seconds else set()
    return slow
