"""The rule for JAX's convolutions.

JAX writes a convolution's gradients as more convolutions. Any of the three forms here computes the
same numbers, so the choice between them, which goes by the layout, only decides the speed.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce

import tensorflow as tf

from .movement import dilated, flipped, padded, reshaped, sliced, transposed, untransposed
from .values import FLOATS, Equation, Rule, Shape, Value
from .windows import Windows

raw = tf.raw_ops


def _in_groups(value: Value, groups: int) -> tf.Tensor:
    return reshaped(value, (*value.shape[:-1], groups, value.shape[-1] // groups)).whole


def _under_each_tap(windows: Windows, value: Value, groups: int) -> Iterator[tf.Tensor]:
    """For each place in a window, what lies there in every window, with channels in groups.

    A convolution that TensorFlow has no kernel for is a product of matrices for each of these.
    """
    value = padded(value, windows.edges_for(value.shape))
    for tap in itertools.product(*map(range, windows.sizes)):
        axes = zip(tap, windows.dilations, windows.counts, windows.strides, strict=True)
        ranges = [range(at * gap, at * gap + (n - 1) * by + 1, by) for at, gap, n, by in axes]
        under = sliced(value, [range(value.shape[0]), *ranges, range(value.shape[-1])])
        yield _in_groups(under, groups)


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
    windows = Windows(sizes, strides, dilations, lows, counts)
    order = [made[0], *made[2:], made[1]]

    if batches > 1 or (given[1] == 0 and groups == 1):
        x = dilated(_as_image(lhs, [given[1], *given[2:], given[0]]), between)
        gradient = _as_image(rhs, [kernel[1], *kernel[2:], kernel[0]])
        windows, order = Windows(counts, dilations, strides, lows, sizes), [*made[2:], *made[:2]]
        result = _kernel_gradient(x, gradient, windows, batches)
    else:
        x, quick = _as_image(lhs, [given[0], *given[2:], given[1]]), None
        is_flipped = rhs.origin is not None and rhs.origin.primitive == "rev"
        if set(strides) == {1} and (any(between) or is_flipped):
            weights = _as_image(flipped(rhs, kernel[2:]), [*kernel[2:], *kernel[:2]], 0)
            lows = tuple(span - 1 - low for span, low in zip(windows.spans, lows, strict=True))
            forward = Windows(sizes, gaps, dilations, lows, x.shape[1:-1])
            quick = _input_gradient(x, weights, forward, counts, groups)
        weights = _as_image(rhs, [*kernel[2:], kernel[1], kernel[0]], 0)
        result = quick or _forward(dilated(x, between), weights, windows, groups)
    return untransposed(reshaped(result, [equation.shape[it] for it in order]), order)


def _forward(x: Value, weights: Value, windows: Windows, groups: int) -> Value:
    if groups == 1 and (x.rank == 4 or windows.is_dense):
        op = raw.Conv2D if x.rank == 4 else raw.Conv3D
    elif groups == x.shape[-1] and windows.suit_depthwise:
        weights = reshaped(weights, (*windows.sizes, groups, weights.shape[-1] // groups))
        op = raw.DepthwiseConv2dNative
    else:
        taps = tf.unstack(reshaped(weights, (math.prod(windows.sizes), *weights.shape[-2:])).whole)
        products = (
            tf.einsum("n...gi,igo->n...go", under, _in_groups(Value.of(tap), groups))
            for under, tap in zip(_under_each_tap(windows, x, groups), taps, strict=True)
        )
        return Value.of(reduce(tf.add, products))
    tensor, padding = windows.over(x)
    return Value.of(op(input=tensor, filter=weights.whole, padding=padding, **windows.attributes()))


def _input_gradient(
    gradient: Value, weights: Value, windows: Windows, sizes: Shape, groups: int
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


def _kernel_gradient(x: Value, gradient: Value, windows: Windows, groups: int) -> Value:
    if groups == 1 and windows.is_dense:
        op = raw.Conv2DBackpropFilter if x.rank == 4 else raw.Conv3DBackpropFilterV2
    elif groups == x.shape[-1] and windows.suit_depthwise:
        op = raw.DepthwiseConv2dNativeBackpropFilter
    else:
        axes, given = "dhw"[-len(windows.sizes) :], _in_groups(gradient, groups)
        equation, taps = f"n{axes}gi,n{axes}go->igo", _under_each_tap(windows, x, groups)
        return Value.of(tf.stack([tf.einsum(equation, it, given) for it in taps]))
    tensor, padding = windows.over(x)
    sizes = [*windows.sizes, x.shape[-1], gradient.shape[-1] // groups]
    given = {"out_backprop": gradient.whole, "padding": padding, **windows.attributes()}
    return Value.of(op(input=tensor, filter_sizes=sizes, **given))


RULES: dict[str, Rule] = {"conv_general_dilated": _convolution}
