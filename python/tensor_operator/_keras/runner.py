"""Stands in for a model's `train_function` or `test_function`, inside Keras' own loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

import tensorflow as tf

from .._graph.program import Program
from .._packing import Nest, Spec
from .._transport.master import Contents
from . import private
from .batches import Batch, widened
from .feed import Feed, Rows
from .loading import LoadedStep, UntracedError, loaded
from .report import why_not_cut
from .statistics import statistics_by_shard
from .step import Cut, FedStep, Trace, trace_for, unsupported_model
from .tf_data import for_any_rows

if TYPE_CHECKING:
    from .context import CallContext


class StepRunner:
    """Takes Keras' steps on the workers. `local` is Keras' own function, which it traces."""

    def __init__(
        self, context: CallContext, phase: str, local: Callable[[Iterator[Nest]], Nest]
    ) -> None:
        self._context, self._phase, self._local = context, phase, local
        self._traces: list[Trace] = []
        self._trace: Trace | None = None  # The latest step used this one.
        self._loader: Trace | None = None
        self._without_inputs = cache(Program.without_inputs)
        self._last_fit: tuple[Spec, Trace | None] = None, None
        self._may_be_used = True
        self._decided_for: object = None

    def attach_to(self, loop: private.Loop | None) -> None:
        """Has a loop over arrays draw row numbers, which the workers can look up for themselves."""
        context = self._context
        if loop and not context.options.load and (source := context.backend.arrays_of(loop)):
            context.caches += [source.cache] if source.cache else []
            loop.draw_from(source)

    def __call__(self, iterator: Iterator[Nest]) -> Nest:
        context, loop = self._context, private.Loop.calling(self._context.model)
        if self._phase not in context.feeds or context.feeds[self._phase].iterator is not iterator:
            context.feeds[self._phase] = Feed(iterator, private.draws_within_graph(context.model))
        logs = self._execute(context.feeds[self._phase], loop)
        if loop and context.training and self._phase == "train":
            history = getattr(getattr(context.model, "history", None), "history", {})
            context.training.note(
                loop.position(), logs, history, is_played_back=context.state.is_playing_back
            )
        if context.state.has_unhooked() and self._may_be_used_in(iterator, loop):
            context.state.sync_unhooked()
        return logs

    def _execute(self, feed: Feed, loop: private.Loop | None) -> Nest:
        """Takes the steps of one execution, and returns the last one's results."""
        # Each prediction is a result, where of several steps only the last one's logs are.
        each = 1 if self._phase == "predict" else self._context.model.steps_per_execution
        results = None
        left = loop.batches_left(each) if loop else 0
        for taken, (batch, spec) in enumerate(islice(feed, each), 1):
            if self._context.options.load:
                results = self._loaded_step(batch.dense(), spec)
            else:
                further = math.inf if left is None else left - taken
                results = self._fed_step(batch, spec, feed, further)
        if results is None:
            if feed.declared is not None:
                self._run_off_the_end()
            raise StopIteration
        assert self._trace is not None
        return self._trace.result(results)

    def _may_be_used_in(self, iterator: Iterator[Nest], loop: private.Loop | None) -> bool:
        """Whether anything could look at the model before the last batch of this epoch."""
        if self._decided_for != (iterator, self._trace):
            is_held = self._context.state.may_change
            self._may_be_used = not loop or loop.may_use_between_batches(self._phase, is_held)
            self._decided_for = iterator, self._trace
        return self._may_be_used

    def _fed_step(self, batch: Batch | Rows, spec: Spec, feed: Feed, left: float) -> Contents:
        """Takes a step, and offers as guesses those of the next `left` that need no new trace."""
        cut = self._cut(self._traced_for(spec), batch.with_rows, batch.rows)
        key = self._context.next_key()
        self._context.request_workers(cut.count)

        def guess(index: int) -> FedStep | None:
            drawn = feed.peek(index) if index < left else None
            if drawn and (trace := self._fitting(drawn.spec)):
                cut = self._cut(trace, drawn.batch.with_rows, drawn.batch.rows)
                return FedStep(cut, drawn.batch, key + 1 + index)
            return None

        return self._context.state.run(FedStep(cut, batch, key), guess)

    def _loaded_step(self, references: Batch, spec: Spec) -> Contents:
        context, load = self._context, self._context.options.load
        assert load is not None
        spec = tf.nest.map_structure(lambda it: it and for_any_rows(it), spec)
        spec = widened(self._loader and self._loader.spec, spec)
        if self._loader is None or spec != self._loader.spec:
            self._loader = context.trace(lambda it: loaded(load, it), spec)
        context.request_workers(context.most_shards)
        step = LoadedStep(
            self._loader,
            tuple(self._traces),
            self._cut,
            references,
            context.most_shards,
            context.next_key(),
            context.backend.has_fixed_shapes,
        )
        while True:
            try:
                return context.state.run(step)
            except UntracedError as untraced:
                self._traced_for(untraced.spec)
                step = replace(step, traces=tuple(self._traces))

    def _run_off_the_end(self) -> None:
        """Does what Keras' own step does when it finds, within its graph, that no batch is left.

        All that needs no batch has happened by then: the optimizer has counted a step and decayed
        the weights, and seeds have advanced.
        """
        model = self._context.model
        if self._trace and model.steps_per_execution == 1 and not model.jit_compile:
            program = self._without_inputs(self._trace.program)
            if program.effects:
                self._context.state.run(FedStep(Cut(program), Batch([], ()), 0))

    def _traced_for(self, spec: Spec) -> Trace:
        """The trace for a spec, as Keras chooses: the narrowest that fits, or a new, wider one."""
        if (trace := self._fitting(spec)) is None:
            context = self._context
            by_shard = statistics_by_shard(context.model, context.backend.mean_of_shard)
            with by_shard if context.options.statistics == "shard" else nullcontext():
                trace = context.add_trace(self._traces, self._step, spec)
        self._trace = trace
        return trace

    def _fitting(self, spec: Spec) -> Trace | None:
        if spec is not self._last_fit[0] or self._last_fit[1] is None:
            self._last_fit = spec, trace_for(spec, self._traces)
        return self._last_fit[1]

    def _step(self, batch: Nest) -> Nest:
        try:
            return self._local(iter([batch]))
        except StopIteration:
            raise unsupported_model(
                f"its {self._phase}_function takes several batches for a step"
            ) from None

    def _cut(self, trace: Trace, with_rows: tuple[int, ...], rows: int) -> Cut:
        context = self._context
        count = min(rows, context.most_shards)
        if context.most_shards == 1 or (with_rows and count <= 1):
            return Cut(trace.program)
        plan = trace.plan(with_rows) if with_rows else None
        if context.is_first_time((trace, with_rows)):
            layers = {it.name for it in private.layers_of(context.model)}
            context.tell(self._phase, count, why_not_cut(plan, count, layers))
        if plan and plan.is_worth_cutting:
            return Cut(trace.program, plan, count)
        return Cut(trace.program)
