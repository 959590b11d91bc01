"""The rules for JAX's poolings, and for the gradient of a maximum over windows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from .movement import padded, reshaped, transposed, untransposed
from .values import HALVES, Equation, Rule, Shape, Value
from .windows import Windows

raw = tf.raw_ops


def _pooled_axes(equation: Equation) -> list[int]:
    """The axes that it pools along, or none if TensorFlow has no kernel for it."""
    sizes, strides = map(equation.numbers, ["window_dimensions", "window_strides"])
    each = enumerate(zip(sizes, strides, equation.rows("padding"), strict=True))
    axes = [at for at, (size, stride, edges) in each if size > 1 or stride > 1 or any(edges)]
    gaps = {*equation.numbers("base_dilation"), *equation.numbers("window_dilation")} - {1}
    has_kernel = not gaps and equation.dtype in (tf.float32, *HALVES)
    return axes if has_kernel and len(axes) <= 3 and 0 not in axes else []


@dataclass(frozen=True)
class _Pooling:
    """A pooling along some axes, as TensorFlow has it: between the examples and the channels."""

    order: Shape
    windows: Windows
    pooled: int  # This is how many axes it pools.
    made: Shape

    @staticmethod
    def of(equation: Equation, axes: Sequence[int], made: Shape) -> "_Pooling":
        def along(numbers: Sequence[int], neutral: int = 1) -> Shape:
            return (neutral,) * (len(axes) == 1) + tuple(numbers[it] for it in axes)

        sizes, strides = map(equation.numbers, ["window_dimensions", "window_strides"])
        lows, ones = along([it[0] for it in equation.rows("padding")], 0), along([1] * len(made))
        windows = Windows(along(sizes), along(strides), ones, lows, along(made))
        order = (0, *axes, *(it for it in range(1, len(made)) if it not in axes))
        return _Pooling(order, windows, len(axes), made)

    def maxima(self, value: Value) -> Value:
        return self._restored(Value.of(self._max_pool(value)[0]), self.made)

    def sums(self, value: Value) -> Value:
        value, given = self._arranged(value), self._attributes("VALID")
        tensor = padded(value, self.windows.edges_for(value.shape)).whole
        if value.rank == 4:
            means = raw.AvgPool(value=tensor, **given)
        else:
            means = raw.AvgPool3D(input=tensor, **given)
        return self._restored(Value.of(means * math.prod(self.windows.sizes)), self.made)

    def onto_maxima(self, gradient: Value, value: Value) -> Value:
        """Gives each window's gradient to the first of its largest elements. It takes two axes."""
        maxima, tensor, padding = self._max_pool(value)
        grad = self._arranged(gradient).whole
        given = {"orig_input": tensor, "orig_output": maxima, "grad": grad}
        result = self.windows.back_onto(
            self._arranged(value).shape,
            lambda *_: raw.MaxPoolGrad(**given, **self._attributes(padding)),
        )
        return self._restored(result, value.shape)

    def _max_pool(self, value: Value) -> tuple[tf.Tensor, tf.Tensor, str]:
        """Returns the op's result, its input and its padding."""
        if self not in value.poolings:
            lowest = Value.constant(-math.inf, tf.float32)
            tensor, padding = self.windows.over(self._arranged(value), lowest)
            op = raw.MaxPool if tensor.shape.rank == 4 else raw.MaxPool3D
            value.poolings[self] = op(input=tensor, **self._attributes(padding)), tensor, padding
        return value.poolings[self]

    def _arranged(self, value: Value) -> Value:
        shape = (value := transposed(value.cast(tf.float32), self.order)).shape
        spatial = (1,) * (self.pooled == 1) + shape[1 : self.pooled + 1]
        return reshaped(value, (shape[0], *spatial, math.prod(shape[self.pooled + 1 :])))

    def _restored(self, value: Value, shape: Shape) -> Value:
        return untransposed(reshaped(value, [shape[it] for it in self.order]), self.order)

    def _attributes(self, padding: str) -> dict[str, object]:
        sizes, strides = ([1, *it, 1] for it in (self.windows.sizes, self.windows.strides))
        return {"ksize": sizes, "strides": strides, "padding": padding}


def _pool(reduce: Callable[[_Pooling, Value], Value], equation: Equation) -> Value | None:
    if not (axes := _pooled_axes(equation)):
        return None
    pooling = _Pooling.of(equation, axes, equation.shape)
    return reduce(pooling, equation.inputs[0]).cast(equation.dtype)


def _max_pool_gradient(equation: Equation) -> Value | None:
    (gradient, value), axes = equation.inputs, _pooled_axes(equation)
    if not axes or str(equation.parameter("select_prim")) != "ge":
        return None
    made = list(gradient.shape)
    if len(axes) < 3:
        pooling = _Pooling.of(equation, axes, tuple(made))
        return pooling.onto_maxima(gradient, value).cast(equation.dtype)
    # For three axes, TensorFlow's kernel gives the gradient to every element of a tie. So the
    # maximum is taken within each plane, and then across the planes.
    across = _Pooling.of(equation, axes[:1], tuple(made))
    made[axes[0]] = value.shape[axes[0]]
    within = _Pooling.of(equation, axes[1:], tuple(made))
    gradient = across.onto_maxima(gradient, within.maxima(value))
    return within.onto_maxima(gradient, value).cast(equation.dtype)


RULES: dict[str, Rule] = {
    "reduce_window_max": partial(_pool, _Pooling.maxima),
    "reduce_window_sum": partial(_pool, _Pooling.sums),
    "select_and_scatter_add": _max_pool_gradient,
}
