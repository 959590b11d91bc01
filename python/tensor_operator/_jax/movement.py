"""The rules for JAX's primitives that only move elements, and helpers that other rules share."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from .elementwise import selected
from .values import Equation, Rule, Shape, Value


def _reshape(tensor: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Reshapes with the first size left open, so that a shard needs no shape of its own."""
    if tuple(tensor.shape) == tuple(shape):
        return tensor
    return tf.reshape(tensor, tf.constant([-1, *shape[1:]] if shape else [], tf.int32))


def spread(value: Value, shape: Shape, axes: Sequence[int]) -> Value:
    """Broadcasts a value, whose axes become these of the result, in rising order."""
    if value.is_uniform:
        return value if shape == value.shape else Value(value.small, shape, value.scalar)
    sizes = dict(zip(axes, value.small.shape, strict=True))
    small = _reshape(value.small, [sizes.get(at, 1) for at in range(len(shape))])
    return value if shape == value.shape else Value(small, shape)


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    if value.is_uniform or shape == value.shape:
        return spread(value, shape, range(value.rank))
    if [it for it in shape if it != 1] != [it for it in value.shape if it != 1]:
        return Value.of(_reshape(value.whole, shape))
    sizes = (own for own, it in zip(value.small.shape, value.shape, strict=True) if it != 1)
    return Value(_reshape(value.small, [1 if it == 1 else next(sizes) for it in shape]), shape)


def transposed(value: Value, order: Sequence[int]) -> Value:
    shape = tuple(value.shape[it] for it in order)
    moved = [it for it in order if value.shape[it] != 1]
    if value.is_uniform or moved == sorted(moved):
        return reshaped(value, shape)
    return Value(tf.transpose(value.small, order), shape)


def untransposed(value: Value, order: Sequence[int]) -> Value:
    """The inverse of `transposed`: each axis goes to the place that `order` names."""
    return transposed(value, np.argsort(order).tolist())


def sliced(value: Value, ranges: Sequence[range]) -> Value:
    shape = tuple(map(len, ranges))
    if value.is_uniform or shape == value.shape:
        return spread(value, shape, range(value.rank))
    index = [
        slice(None) if size == 1 or len(it) == size else slice(it.start, it.stop, it.step)
        for it, size in zip(ranges, value.small.shape, strict=True)
    ]
    return Value(value.small[tuple(index)], shape)


def flipped(value: Value, axes: Sequence[int]) -> Value:
    """Reverses along these axes, or undoes a reversal, as of a kernel in a gradient."""
    origin = value.origin
    is_flipped = origin is not None and origin.primitive == "rev"
    if origin and is_flipped and sorted(origin.numbers("dimensions")) == sorted(axes):
        return origin.inputs[0]
    axes = [] if value.is_uniform else [it for it in axes if value.small.shape[it] != 1]
    return Value(tf.reverse(value.small, axes) if axes else value.small, value.shape)


def padded(value: Value, edges: Sequence[Sequence[int]], fill: Value | None = None) -> Value:
    """Adds so many elements before and after each axis. A negative number takes them away."""
    ranges = [
        range(max(0, -low), size + min(0, high))
        for size, (low, high) in zip(value.shape, edges, strict=True)
    ]
    shape = tuple(size + sum(it) for size, it in zip(value.shape, edges, strict=True))
    if not all(ranges):
        return spread(fill or Value.constant(0, value.dtype), shape, ())
    value, added = sliced(value, ranges), np.maximum(0, edges).tolist()
    return value if shape == value.shape else _pad(value, added, fill, shape)


def _pad(value: Value, edges: object, fill: Value | None, shape: Shape) -> Value:
    if fill is None or fill.is_zero:
        tensor = tf.raw_ops.Pad(input=value.whole, paddings=edges)
    else:
        tensor = tf.raw_ops.PadV2(input=value.whole, paddings=edges, constant_values=fill.small)
    tensor.set_shape(shape)
    return Value.of(tensor)


def dilated(value: Value, gaps: Sequence[int], fill: Value | None = None) -> Value:
    """Puts so many elements between neighbours along each axis."""
    for axis, gap in enumerate(gaps):
        before, size, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
        if gap and size > 1:
            value = reshaped(value, [*before, size, 1, math.prod(after)])
            value = padded(value, [(0, 0)] * (axis + 1) + [(0, gap), (0, 0)], fill)
            value = reshaped(value, [*before, size * (gap + 1), *after])
            value = padded(value, [(0, -gap * (at == axis)) for at in range(value.rank)])
    return value


def joined(values: Sequence[Value], axis: int) -> Value:
    values = [it for it in values if it.shape[axis]]
    return Value.of(tf.concat([it.whole for it in values], axis)) if values[1:] else values[0]


def split(value: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    if len(sizes) == 1:
        return [value]
    return [Value.of(it) for it in tf.split(value.whole, list(sizes), axis)]


def counting(shape: Shape, axis: int, dtype: tf.DType) -> Value:
    """An array in which each element is its own index along an axis."""
    return spread(Value.of(tf.range(shape[axis])).cast(dtype), shape, [axis])


def _broadcast(equation: Equation) -> Value | None:
    axes = equation.numbers("broadcast_dimensions")
    in_order = transposed(equation.inputs[0], np.argsort(axes).tolist())
    return spread(in_order, equation.shape, sorted(axes))


def _empty(equation: Equation) -> Value:
    """Zeros for an array whose elements may be anything, so that every run is the same."""
    equation.parameter("memory_space")
    return Value.constant(0, equation.dtype, equation.shape)


def _squeeze(equation: Equation) -> Value:
    equation.parameter("dimensions")
    return reshaped(equation.inputs[0], equation.shape)


def _reorder_and_reshape(equation: Equation) -> Value:
    (value,), order = equation.inputs, equation.numbers("dimensions")
    return reshaped(transposed(value, order) if order else value, equation.shape)


def _slice(equation: Equation) -> Value:
    (value,), ends = equation.inputs, map(equation.numbers, ["start_indices", "limit_indices"])
    strides = equation.numbers("strides") or (1,) * value.rank
    return sliced(value, list(map(range, *ends, strides)))


def _pad_and_dilate(equation: Equation) -> Value:
    (value, fill), rows = equation.inputs, equation.rows("padding_config")
    return padded(dilated(value, [it[2] for it in rows], fill), [it[:2] for it in rows], fill)


def _stack(equation: Equation) -> Value:
    return Value.of(tf.stack([it.whole for it in equation.inputs], equation.number("axis")))


def _unstack(equation: Equation) -> list[Value]:
    return list(map(Value.of, tf.unstack(equation.inputs[0].whole, axis=equation.number("axis"))))


def _tile(equation: Equation) -> Value | None:
    if equation.dtype == tf.uint16:  # TensorFlow has no kernel for it.
        return None
    return Value.of(tf.tile(equation.inputs[0].whole, equation.numbers("reps")))


def _starts(indices: Sequence[Value], shape: Shape, window: Shape) -> list[tf.Tensor]:
    """Where a window starts along each axis. XLA moves one that sticks out back inside."""

    def start(index: Value, room: int) -> tf.Tensor:
        if not room:
            return tf.constant(0)
        return tf.cast(tf.minimum(tf.maximum(index.cast(tf.int64).small, 0), room), tf.int32)

    return list(map(start, indices, (a - b for a, b in zip(shape, window, strict=True))))


def window_at(value: Value, indices: Sequence[Value], window: Shape) -> Value:
    if window == value.shape:
        return value
    sizes = [-1 if own == it else own for own, it in zip(window, value.shape, strict=True)]
    tensor = tf.slice(value.whole, tf.stack(_starts(indices, value.shape, window)), sizes)
    tensor.set_shape(window)
    return Value.of(tensor)


def updated_at(value: Value, update: Value, indices: Sequence[Value]) -> Value:
    if update.shape == value.shape:
        return update
    starts = _starts(indices, value.shape, update.shape)
    rooms = [a - b for a, b in zip(value.shape, update.shape, strict=True)]
    edges = tf.stack([[it, room - it] for it, room in zip(starts, rooms, strict=True)])
    placed = _pad(update, edges, None, value.shape)
    if value.is_zero:
        return placed
    window, whole = (
        tuple(size if room else 1 for size, room in zip(it.shape, rooms, strict=True))
        for it in (update, value)
    )
    inside = _pad(Value.constant(True, tf.bool, window), edges, None, whole)
    return selected(replace(inside, shape=value.shape), placed, value)


RULES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reorder_and_reshape,
    "squeeze": _squeeze,
    **dict.fromkeys(["empty", "empty2"], _empty),
    "rev": lambda it: flipped(it.inputs[0], it.numbers("dimensions")),
    "slice": _slice,
    "pad": _pad_and_dilate,
    "concatenate": lambda it: joined(it.inputs, it.number("dimension")),
    "split": lambda it: split(it.inputs[0], it.numbers("sizes"), it.number("axis")),
    "stack": _stack,
    "unstack": _unstack,
    "tile": _tile,
    "iota": lambda it: counting(it.shape, it.number("dimension"), it.dtype),
    "dynamic_slice": lambda it: window_at(it.inputs[0], it.inputs[1:], it.numbers("slice_sizes")),
    "dynamic_update_slice": lambda it: updated_at(it.inputs[0], it.inputs[1], it.inputs[2:]),
}
