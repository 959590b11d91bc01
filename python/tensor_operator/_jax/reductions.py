"""The rules for JAX's primitives that combine elements along axes, products of matrices too."""

from collections.abc import Callable, Sequence
from string import ascii_letters
from typing import cast

import tensorflow as tf

from .movement import reshaped, transposed
from .values import FLOATS, HALVES, INTEGERS, NARROW_INTEGERS, Equation, Rule, Value

Reduce = Callable[..., tf.Tensor]
Pair = tuple[Sequence[int], Sequence[int]]
_MOST_AXES = 8  # TensorFlow transposes no more.


def _widened(value: Value) -> Value | None:
    """The value in a type that TensorFlow reduces, and in which a long sum keeps its precision."""
    if value.dtype in HALVES + NARROW_INTEGERS:
        return value.cast(tf.float32 if value.dtype in HALVES else tf.int64)
    return value if value.dtype in FLOATS + INTEGERS else None


def _reduction(numbers: Reduce | None, truths: Reduce | None = None) -> Rule:
    def rule(equation: Equation) -> Value | None:
        (given,), axes = equation.inputs, equation.numbers("axes")
        if all(given.shape[it] == 1 for it in axes):
            return reshaped(given, equation.shape)
        value, reduce = (given, truths) if given.dtype == tf.bool else (_widened(given), numbers)
        return value and reduce and Value.of(reduce(value.whole, axes)).cast(equation.dtype)

    return rule


def _place_of(find: Reduce) -> Rule:
    def rule(equation: Equation) -> Value | None:
        (given,), (axis,) = equation.inputs, equation.numbers("axes")
        value = given.cast(tf.int32) if given.dtype == tf.bool else _widened(given)
        if value is None:
            return None
        place = find(value.whole, axis)
        if value.dtype.is_floating:  # For JAX the first NaN wins, and TensorFlow passes over it.
            is_nan = tf.math.is_nan(value.whole)
            first = tf.argmax(tf.cast(is_nan, tf.int32), axis)
            place = tf.where(tf.reduce_any(is_nan, axis), first, place)
        return Value.of(place).cast(equation.dtype)

    return rule


def _running(accumulate: Reduce) -> Rule:
    def rule(equation: Equation) -> Value | None:
        if not (value := _widened(equation.inputs[0])):
            return None
        axis, is_reversed = equation.number("axis"), bool(equation.parameter("reverse"))
        return Value.of(accumulate(value.whole, axis, reverse=is_reversed)).cast(equation.dtype)

    return rule


def _largest(equation: Equation) -> list[Value] | None:
    value, axis = _widened(equation.inputs[0]), equation.parameter("axis")
    if not value or axis not in (None, value.rank - 1):
        return None
    equation.parameter("is_stable")  # TensorFlow's always is.
    found = map(Value.of, tf.math.top_k(value.whole, equation.number("k")))
    return [it.cast(spec.dtype) for it, spec in zip(found, equation.results, strict=True)]


def _product(equation: Equation, order: Sequence[int] | None = None) -> Value | None:
    """A `dot_general`, whose result has its axes in this order."""
    types = {equation.dtype, *(it.dtype for it in equation.inputs)}
    if not types <= {*FLOATS} or any(it.rank > _MOST_AXES for it in equation.inputs):
        return None
    working = (
        equation.dtype if len(types) == 1 else max([tf.float32, *types], key=lambda it: it.size)
    )
    a, b = (it.cast(working).whole for it in equation.inputs)
    summed, shared = cast(tuple[Pair, Pair], equation.parameter("dimension_numbers"))
    first, second = list(ascii_letters[: a.shape.rank]), list(ascii_letters[::-1][: b.shape.rank])
    for own, other in [*zip(*summed, strict=True), *zip(*shared, strict=True)]:
        second[other] = first[own]
    result = [first[it] for it in shared[0]]
    result += [it for it in first + second if (it in first) != (it in second)]
    result = [result[it] for it in order] if order else result
    if len(first) == len(second) == len(result) == 2 and not shared[0]:
        if result[0] in second:
            a, b, first, second = b, a, second, first
        tensor = tf.matmul(a, b, first[0] != result[0], second[1] != result[1])
    else:
        terms = ("".join(it) for it in (first, second, result))
        tensor = tf.raw_ops.Einsum(inputs=[a, b], equation="{},{}->{}".format(*terms))
    return Value.of(tensor).cast(equation.dtype)


def _transpose(equation: Equation) -> Value | None:
    """Transposes. A product, such as a weight's gradient, is computed in that order instead."""
    (value,), order = equation.inputs, equation.numbers("permutation")
    if value.origin and value.origin.primitive == "dot_general" and value.rank == 2:
        return _product(value.origin, order)
    return transposed(value, order)


RULES: dict[str, Rule] = {
    "reduce_sum": _reduction(tf.reduce_sum),
    "reduce_prod": _reduction(tf.reduce_prod),
    "reduce_max": _reduction(tf.reduce_max, tf.reduce_any),
    "reduce_min": _reduction(tf.reduce_min, tf.reduce_all),
    "reduce_and": _reduction(None, tf.reduce_all),
    "reduce_or": _reduction(None, tf.reduce_any),
    "argmax": _place_of(tf.argmax),
    "argmin": _place_of(tf.argmin),
    "cumsum": _running(tf.cumsum),
    "cumprod": _running(tf.math.cumprod),
    "top_k": _largest,
    "dot_general": _product,
    "transpose": _transpose,
}
