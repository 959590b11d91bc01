"""Feeds the items of a `map` to the scheduler, and yields their results."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from concurrent import futures
from concurrent.futures import Future
from contextlib import AbstractContextManager
from itertools import islice
from queue import Empty, SimpleQueue
from typing import TypeVar, cast

from tqdm import tqdm

from .._arguments import for_threads
from .scheduler import Demand

T = TypeVar("T")


def results(
    submitting: Iterator["Future[T]"],
    *,
    length: int | None,
    unsent: AbstractContextManager[Demand],
    buffersize: int | None,
    ordered: bool,
    timeout: float,
    progress: bool,
) -> Iterator[T]:
    """Submits the first `buffersize` items, or all if it is None, and returns the results.

    It submits one more item, by advancing `submitting`, for each result that is taken. `unsent`
    counts the items that are not yet submitted as pending work.
    """
    deadline = time.monotonic() + timeout
    held: OrderedDict[Future[T], None] = OrderedDict()
    finished: SimpleQueue[Future[T]] = SimpleQueue()

    def draw(count: int | None, demand: Demand) -> None:
        for future in islice(submitting, count):
            held[future] = None
            demand.count = max(0, demand.count - 1)
            if not ordered:
                future.add_done_callback(finished.put)

    def take() -> T:
        left = for_threads(deadline - time.monotonic())
        try:
            future = next(iter(held)) if ordered else finished.get(timeout=left)
            future.exception(left)
        except (Empty, futures.TimeoutError):
            raise futures.TimeoutError(
                f"`map` had no further result {timeout:g} s after its start"
            ) from None
        del held[future]
        return future.result()

    def cancel() -> None:
        for future in reversed(held):
            future.cancel()

    def run() -> Iterator[T | None]:
        with unsent as demand:
            try:
                draw(buffersize, demand)
            except BaseException:
                cancel()
                raise
            yield None  # This is outside the `try`, so that a map that nobody reads still runs.
            total = length if buffersize else len(held)
            try:
                with tqdm(total=total, unit="item", disable=None if progress else True) as bar:
                    while held:
                        result = take()
                        draw(1, demand)
                        bar.update()
                        yield result
            finally:
                cancel()

    iterator = run()
    next(iterator)
    return cast(Iterator[T], iterator)
