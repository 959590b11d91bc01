"""Decides when a training's workers are timed, and which of them are too slow. This is pure.

Every worker waits for the slowest, so a step's time shows that one is slow, but not which.
"""

import math
import statistics
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")
_SLOWER = 1.5
_MOST_UNTIMED = 12
# A smaller difference may be the way to another site, or chance.
_LEAST_SECONDS = 0.25


class Pace:
    """Follows the time for a step on one set of workers."""

    def __init__(self) -> None:
        self._best = 0.0
        self._untimed = 0

    def calls_for_timing(self, seconds_a_step: float) -> bool:
        """Takes a stretch's average. The first calls for it, as a worker may be slow all along."""
        self._untimed += 1
        if seconds_a_step > _SLOWER * self._best or self._untimed >= _MOST_UNTIMED:
            self._best, self._untimed = seconds_a_step, 0
            return True
        self._best = min(self._best, seconds_a_step)
        return False


def too_slow(seconds: Mapping[T, float], shards: int, spare: int) -> set[T]:
    """Those without which a step would be clearly quicker, given their times for the same work.

    Args:
        spare: How many more workers there are, which could take their place.
    """
    slow = set()
    for worker, own in seconds.items():
        if others := [it for name, it in seconds.items() if name != worker]:
            with_it, without = (
                math.ceil(shards / it) for it in (len(seconds), len(others) + spare)
            )
            limit = statistics.median_low(others) * max(2, _SLOWER * without / with_it)
            slow |= {worker} if own > limit + _LEAST_SECONDS else set()
    return slow
