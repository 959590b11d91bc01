"""Lets a batch be references, such as URLs, which each worker turns into examples by itself.

A step then has two requests. The first loads each shard into variables on its worker, and returns
their shapes. The second is the model's step, on those variables.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from .._graph.nodes import Tensor
from .._graph.program import Program
from .._packing import Nest, Spec, leaves, rebuild
from .._tensorflow import error_for
from .._transport.channel import Call
from .._transport.master import Contents
from .._transport.placement import Placement, Subgraph
from .._transport.spool import Spool
from .batches import Batch, as_tensors, shares
from .step import Cut, Graph, Spooled, Trace, trace_for

_MOST_LISTED = 16
Load = Callable[..., Nest]
Shapes = list[tuple[int, ...]]  # This has one shape for each tensor that `load` returns.


def loaded(load: Load, references: Nest) -> Nest:
    """Calls `load` as `Dataset.map` would."""
    converted = tf.function(load)
    batch = as_tensors(
        converted(*references) if isinstance(references, tuple) else converted(references)
    )
    for it in tf.nest.flatten(batch):
        if it is not None and not (isinstance(it, tf.Tensor) and it.shape.rank):
            raise ValueError(
                f"load must return dense tensors of a known rank, a row for each example, not"
                f" {it}; tf.ensure_shape can say what the shape is"
            )
    if not leaves(batch):
        raise ValueError("load must return x, (x, y) or (x, y, sample_weight), not None")
    return batch


def naming(references: Contents, error: tf.errors.OpError) -> Exception:
    """The same error with the references in its message, as TensorFlow's seldom name the file."""
    return error_for(error.error_code, f"on the rows {_listed(references)}: {error.message}")


def _listed(references: Contents) -> str:
    rows = np.atleast_1d(references[0])
    shown = np.asarray(with_text_as_str(rows[:_MOST_LISTED])).tolist()
    more = len(rows) - len(shown)
    return ", ".join(map(str, shown)) + (f" and {more} more" if more else "")


def with_text_as_str(rows: Nest) -> Nest:
    """The same rows with text as str objects, which Keras needs and TensorFlow's lack."""

    def converted(array: Nest) -> Nest:
        is_text = isinstance(array, np.ndarray) and array.dtype.kind in "OSU"
        return np.frompyfunc(tf.compat.as_text, 1, 1)(array) if is_text else array

    return tf.nest.map_structure(converted, rows)


class UntracedError(Exception):
    """`load` has returned a batch that needs a new trace. Runs' journals pickle this class."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.spec = spec


class _Loading:
    """The graph that loads so many shards, each into variables on its own device."""

    def __init__(self, loader: Trace, placement: Placement, count: int) -> None:
        self.subgraph, build, program = Subgraph(), placement.session.builder, loader.program
        self._references: list[list[Tensor]] = []
        self._graphs: list[Graph] = []
        self.stored: list[list[Tensor]] = [[] for _ in program.results]
        for device in Cut(program, count=count).devices(placement):
            given = [placement.session.placeholder(it.dtypes[0], device) for it in program.inputs]
            cut = Cut(program, lane=placement.devices.index(device))
            graph = Graph(cut, placement, [[it] for it in given], self.subgraph)
            self._references.append(given)
            self._graphs.append(graph)
            kinds = leaves(loader.result_spec)
            for stored, tensor, kind in zip(self.stored, graph.results, kinds, strict=True):
                variable = build.variable(str(tensor), kind.dtype, device)
                write = build.add("AssignVariableOp", [variable, tensor], device, dtype=kind.dtype)
                self.subgraph.targets.append(write.node)
                self.subgraph.fetches.append(build.add("Shape", [tensor], device, T=kind.dtype))
                stored.append(build.add("ReadVariableOp", [variable], device, dtype=kind.dtype))

    def run(
        self, placement: Placement, parts: Sequence[Contents], key: int, in_order: bool = True
    ) -> list[Shapes]:
        feeds: dict[Tensor, np.ndarray] = {}
        for shard, (graph, part) in enumerate(zip(self._graphs, parts, strict=True)):
            feeds |= zip(self._references[shard], part, strict=True)
            feeds |= graph.feeds([], key, stream=shard + 1)
        call = placement.start(self.subgraph, feeds, in_order=in_order)
        shapes = [tuple(map(int, it)) for it in placement.wait(call)]
        count = len(self.stored)
        return [shapes[at : at + count] for at in range(0, len(shapes), count)]


@dataclass(frozen=True)
class LoadedStep:
    """A step on a batch of references. `cut_for` says how to run a batch of so many shards."""

    loader: Trace
    traces: tuple[Trace, ...]
    cut_for: Callable[[Trace, tuple[int, ...], int], Cut]
    references: Batch
    most_shards: int
    key: int
    has_fixed_shapes: bool  # The model's trace must then know the number of rows too.

    @property
    def programs(self) -> tuple[Program, ...]:
        return tuple(it.program for it in (self.loader, *self.traces))

    def kept(self, spool: Spool) -> Spooled:
        bare, references = replace(self, references=Batch([], ())), spool.put(self.references)
        return Spooled(lambda: replace(bare, references=references()))

    def start(self, placement: Placement) -> Call[Contents]:
        loading, shapes = self._load(placement)
        counts, with_rows = [it[0][0] for it in shapes], tuple(range(len(loading.stored)))
        rows = sum(counts) if self.has_fixed_shapes else None
        spec = _spec_with(self.loader.result_spec, rows, shapes[0])
        if not (trace := trace_for(spec, self.traces)):
            raise UntracedError(spec)
        cut = self.cut_for(trace, with_rows, len(counts) if counts[1:] else counts[0])
        counts = counts if counts[1:] else shares(counts[0], cut.count)
        return cut.start(placement, loading.stored, {}, counts, self.key)

    def _load(self, placement: Placement) -> tuple[_Loading, list[Shapes]]:
        """Loads shards that each have rows, and that could be joined into one batch."""
        # Only the first device may change variables, as a SeedGenerator in `load` does.
        count = 1 if self.loader.program.writes else min(self.most_shards, self.references.rows)
        parts = self._parts(count)
        while True:
            loading = self._loading(placement, len(parts))
            try:
                shapes = loading.run(placement, parts, self.key)
            except tf.errors.OpError as error:
                raise naming(self._first_failing(placement, parts), error) from None
            for each in shapes:
                if len({it[0] for it in each}) > 1:
                    raise ValueError(
                        "load must return a row for each example in every tensor, but returned"
                        f" tensors of the shapes {', '.join(map(str, each))}"
                    )
            filled = [part for part, it in zip(parts, shapes, strict=True) if it[0][0]]
            if not filled:
                raise ValueError(
                    f"load returned no rows for a whole batch: {_listed(self._parts(1)[0])}"
                )
            if len(filled) < len(parts):
                parts = filled
            elif len({tuple(it[1:] for it in each) for each in shapes}) > 1:
                parts = self._parts(1)  # It pads, say, and only the whole batch shows how far.
            else:
                return loading, shapes

    def _loading(self, placement: Placement, count: int) -> _Loading:
        return placement.session.once(
            (self.loader, count), lambda: _Loading(self.loader, placement, count)
        )

    def _first_failing(self, placement: Placement, parts: Sequence[Contents]) -> Contents:
        """The references of a shard that fails by itself, or else those of the whole batch."""
        for part in parts if parts[1:] else ():
            try:
                self._loading(placement, 1).run(placement, [part], self.key, in_order=False)
            except tf.errors.OpError:
                return part
        return self._parts(1)[0]

    def _parts(self, count: int) -> list[Contents]:
        pieces = self.references.pieces(count)
        return [[it[at] if it[1:] else it[0] for it in pieces] for at in range(count)]


def _spec_with(structure: Spec, rows: int | None, shapes: Shapes) -> Spec:
    kinds = zip(leaves(structure), shapes, strict=True)
    return rebuild(structure, [tf.TensorSpec([rows, *shape[1:]], it.dtype) for it, shape in kinds])
