"""Follows shapes through a graph: the sizes that it computes, and the dimensions that they give.

TensorFlow's own inference knows a dimension's number or nothing. This also knows that one is, say,
three times the number of rows.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import tensorflow as tf

from .node_info import MOST_SIZES, Axes, Dimensions, NodeInfo, Sizes, UnknownError, Value
from .nodes import StaticShape
from .sizes import Size, Symbolic, is_multiple, plus, product, quotient, times, unknown_size

_INTEGERS = (tf.int32, tf.int64)
# One subscript of a slice, as NumPy has it: an index, a range, or None for a new axis.
Subscript = int | Symbolic | slice | None


def values_of(info: NodeInfo) -> Sequence[Value | None]:
    """What is known of the elements of each output, if they are a few integers."""
    node = info.node
    if node.op in _VALUES and all(it in _INTEGERS for it in node.dtypes):
        # NumPy raises these for operands that the op itself will refuse.
        with suppress(UnknownError, ValueError, IndexError, ZeroDivisionError):
            result = _VALUES[node.op](info)
            values = result if isinstance(result, tuple) else (result,)
            return [it if isinstance(it, Axes) else _if_telling(it) for it in values]
    return [None] * len(node.dtypes)


def inferred(
    info: NodeInfo, ties: Sequence[Sequence[tuple[int, Size]]], values: Sequence[Value | None]
) -> list[Dimensions | None]:
    """Each output's dimensions. `ties` pairs their axes with inputs' sizes that they follow."""
    sizes = None
    if info.node.op in _DIMENSIONS:
        with suppress(UnknownError):
            sizes = _DIMENSIONS[info.node.op](info)
    stated = {axis: it for axis, it in enumerate(sizes or []) if it is not None and it != -1}
    candidates = [*stated.items(), *(it for each in ties for it in each if it[0] not in stated)]
    found = []
    for shape, value in zip(info.node.shapes, values, strict=True):
        if isinstance(value, np.ndarray):
            shape = value.shape
        elif shape is None and sizes is not None:
            shape = (None,) * len(sizes)
        found.append(merged(shape, candidates, info.rows))
    return found


def merged(
    static: StaticShape, candidates: Sequence[tuple[int, Size]], rows: int | Symbolic
) -> Dimensions | None:
    """A tensor's dimensions, given sizes that its axes equal or, if those differ, broadcast to."""

    def size_of(axis: int, traced: int | None) -> int | Symbolic:
        sizes = [it for at, it in candidates if at == axis and it is not None]
        for size in sizes:
            if isinstance(size, Symbolic) and is_multiple(size, rows):
                return size  # It is not 1, so it is not the one that is broadcast.
        numbers = [it for it in [traced, *sizes] if isinstance(it, int) and it != 1]
        if traced == 1 or numbers:
            return 1 if traced == 1 else numbers[0]
        others = set(sizes) - {1} or set(sizes)
        return others.pop() if len(others) == 1 else unknown_size()

    return None if static is None else tuple(map(size_of, range(len(static)), static))


def reshaped(info: NodeInfo) -> list[Size]:
    """A Reshape's dimensions, with the one that it leaves open worked out."""
    sizes = list(info.sizes(1).flat)
    if -1 in sizes:
        given = info.dimensions[0]
        others = product(it for it in sizes if it != -1)
        sizes[sizes.index(-1)] = None if given is None else quotient(product(given), others)
    return sizes


def subscripts(info: NodeInfo, rank: int) -> list[tuple[int, Subscript]]:
    """A StridedSlice's subscripts with the ellipsis written out, each after its place in `end`."""
    begin, end, strides = (
        [unknown_size() if it is None else it for it in info.sizes(at).flat] for at in (1, 2, 3)
    )

    def has(mask: str, at: int) -> bool:
        return bool(info.number(f"{mask}_mask") >> at & 1)

    named = sum(not has("ellipsis", at) and not has("new_axis", at) for at in range(len(begin)))
    rest: list[tuple[int, Subscript]] = [(-1, slice(None, None, 1))] * (rank - named)
    found: list[tuple[int, Subscript]] = []
    for at, (start, stop, stride) in enumerate(zip(begin, end, strides, strict=True)):
        if has("ellipsis", at):
            found, rest = found + rest, []
        elif has("new_axis", at):
            found.append((at, None))
        elif has("shrink_axis", at):
            found.append((at, start))
        else:
            ends = (None if has("begin", at) else start, None if has("end", at) else stop)
            found.append((at, slice(*ends, stride)))
    return found + rest


def _if_telling(value: Sizes | Sequence[Size] | Size) -> Sizes | None:
    array = np.array(value, object)
    is_blank = array.size and all(it is None for it in array.flat)
    may_wrap = any(isinstance(it, int) and abs(it) > tf.int32.max for it in array.flat)
    return None if is_blank or may_wrap or array.size > MOST_SIZES else array


def _all(info: NodeInfo, end: int | None = None) -> list[Sizes]:
    return [info.sizes(at) for at in range(len(info.node.inputs))[:end]]


def _each(function: Callable[[Size, Size], Size]) -> Callable[[NodeInfo], Sizes]:
    return lambda info: np.frompyfunc(function, 2, 1)(*_all(info))


def _of_numbers(function: Callable[[int, int], int]) -> Callable[[Size, Size], Size]:
    return lambda a, b: function(a, b) if isinstance(a, int) and isinstance(b, int) else None


def _floor_quotient(a: Size, b: Size) -> Size:
    return a // b if isinstance(a, int) and isinstance(b, int) else quotient(a, b)


def _constant(info: NodeInfo) -> Sizes:
    tensor = info.node.attr["value"].tensor
    if tf.TensorShape(tensor.tensor_shape).num_elements() > MOST_SIZES:
        raise UnknownError
    return np.array(tf.make_ndarray(tensor).tolist(), object)


def _few(numbers: Sequence[int]) -> list[int]:
    if len(numbers[: MOST_SIZES + 1]) > MOST_SIZES:
        raise UnknownError
    return list(numbers)


def _filled(info: NodeInfo) -> Sizes:
    shape = info.integers(0)
    _few(range(int(np.prod(shape))))
    return np.full(shape, info.sizes(1), object)


def _strided_slice(info: NodeInfo) -> Sizes:
    index = tuple(it for _, it in subscripts(info, info.rank(0)))
    parts = [[it.start, it.stop, it.step] if isinstance(it, slice) else [it] for it in index]
    if any(isinstance(it, Symbolic) for part in parts for it in part):
        raise UnknownError
    return np.array(info.sizes(0)[index], np.object_)  # type: ignore[index]


def _slice(info: NodeInfo) -> Sizes:
    ranges = zip(info.integers(1), info.integers(2), strict=True)
    return info.sizes(0)[tuple(slice(at, None if n == -1 else at + n) for at, n in ranges)]


def _gather(info: NodeInfo) -> Sizes:
    if info.number("batch_dims") or min(info.integers(1), default=0) < 0:
        raise UnknownError
    return np.take(info.sizes(0), info.sizes(1).astype(int), info.integers(2)[0])


def _product(info: NodeInfo) -> Sizes:
    if info.rank(0) != 1 or not info.integers(1):
        raise UnknownError
    return np.full([1] * info.flag("keep_dims"), product(info.sizes(0)), object)


def _stitch(info: NodeInfo) -> list[Size]:
    count = info.number("N")
    found: dict[int, Size] = {}
    for at in range(count):
        found.update(zip(info.integers(at), info.sizes(count + at).flat, strict=True))
    return [found.get(at) for at in _few(range(max(found, default=-1) + 1))]


def _concat_offsets(info: NodeInfo) -> tuple[list[Size], ...]:
    shapes = _all(info)[1:]
    axis, offsets = info.axis(0, len(shapes[0])), []
    reached: Size = 0
    for shape in shapes:
        offsets.append([reached if at == axis else 0 for at in range(len(shape))])
        reached = plus(reached, shape[axis])
    return tuple(offsets)


def _broadcast(info: NodeInfo) -> list[tuple[Size, Size]]:
    """The dimensions of two shapes, side by side as broadcasting has them."""
    a, b = (list(it.flat) for it in _all(info))
    return list(zip([1] * (len(b) - len(a)) + a, [1] * (len(a) - len(b)) + b, strict=True))


def _broadcast_shape(info: NodeInfo) -> list[Size]:
    return [b if a == 1 else a if b in (1, a) else None for a, b in _broadcast(info)]


def _gradient_axes(info: NodeInfo) -> tuple[list[int] | Axes, ...]:
    """The axes along which each of two shapes is broadcast, which are those where it has a 1.

    Where both have a 1, the op may differ from this. A gradient's sum over such an axis adds
    nothing up, and is reshaped afterwards, so that makes no difference.
    """

    def is_kept(own: Size, other: Size) -> bool:
        if isinstance(own, Symbolic):
            return info.holds_rows(own) or other in (own, 1)
        return own not in (1, None)

    def axes(sides: Sequence[tuple[Size, Size]]) -> list[int] | Axes:
        summed = [at for at, (own, _) in enumerate(sides) if own == 1]
        kept = [at for at, side in enumerate(sides) if is_kept(*side)]
        is_settled = len(summed) + len(kept) == len(sides)
        return summed if is_settled else Axes(frozenset(summed), frozenset(kept))

    pairs = _broadcast(info)
    return axes(pairs), axes([(b, a) for a, b in pairs])


_Result = Sizes | Sequence[Size] | Size
_VALUES: dict[str, Callable[[NodeInfo], _Result | tuple[_Result | Axes, ...]]] = {
    "Const": _constant,
    "Shape": lambda it: list(it.shape(0)),
    "Size": lambda it: product(it.shape(0)),
    "Rank": lambda it: it.rank(0),
    "Identity": lambda it: it.sizes(0),
    "Cast": lambda it: it.sizes(0),
    "Pack": lambda it: np.stack(_all(it), it.number("axis")),
    "Unpack": lambda it: tuple(np.moveaxis(it.sizes(0), it.number("axis"), 0)),
    "ConcatV2": lambda it: np.concatenate(_all(it, -1), it.integers(-1)[0]),
    "StridedSlice": _strided_slice,
    "Slice": _slice,
    "GatherV2": _gather,
    "Reshape": lambda it: it.sizes(0).reshape(it.integers(1)),
    "ExpandDims": lambda it: np.expand_dims(it.sizes(0), it.integers(1)[0]),
    "Squeeze": lambda it: it.sizes(0).squeeze(tuple(it.node.attr["squeeze_dims"].list.i) or None),
    "Transpose": lambda it: it.sizes(0).transpose(it.integers(1)),
    "Fill": _filled,
    "Range": lambda it: _few(range(*(it.integers(at)[0] for at in range(3)))),
    "Prod": _product,
    "Mul": _each(times),
    "AddV2": _each(plus),
    "Sub": _each(partial(plus, sign=-1)),
    "FloorDiv": _each(_floor_quotient),
    "FloorMod": _each(_of_numbers(int.__mod__)),
    "Maximum": _each(_of_numbers(max)),
    "Minimum": _each(_of_numbers(min)),
    "InvertPermutation": lambda it: np.argsort(it.integers(0)).tolist(),
    "DynamicStitch": _stitch,
    "ConcatOffset": _concat_offsets,
    "BroadcastArgs": _broadcast_shape,
    "BroadcastGradientArgs": _gradient_axes,
}
SIZE_ARITHMETIC = frozenset(_VALUES)


def _given(at: int) -> Callable[[NodeInfo], list[Size]]:
    return lambda info: list(info.sizes(at).flat)


def _concatenated(info: NodeInfo) -> list[Size]:
    axis = info.axis(-1, info.rank(0))
    total: Size = 0
    for at in range(info.number("N")):
        total = plus(total, info.shape(at)[axis])
    return [total if at == axis else None for at in range(info.rank(0))]


def _reduced(info: NodeInfo) -> list[Size]:
    axes = {it % max(info.rank(0), 1) for it in info.integers(1)}
    sizes = [1 if at in axes else it for at, it in enumerate(info.shape(0))]
    return [it for at, it in enumerate(sizes) if at not in axes or info.flag("keep_dims")]


def _regrouped(scale: Callable[[Size, Size], Size]) -> Callable[[NodeInfo], list[Size]]:
    """A dilated convolution moves blocks of its image onto the first axis, and then back."""
    return lambda it: [scale(it.shape(0)[0], product(it.integers(1))), *[None] * (it.rank(0) - 1)]


def _counted(info: NodeInfo) -> list[Size]:
    is_plain = info.integers(0) + info.integers(2) == [0, 1]
    return [info.sizes(1).item() if is_plain else None]


# These ops read the shape of their result from this input.
SHAPE_INPUTS = {
    **dict.fromkeys(["Fill", "StridedSliceGrad", "AvgPoolGrad", "AvgPool3DGrad"], 0),
    **dict.fromkeys(["Conv2DBackpropInput", "Conv3DBackpropInputV2"], 0),
    **dict.fromkeys(["DepthwiseConv2dNativeBackpropInput"], 0),
    **dict.fromkeys(["StatelessRandomUniformV2", "StatelessRandomNormalV2"], 0),
    **dict.fromkeys(["StatelessTruncatedNormalV2", "StatelessRandomUniformIntV2"], 0),
    "BroadcastTo": 1,
    "Slice": 2,
    "ScatterNd": 2,
}
_DIMENSIONS: dict[str, Callable[[NodeInfo], Sequence[Size]]] = {
    **{op: _given(at) for op, at in SHAPE_INPUTS.items()},
    **dict.fromkeys(
        ["Softmax", "LogSoftmax", "Cumsum", "Cumprod", "CumulativeLogsumexp"],
        lambda it: it.shape(0),
    ),
    **dict.fromkeys(["ReverseV2", "Roll", "StatelessShuffle"], lambda it: it.shape(0)),
    **dict.fromkeys(["TensorScatterUpdate", "TensorScatterAdd"], lambda it: it.shape(0)),
    "Reshape": reshaped,
    "ConcatV2": _concatenated,
    "Tile": lambda it: [times(*pair) for pair in zip(it.shape(0), it.sizes(1).flat, strict=False)],
    "Range": _counted,
    "Sum": _reduced,
    "SpaceToBatchND": _regrouped(times),
    "BatchToSpaceND": _regrouped(quotient),
    "UnsortedSegmentSum": lambda it: [it.sizes(2).item(), *it.shape(0)[it.rank(1) :]],
}
