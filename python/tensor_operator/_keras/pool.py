"""Runs pure calls on a job's workers, with `ps` as a cache where there is one."""

import logging
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .._errors import VariablesLostError
from .._membership import PS, Task
from .._reconciler import MAX_ATTEMPTS, MembershipReconciler
from .._scheduler import Item
from .._tensorflow import CLIENT_DEVICE, own_executor, tf

T = TypeVar("T")
# A shard is run a second time once it has taken this many times the usual, and this much more.
_SLOW_FACTOR = 2
_SLOW_SECONDS = 0.3
_FIRST_SECONDS = 10
_LOOK_SECONDS = 0.05
# With no port-forward in the way, weights this light are not worth the round trips to `ps`.
_LIGHT_BYTES = 512 * 1024

log = logging.getLogger("tensor_operator")


def copy_to(device: str, tensor: Any) -> Any:
    with tf.device(device):
        return tf.identity(tensor)


@dataclass
class Weights:
    """A packed tensor on `hub`, or else on the client, and the workers' copies of it."""

    tensor: Any
    hub: Task | None
    copies: dict[Task, Any] = field(default_factory=dict)


class Pool:
    def __init__(
        self,
        reconciler: MembershipReconciler,
        job: str,
        has_ps: Callable[[], bool],
        *,
        in_pod: bool,
    ) -> None:
        self._reconciler, self._job, self._has_ps = reconciler, job, has_ps
        self._in_pod = in_pod
        self._scheduler = reconciler.scheduler
        self._durations = deque[float](maxlen=32)
        # Freeing a tensor on a frozen worker would block one of TensorFlow's few threads here, so
        # a worker's old weights are kept until it has answered again.
        self._last_used: dict[Task, Weights] = {}
        # A membership change must overlap neither a trace nor a change of our variables.
        self.steady = reconciler.change_lock

    def has_hub(self) -> bool:
        return self._job != PS and self._has_ps()

    def size(self) -> int:
        return self._scheduler.capacity(self._job)

    def demand(self, count: int) -> AbstractContextManager[Any]:
        return self._scheduler.demand(self._job, count)

    def on_hub(self, hub: Task | None, call: Callable[[Task], T]) -> T:
        """Runs a call on the first `ps`, which must still be `hub` if that is given."""

        @own_executor()
        def checked(task: Task) -> T:
            self._check(hub)
            with tf.device(task.device):
                return call(task)

        future = self._scheduler.submit(Item(PS, checked, index=0, counted=False))
        try:
            return future.result()  # type: ignore[no-any-return]
        finally:
            future.cancel()

    def share(self, packed: Any) -> Weights:
        is_cheap = self._in_pod and tf.strings.length(packed).numpy().sum() <= _LIGHT_BYTES
        if is_cheap or not self.has_hub():
            return Weights(packed, None)
        return self.on_hub(None, lambda task: Weights(tf.identity(packed), task))

    def start(self, function: Any, weights: Weights, *inputs: Any, to_hub: bool = False) -> Item:
        @own_executor()
        def call(task: Task) -> Any:
            self._check(weights.hub)
            began = time.monotonic()
            # The worker's copies go when these do.
            own = [copy_to(CLIENT_DEVICE, it) for it in inputs]
            try:
                if task not in weights.copies:
                    weights.copies[task] = copy_to(task.device, weights.tensor)
                self._last_used[task] = weights
                with tf.device(task.placement):
                    result = function(weights.copies[task], *own)
                # A result that stayed on the worker would be lost with it.
                result = copy_to(
                    weights.hub.device if weights.hub and to_hub else CLIENT_DEVICE, result
                )
            except BaseException:
                weights.copies.pop(task, None)
                raise
            self._durations.append(time.monotonic() - began)
            return result

        item = Item(self._job, call, counted=False)
        self._scheduler.submit(item)
        return item

    def finish(self, items: Sequence[Item]) -> list[Any]:
        """Returns the items' results. One that is slow is run again on an idle worker."""
        for task in self._last_used.copy().keys() - self._reconciler.joined:
            del self._last_used[task]
        attempts = [[item] for item in items]
        try:
            while unfinished := [
                it for it in attempts if not any(each.future.done() for each in it)
            ]:
                for first, *others in unfinished:
                    if not others and self._is_slow(first) and self._scheduler.has_idle(self._job):
                        log.info("running a slow shard again")
                        again = Item(self._job, first.call, counted=False)
                        attempts[items.index(first)].append(again)
                        self._scheduler.submit(again)
                        break
                waited = [item.future for each in unfinished for item in each]
                futures.wait(waited, _LOOK_SECONDS, futures.FIRST_COMPLETED)
            return [
                next(it.future for it in each if it.future.done()).result() for each in attempts
            ]
        finally:
            abandon([item for each in attempts for item in each])

    def despite_loss_of_hub(self, attempt: Callable[[], T], forget: Callable[[], None]) -> T:
        """`ps` holds nothing that the client lacks, so its loss costs only the work under way."""
        for _ in range(MAX_ATTEMPTS - 1):
            try:
                return attempt()
            except VariablesLostError:
                log.info("ps was lost, so the work under way starts again")
                forget()
        return attempt()

    def _is_slow(self, item: Item) -> bool:
        usual = list(self._durations)
        limit = _SLOW_FACTOR * statistics.median(usual) + _SLOW_SECONDS if usual else _FIRST_SECONDS
        return item.started is not None and time.monotonic() - item.started > limit

    def _check(self, hub: Task | None) -> None:
        if hub is not None and hub not in self._reconciler.joined:
            raise VariablesLostError(f"{hub.name} was restarted or removed")


def abandon(items: Sequence[Item]) -> None:
    for item in items:
        if not item.future.done() and not item.future.cancel():
            with suppress(futures.InvalidStateError):
                item.future.set_result(None)
