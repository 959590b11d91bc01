"""The rules for `gather` and for its gradient, `scatter-add`.

They cover indices that each name one place, as in an embedding, and a single window, as in a slice.
"""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
import tensorflow as tf

from .elementwise import combined, selected
from .movement import (
    counting,
    reshaped,
    sliced,
    spread,
    transposed,
    untransposed,
    updated_at,
    window_at,
)
from .values import FLOATS, HALVES, INTEGERS, Equation, Rule, Shape, Value


@dataclass(frozen=True)
class _Lookup:
    """How a table's axes and the indices' make up what is gathered from it, or scattered into it.

    In TensorFlow's order, the table has the shared axes, one for all indexed ones, and the rest.
    What is gathered has the shared axes, the indices' other axes, and the rest.
    """

    table: Shape
    shared: Shape  # Each index looks only at its own place along these axes.
    indexed: Shape
    rest: Shape
    order: list[int]  # These axes of JAX's result come in TensorFlow's order, and then those of 1.
    places: Value  # These count along all indexed axes as one, and are moved inside if need be.
    is_inside: Value

    @staticmethod
    def of(equation: Equation, table: Shape, window: Shape) -> "_Lookup | None":
        """`window` is how much of each axis one index takes."""
        offsets, dropped, indexed, shared, own_shared = equation.rows("dimension_numbers")
        indices, every = equation.inputs[1], range(len(table))
        rest = tuple(it for it in every if it not in indexed + shared)
        if not indexed or any(window[it] != 1 for it in indexed) or set(rest) & set(dropped):
            return None
        own = [*own_shared, *(it for it in range(indices.rank - 1) if it not in own_shared)]
        kept = dict(zip((it for it in every if it not in dropped + shared), offsets, strict=True))
        outer = [it for it in range(len(own) + len(offsets)) if it not in offsets]
        order = [outer[it] for it in own] + [kept[it] for it in rest + indexed if it in kept]

        is_small = math.prod(table) <= tf.int32.max and indices.dtype == tf.int32
        indices = transposed(indices.cast(tf.int32 if is_small else tf.int64), [*own, len(own)])
        places, is_inside = None, None
        for axis, index in zip(indexed, tf.unstack(indices.whole, axis=-1), strict=True):
            inside = tf.minimum(tf.maximum(index, 0), table[axis] - 1)
            places = inside if places is None else places * table[axis] + inside
            is_inside = tf.equal(inside, index) & (True if is_inside is None else is_inside)
        return _Lookup(table, shared, indexed, rest, order, Value.of(places), Value.of(is_inside))

    def sizes(self, axes: Shape) -> Shape:
        return tuple(self.table[it] for it in axes)

    @property
    def count(self) -> int:
        return math.prod(self.sizes(self.indexed))


def _mode(equation: Equation) -> str:
    return str(equation.parameter("mode")).rpartition(".")[2]


def _only_start(equation: Equation) -> list[Value] | None:
    """Where the window starts along each axis, if there is just one, and it is never dropped."""
    (table, indices), indexed = equation.inputs[:2], equation.rows("dimension_numbers")[2]
    if math.prod(indices.shape[:-1]) > 1 or _mode(equation) == "FILL_OR_DROP" or not indexed:
        return None
    starts = dict(zip(indexed, tf.unstack(reshaped(indices, [len(indexed)]).whole), strict=True))
    return [Value.of(starts.get(at, tf.constant(0))) for at in range(table.rank)]


def _gather(equation: Equation) -> Value | None:
    table, window = equation.inputs[0], equation.numbers("slice_sizes")
    fill = cast(float, equation.parameter("fill_value"))
    if start := _only_start(equation):
        return reshaped(window_at(table, start, window), equation.shape)
    if not (lookup := _Lookup.of(equation, table.shape, window)):
        return None
    ranges = [range(window[at] if at in lookup.rest else it) for at, it in enumerate(table.shape)]
    table = transposed(sliced(table, ranges), lookup.shared + lookup.indexed + lookup.rest)
    shared, rest = len(lookup.shared), tuple(window[it] for it in lookup.rest)
    table = reshaped(table, (*table.shape[:shared], lookup.count, *rest))
    result = Value.of(
        tf.raw_ops.GatherV2(
            params=table.whole, indices=lookup.places.whole, axis=shared, batch_dims=shared
        )
    )
    if _mode(equation) == "FILL_OR_DROP":
        is_inside = spread(lookup.is_inside, result.shape, range(lookup.places.rank))
        result = selected(is_inside, result, Value.constant(fill, result.dtype))
    result = reshaped(result, [equation.shape[it] for it in lookup.order])
    return untransposed(result, lookup.order)


def _scatter_add(equation: Equation) -> Value | None:
    table, _, updates = equation.inputs
    offsets, dropped, _, shared, _ = equation.rows("dimension_numbers")
    sizes = (updates.shape[it] for it in offsets)
    window = tuple(1 if at in dropped + shared else next(sizes) for at in range(table.rank))
    if table.dtype not in FLOATS + INTEGERS:
        return None
    if start := _only_start(equation):
        zeros = Value.constant(0, table.dtype, table.shape)
        return _plus(table, updated_at(zeros, reshaped(updates, window), start))
    if not (lookup := _Lookup.of(equation, table.shape, window)):
        return None
    if (rest := lookup.sizes(lookup.rest)) != tuple(window[it] for it in lookup.rest):
        return None
    places, before = lookup.places, lookup.sizes(lookup.shared)
    updates = updates.cast(tf.float32 if table.dtype in HALVES else table.dtype)
    updates = reshaped(transposed(updates, lookup.order), places.shape + rest)
    is_kept = Value.constant(True, tf.bool) if _mode(equation) == "CLIP" else lookup.is_inside
    nowhere = Value.constant(-1, places.dtype)
    if before and math.prod(places.shape) == math.prod(before):
        # Each row has one update, as for a label. This way keeps the rows apart.
        shape, axis = (*before, lookup.count, *rest), len(before)
        places = reshaped(selected(is_kept, places, nowhere), before)
        every = counting(shape, axis, places.dtype)
        is_hit = combined(tf.equal, [spread(places, shape, range(axis)), every])
        updates = spread(reshaped(updates, (*before, 1, *rest)), shape, range(len(shape)))
        sums = selected(is_hit, updates, Value.constant(0, updates.dtype))
    else:
        if before:
            starts = np.arange(math.prod(before)).reshape(before) * lookup.count
            first = spread(Value.constant(starts, places.dtype), places.shape, range(len(before)))
            places = combined(tf.add, [places, first])
        places, count = selected(is_kept, places, nowhere), math.prod(before) * lookup.count
        sums = Value.of(tf.math.unsorted_segment_sum(updates.whole, places.whole, count))
    order = lookup.shared + lookup.indexed + lookup.rest
    return _plus(table, untransposed(reshaped(sums, lookup.sizes(order)), order).cast(table.dtype))


def _plus(table: Value, sums: Value) -> Value:
    return sums if table.is_zero else combined(tf.add, [table, sums])


RULES: dict[str, Rule] = {"gather": _gather, "scatter-add": _scatter_add}
