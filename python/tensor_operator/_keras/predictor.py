"""Stands in for a model's `predict_function`, and has each worker predict whole batches."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import tensorflow as tf

from .._packing import Nest
from .._tensorflow import CLIENT_DEVICE
from .._transport.channel import Call
from .._transport.master import Contents
from .._transport.placement import Placement
from . import private
from .batches import Batch, as_tensors, spec_for
from .loading import loaded, naming
from .step import Cut, FedStep, Trace, trace_for

if TYPE_CHECKING:
    from .context import CallContext

# A session has a copy of the model's graph for each of its workers.
_MOST_WORKERS = 32


@dataclass(eq=False)
class _Pending:
    """A batch that has been drawn, and the call that is predicting it."""

    drawn: Nest
    trace: Trace
    batch: Batch
    key: int
    placement: Placement | None = None
    lane: int = 0
    call: Call[Contents] | None = None


class Predictor:
    """Predicts batches on the workers. `local` is Keras' function, which takes a list of them."""

    def __init__(self, context: CallContext, local: Callable[[Sequence[Nest]], Nest]) -> None:
        self._context, self._local = context, local
        self._traces: list[Trace] = []
        self._ahead = deque[_Pending]()
        self._width, self._last_lane = 1, -1

    def __call__(self, batches: Sequence[Nest]) -> Nest:
        return private.joined([self._predict(it) for it in batches])

    def attach_to(self, loop: private.Loop | None) -> None:
        """Draws ahead of Keras' loop, which waits for each batch before it draws the next."""
        if loop and not loop.has_callbacks("predict"):
            loop.draw_through(self._drawing_ahead)

    def _drawing_ahead(self, source: Iterable[Nest], steps: int | None) -> Iterator[Nest]:
        each = self._context.model.steps_per_execution
        batches, waiting = islice(source, steps and steps + -steps % each), deque[Nest]()
        self._ahead.clear()
        self._context.state.end_epoch()
        while True:
            for drawn in islice(batches, max(0, 2 * self._width + 2 - len(waiting))):
                self._ahead.append(self._prepare(drawn))
                waiting.append(drawn)
            if not waiting:
                return
            yield waiting.popleft()

    def _prepare(self, drawn: Nest) -> _Pending:
        load = self._context.options.load
        with tf.device(CLIENT_DEVICE):
            batch = as_tensors(drawn)
        spec = spec_for(batch)
        trace = trace_for(spec, self._traces) or self._context.add_trace(
            self._traces, lambda it: self._local([loaded(load, it) if load else it]), spec
        )
        return _Pending(drawn, trace, Batch.of(batch), self._context.next_key())

    def _predict(self, drawn: Nest) -> Nest:
        is_ahead = bool(self._ahead) and self._ahead[0].drawn is drawn
        pending = self._ahead[0] if is_ahead else self._prepare(drawn)
        try:
            return self._result(pending, is_ahead)
        except tf.errors.OpError as error:
            if not self._context.options.load:
                raise
            raise naming([it[0] for it in pending.batch.pieces(1)], error) from None

    def _result(self, pending: _Pending, is_ahead: bool) -> Nest:
        state = self._context.state
        if is_ahead and not any(it.trace.program.writes for it in self._ahead):
            state.request_workers(_MOST_WORKERS)
            contents = state.read_only(self._first_result)
        else:  # Each batch may depend on the one before, as in a stateful RNN.
            contents = state.run(FedStep(Cut(pending.trace.program), pending.batch, pending.key))
            state.sync_unhooked()
        if is_ahead:
            self._ahead.popleft()
        return pending.trace.result(contents)

    def _first_result(self, placement: Placement) -> Contents:
        self._width = len(placement.devices)
        calls = [(it.lane, it.call) for it in self._ahead if it.placement is placement]
        busy = Counter(lane for lane, call in calls if call and not call.is_done_within(0))
        for it in self._ahead:
            if it.placement is not placement:
                in_turn = [(self._last_lane + 1 + at) % self._width for at in range(self._width)]
                it.lane = self._last_lane = min(in_turn, key=busy.__getitem__)
                busy[it.lane] += 1
                step = FedStep(Cut(it.trace.program, lane=it.lane), it.batch, it.key)
                it.call, it.placement = step.start(placement, in_order=False), placement
        assert self._ahead[0].call is not None
        return placement.wait(self._ahead[0].call)
