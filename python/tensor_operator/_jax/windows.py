"""The rules for JAX's convolutions and poolings.

JAX writes a convolution's gradients as more convolutions. Any of the three forms here computes the
same numbers, so the choice between them, which goes by the layout, only decides the speed.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import tensorflow as tf

from .movement import dilated, flipped, padded, reshaped, sliced, transposed, untransposed
from .values import FLOATS, HALVES, Equation, Rule, Shape, Value

raw = tf.raw_ops


@dataclass(frozen=True)
class _Windows:
    """Where the windows lie, along each axis between a tensor's examples and its channels."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    lows: Shape  # The first window starts so far before the tensor.
    counts: Shape

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * it + 1 for size, it in zip(self.sizes, self.dilations, strict=True)]

    @property
    def extents(self) -> list[int]:
        """How far they reach, from the start of the first to the end of the last."""
        each = zip(self.counts, self.strides, self.spans, strict=True)
        return [(count - 1) * stride + span for count, stride, span in each]

    def padding_for(self, shape: Shape) -> str | None:
        """TensorFlow's name for these windows on such a tensor. Its quick kernels need one."""
        axes = list(
            zip(shape[1:-1], self.strides, self.extents, self.lows, self.counts, strict=True)
        )
        if all(low == 0 and 0 <= size - extent < stride for size, stride, extent, low, _ in axes):
            return "VALID"
        is_same = all(
            count == -(-size // stride) and low == max(0, extent - size) // 2
            for size, stride, extent, low, count in axes
        )
        return "SAME" if is_same else None

    def edges_for(self, shape: Shape) -> list[tuple[int, int]]:
        """The padding after which the windows cover such a tensor exactly."""
        axes = zip(shape[1:-1], self.extents, self.lows, strict=True)
        return [(0, 0), *((low, extent - low - size) for size, extent, low in axes), (0, 0)]

    def over(self, value: Value, fill: Value | None = None) -> tuple[tf.Tensor, str]:
        """The input and the padding for an op with these windows."""
        if padding := self.padding_for(value.shape):
            return value.whole, padding
        return padded(value, self.edges_for(value.shape), fill).whole, "VALID"

    def back_onto(self, shape: Shape, compute: Callable[[Shape, str], tf.Tensor]) -> Value:
        """The gradient for an input of that shape, from an op that takes a shape and a padding."""
        if padding := self.padding_for(shape):
            return Value.of(compute(shape, padding))
        covered = compute((shape[0], *self.extents, shape[-1]), "VALID")
        return padded(Value.of(covered), [(-low, -high) for low, high in self.edges_for(shape)])

    def under_each_tap(self, value: Value, groups: int) -> Iterator[tf.Tensor]:
        """For each place in a window, what lies there in every window, with channels in groups.

        A convolution that TensorFlow has no kernel for is a product of matrices for each of these.
        """
        value = padded(value, self.edges_for(value.shape))
        for tap in itertools.product(*map(range, self.sizes)):
            axes = zip(tap, self.dilations, self.counts, self.strides, strict=True)
            ranges = [range(at * gap, at * gap + (n - 1) * by + 1, by) for at, gap, n, by in axes]
            under = sliced(value, [range(value.shape[0]), *ranges, range(value.shape[-1])])
            yield _in_groups(under, groups)

    def attributes(self, *, has_dilations: bool = True) -> dict[str, list[int]]:
        dilations = {"dilations": [1, *self.dilations, 1]} if has_dilations else {}
        return {"strides": [1, *self.strides, 1]} | dilations

    @property
    def suit_depthwise(self) -> bool:
        return len(self.sizes) == 2 and self.strides[0] == self.strides[1] and self.is_dense

    @property
    def is_dense(self) -> bool:
        return all(it == 1 for it in self.dilations)


def _in_groups(value: Value, groups: int) -> tf.Tensor:
    return reshaped(value, (*value.shape[:-1], groups, value.shape[-1] // groups)).whole


def _as_image(value: Value, order: Sequence[int], at: int = 1) -> Value:
    """Puts the axes in this order. A sequence gets a second spatial axis, of one, at this place."""
    value = transposed(value, order)
    return reshaped(value, (*value.shape[:at], 1, *value.shape[at:])) if value.rank == 3 else value


def _convolution(equation: Equation) -> Value | None:
    if not 3 <= len(equation.shape) <= 5 or equation.dtype not in FLOATS:
        return None
    lhs, rhs = (it.cast(equation.dtype) for it in equation.inputs)
    given, kernel, made = equation.rows("dimension_numbers")
    extra = 1 * (lhs.rank == 3)
    strides, gaps, dilations = (
        (1,) * extra + equation.numbers(it)
        for it in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    lows = (0,) * extra + tuple(it[0] for it in equation.rows("padding"))
    sizes = (1,) * extra + tuple(rhs.shape[it] for it in kernel[2:])
    counts = (1,) * extra + tuple(equation.shape[it] for it in made[2:])
    groups, batches = map(equation.number, ["feature_group_count", "batch_group_count"])
    between = [0, *(it - 1 for it in gaps), 0]
    windows, order = (
        _Windows(sizes, strides, dilations, lows, counts),
        [made[0], *made[2:], made[1]],
    )

    if batches > 1 or (given[1] == 0 and groups == 1):
        x = dilated(_as_image(lhs, [given[1], *given[2:], given[0]]), between)
        gradient = _as_image(rhs, [kernel[1], *kernel[2:], kernel[0]])
        windows, order = _Windows(counts, dilations, strides, lows, sizes), [*made[2:], *made[:2]]
        result = _kernel_gradient(x, gradient, windows, batches)
    else:
        x, quick = _as_image(lhs, [given[0], *given[2:], given[1]]), None
        is_flipped = rhs.origin is not None and rhs.origin.primitive == "rev"
        if set(strides) == {1} and (any(between) or is_flipped):
            weights = _as_image(flipped(rhs, kernel[2:]), [*kernel[2:], *kernel[:2]], 0)
            lows = tuple(span - 1 - low for span, low in zip(windows.spans, lows, strict=True))
            forward = _Windows(sizes, gaps, dilations, lows, x.shape[1:-1])
            quick = _input_gradient(x, weights, forward, counts, groups)
        weights = _as_image(rhs, [*kernel[2:], kernel[1], kernel[0]], 0)
        result = quick or _forward(dilated(x, between), weights, windows, groups)
    return untransposed(reshaped(result, [equation.shape[it] for it in order]), order)


def _forward(x: Value, weights: Value, windows: _Windows, groups: int) -> Value:
    if groups == 1 and (x.rank == 4 or windows.is_dense):
        op = raw.Conv2D if x.rank == 4 else raw.Conv3D
    elif groups == x.shape[-1] and windows.suit_depthwise:
        weights = reshaped(weights, (*windows.sizes, groups, weights.shape[-1] // groups))
        op = raw.DepthwiseConv2dNative
    else:
        taps = tf.unstack(reshaped(weights, (math.prod(windows.sizes), *weights.shape[-2:])).whole)
        products = (
            tf.einsum("n...gi,igo->n...go", under, _in_groups(Value.of(tap), groups))
            for under, tap in zip(windows.under_each_tap(x, groups), taps, strict=True)
        )
        return Value.of(reduce(tf.add, products))
    tensor, padding = windows.over(x)
    return Value.of(op(input=tensor, filter=weights.whole, padding=padding, **windows.attributes()))


def _input_gradient(
    gradient: Value, weights: Value, windows: _Windows, sizes: Shape, groups: int
) -> Value | None:
    is_depthwise = 1 < groups == gradient.shape[-1] == weights.shape[-2] and windows.suit_depthwise
    if not (is_depthwise or (groups == 1 and windows.is_dense)):
        return None
    op = raw.Conv2DBackpropInput if gradient.rank == 4 else raw.Conv3DBackpropInputV2
    op = raw.DepthwiseConv2dNativeBackpropInput if is_depthwise else op
    given = {"filter": weights.whole, "out_backprop": gradient.whole, **windows.attributes()}
    return windows.back_onto(
        (gradient.shape[0], *sizes, weights.shape[-2]),
        lambda shape, padding: op(input_sizes=shape, padding=padding, **given),
    )


def _kernel_gradient(x: Value, gradient: Value, windows: _Windows, groups: int) -> Value:
    if groups == 1 and windows.is_dense:
        op = raw.Conv2DBackpropFilter if x.rank == 4 else raw.Conv3DBackpropFilterV2
    elif groups == x.shape[-1] and windows.suit_depthwise:
        op = raw.DepthwiseConv2dNativeBackpropFilter
    else:
        axes, given = "dhw"[-len(windows.sizes) :], _in_groups(gradient, groups)
        equation, taps = f"n{axes}gi,n{axes}go->igo", windows.under_each_tap(x, groups)
        return Value.of(tf.stack([tf.einsum(equation, it, given) for it in taps]))
    tensor, padding = windows.over(x)
    sizes = [*windows.sizes, x.shape[-1], gradient.shape[-1] // groups]
    given = {"out_backprop": gradient.whole, "padding": padding, **windows.attributes()}
    return Value.of(op(input=tensor, filter_sizes=sizes, **given))


@dataclass(frozen=True)
class _Pooling:
    """A pooling along some axes, as TensorFlow has it: between the examples and the channels."""

    order: Shape
    windows: _Windows
    pooled: int  # This is how many axes it pools.

    @staticmethod
    def of(equation: Equation, given: Shape, made: Shape) -> "_Pooling | None":
        sizes, strides = map(equation.numbers, ["window_dimensions", "window_strides"])
        edges, every = equation.rows("padding"), range(len(given))
        axes = [at for at in every if sizes[at] > 1 or strides[at] > 1 or any(edges[at])]
        gaps = {*equation.numbers("base_dilation"), *equation.numbers("window_dilation")} - {1}
        if (
            gaps
            or not 0 < len(axes) <= 3
            or 0 in axes
            or equation.dtype not in (tf.float32, *HALVES)
        ):
            return None

        def along(numbers: Sequence[int], neutral: int = 1) -> Shape:
            return (neutral,) * (len(axes) == 1) + tuple(numbers[it] for it in axes)

        lows, ones = along([it[0] for it in edges], 0), along([1] * len(given))
        windows = _Windows(along(sizes), along(strides), ones, lows, along(made))
        return _Pooling((0, *axes, *(it for it in every[1:] if it not in axes)), windows, len(axes))

    def given(self, value: Value) -> Value:
        shape = (value := transposed(value.cast(tf.float32), self.order)).shape
        spatial = (1,) * (self.pooled == 1) + shape[1 : self.pooled + 1]
        return reshaped(value, (shape[0], *spatial, math.prod(shape[self.pooled + 1 :])))

    def result(self, value: Value, equation: Equation) -> Value:
        value = reshaped(value, [equation.shape[it] for it in self.order])
        return untransposed(value, self.order).cast(equation.dtype)

    def attributes(self, padding: str) -> dict[str, object]:
        strides = self.windows.attributes(has_dilations=False)
        return {"ksize": [1, *self.windows.sizes, 1], "padding": padding, **strides}

    def maxima(self, value: Value) -> tuple[tf.Tensor, tf.Tensor, str]:
        """Also returns the op's input and its padding, which its gradient needs."""
        if self not in value.poolings:
            lowest = Value.constant(-math.inf, tf.float32)
            tensor, padding = self.windows.over(self.given(value), lowest)
            op = raw.MaxPool if tensor.shape.rank == 4 else raw.MaxPool3D
            value.poolings[self] = op(input=tensor, **self.attributes(padding)), tensor, padding
        return value.poolings[self]


def _max_pool(equation: Equation) -> Value | None:
    if not (pooling := _Pooling.of(equation, equation.inputs[0].shape, equation.shape)):
        return None
    return pooling.result(Value.of(pooling.maxima(equation.inputs[0])[0]), equation)


def _sum_pool(equation: Equation) -> Value | None:
    if not (pooling := _Pooling.of(equation, equation.inputs[0].shape, equation.shape)):
        return None
    value = pooling.given(equation.inputs[0])
    tensor, given = (
        padded(value, pooling.windows.edges_for(value.shape)).whole,
        pooling.attributes("VALID"),
    )
    mean = (
        raw.AvgPool(value=tensor, **given)
        if value.rank == 4
        else raw.AvgPool3D(input=tensor, **given)
    )
    return pooling.result(Value.of(mean * math.prod(pooling.windows.sizes)), equation)


def _max_pool_gradient(equation: Equation) -> Value | None:
    pooling = _Pooling.of(equation, equation.shape, equation.inputs[0].shape)
    if not pooling or str(equation.parameter("select_prim")) != "ge":
        return None
    gradient, x = map(pooling.given, equation.inputs)
    maxima, tensor, padding = pooling.maxima(equation.inputs[1])
    op = raw.MaxPoolGrad if x.rank == 4 else raw.MaxPool3DGrad
    given = {"orig_input": tensor, "orig_output": maxima, "grad": gradient.whole}
    result = pooling.windows.back_onto(
        x.shape, lambda *_: op(**given, **pooling.attributes(padding))
    )
    return pooling.result(result, equation)


RULES: dict[str, Rule] = {
    "conv_general_dilated": _convolution,
    "reduce_window_max": _max_pool,
    "reduce_window_sum": _sum_pool,
    "select_and_scatter_add": _max_pool_gradient,
}
