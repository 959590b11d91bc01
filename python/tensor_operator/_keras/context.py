"""The options and the state that all phases of one `fit`, `evaluate` or `predict` share."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._change_lock import change_lock
from .._graph.random_keys import next_key
from .._packing import Nest, Spec
from .._progress import Training
from .._transport.rows import RowCache
from .._transport.state import RemoteState
from .._transport.workers import Workers
from .batches import widened
from .feed import Feed
from .loading import Load
from .step import Trace, unsupported_model

if TYPE_CHECKING:
    from keras import Model

    from .backend import Backend

# More shards would suit a large pool, but each costs a small model more than it computes.
DEFAULT_SHARDS = 4

log = logging.getLogger("tensor_operator")


@dataclass(frozen=True)
class Options:
    """The arguments that are ours, and not those of the model's method."""

    shards: int | None = None
    load: Load | None = None
    statistics: str = "batch"

    @property
    def most_shards(self) -> int:
        return self.shards or DEFAULT_SHARDS


class CallContext:
    """One call of `fit`, `evaluate` or `predict`: its model, its workers and its state."""

    def __init__(
        self,
        model: Model,
        backend: Backend,
        options: Options,
        workers: Workers,
        state: RemoteState,
        training: Training | None,
    ) -> None:
        self.model, self.options, self.most_shards = model, options, options.most_shards
        self.backend, self.state, self.training = backend, state, training
        self.caches: list[RowCache] = []
        # These outlast a StepRunner, which a callback may replace in mid-epoch by compiling again.
        self.feeds: dict[str, Feed] = {}
        self._workers = workers
        self._seen: set[Hashable] = set()

    def trace(self, function: Callable[[Nest], Nest], spec: Spec) -> Trace:
        with change_lock, self.state.tracing():
            trace = Trace(function, spec)
        try:
            self.state.register(trace.program)
        except ValueError as error:
            raise unsupported_model(str(error)) from None
        return trace

    def add_trace(self, traces: list[Trace], function: Callable[[Nest], Nest], spec: Spec) -> Trace:
        """Traces for a spec that none of `traces` takes. As in Keras, it widens the last one's."""
        if traces and not self.backend.has_fixed_shapes:
            spec = widened(traces[-1].spec, spec)
        traces.append(self.trace(function, spec))
        return traces[-1]

    def next_key(self) -> int:
        return next_key(self.model)

    def request_workers(self, shards: int) -> None:
        """Has the session and the pool sized for the most shards that any step has had."""
        self._workers.demand.count = self.state.request_workers(shards)

    def close(self) -> None:
        try:
            self.state.close()
        finally:
            for cache in self.caches:
                cache.close()

    def is_first_time(self, what: Hashable) -> bool:
        is_new = what not in self._seen
        self._seen.add(what)
        return is_new

    def tell(self, phase: str, shards: int, why_not_cut: str | None) -> None:
        """Logs once how a step is cut. A full cut is only printed if the user chose no `shards`."""
        subject = f"the {phase} step of {self.model.name!r}"
        if why_not_cut:
            if self.is_first_time("not cut"):
                log.warning("%s %s", subject, why_not_cut)
        elif self.is_first_time("cut"):
            line = f"{subject} is cut into {shards} shards"
            (self._workers.say if self.options.shards is None else log.info)(line)
