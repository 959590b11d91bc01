"""The rules for JAX's primitives that work on each element by itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import jax.numpy as jnp
import numpy as np
import tensorflow as tf

from .values import (
    FLOATS,
    HALVES,
    INTEGERS,
    MOST_BROADCAST_AXES,
    NARROW_INTEGERS,
    Equation,
    Rule,
    Value,
)

raw = tf.raw_ops
Function = Callable[..., tf.Tensor]


def combined(function: Function, inputs: Sequence[Value]) -> Value:
    """Applies an op that broadcasts its inputs."""
    shape = np.broadcast_shapes(*(it.shape for it in inputs))
    if len(shape) > MOST_BROADCAST_AXES:
        inputs = [
            it if it.is_uniform else Value.of(replace(it, shape=shape).whole) for it in inputs
        ]
    return Value(function(*(it.small for it in inputs)), shape)


def _by_type(
    floats: Function | None = None,
    integers: Function | None = None,
    truths: Function | None = None,
    *,
    has_halves: bool = False,
) -> Callable[[Equation], Value | None]:
    """A rule with an op for each kind of input. Other widths are computed in a wider one."""

    def rule(equation: Equation) -> Value | None:
        dtype = equation.inputs[0].dtype
        if dtype in FLOATS:
            function, working = floats, tf.float32 if dtype in HALVES and not has_halves else dtype
        elif dtype in INTEGERS + NARROW_INTEGERS:
            function, working = integers, dtype if dtype in INTEGERS else tf.int64
        else:
            function, working = truths if dtype == tf.bool else None, dtype
        if function is None:
            return None
        return combined(function, [it.cast(working) for it in equation.inputs]).cast(equation.dtype)

    return rule


def _arithmetic(function: Function, truths: Function | None = None) -> Rule:
    return _by_type(function, function, truths, has_halves=True)


def _bitwise(function: Function, truths: Function) -> Rule:
    return lambda it: combined(truths if it.dtype == tf.bool else function, it.inputs)


def _shift(function: Function, fits: Callable[[tf.DType], bool]) -> Rule:
    """A rule for shifts, except where TensorFlow and XLA differ: past the width, or on signs."""

    def rule(equation: Equation) -> Value | None:
        by = equation.inputs[1].scalar
        is_within = by is not None and 0 <= by < 8 * equation.dtype.size
        return combined(function, equation.inputs) if is_within and fits(equation.dtype) else None

    return rule


def _add(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Adds, and uses BiasAdd for a bias, which is twice as fast as broadcasting."""
    is_bias = (
        a.shape.rank == b.shape.rank > 1
        and 1 < b.shape.num_elements() == a.shape[-1] == b.shape[-1]
    )
    if is_bias and a.shape != b.shape and a.dtype == tf.float32:
        return raw.BiasAdd(value=a, bias=tf.reshape(b, [-1]))
    return raw.AddV2(x=a, y=b)


def _quotient(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Divides integers as XLA does: towards zero, and with -1 for a division by zero."""
    is_zero, one = tf.equal(b, 0), tf.constant(1, b.dtype)
    return tf.where(is_zero, -one, raw.Div(x=a, y=tf.where(is_zero, one, b)))


def _power(equation: Equation) -> Value | None:
    exponent = equation.number("y")

    def power(base: tf.Tensor) -> tf.Tensor:
        factors, count = [], abs(exponent)
        while count:
            factors += [base] * (count % 2)
            count //= 2
            base = tf.square(base) if count else base
        product = reduce(tf.multiply, factors) if factors else tf.ones_like(base)
        return tf.math.reciprocal(product) if exponent < 0 else product

    return _by_type(power, power)(equation)


def _round(equation: Equation) -> Value | None:
    def away_from_zero(x: tf.Tensor) -> tf.Tensor:
        whole = tf.floor(size := tf.abs(x))
        return tf.sign(x) * (whole + tf.cast(size - whole >= 0.5, x.dtype))

    is_to_even = equation.number("rounding_method") == 1
    return _by_type(tf.math.rint if is_to_even else away_from_zero)(equation)


def _convert(equation: Equation) -> Value | None:
    (value,), dtype = equation.inputs, equation.dtype
    if not {value.dtype, dtype} <= {tf.bool, *FLOATS, *INTEGERS, *NARROW_INTEGERS}:
        return None
    if value.dtype.is_floating and dtype.is_integer:
        return value.cast(tf.float64).each(lambda it: _saturated(it, dtype))
    if value.scalar is not None and dtype != value.dtype:
        return Value.constant(value.scalar.astype(dtype.as_numpy_dtype), dtype, value.shape)
    return value.cast(dtype)


def _saturated(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Casts to an integer as XLA does: NaN to 0, and what is out of range to the nearest bound."""
    most = min(float(dtype.max), math.nextafter(2.0**63, 0))
    within = tf.maximum(tf.minimum(x, tf.constant(most, x.dtype)), tf.constant(dtype.min, x.dtype))
    within = tf.where(tf.math.is_nan(x), tf.zeros_like(x), within)
    return tf.where(
        x > tf.constant(most, x.dtype), tf.constant(dtype.max, dtype), tf.cast(within, dtype)
    )


def _bitcast(equation: Equation) -> Value | None:
    (value,), dtype = equation.inputs, equation.dtype
    is_alike = value.dtype.size == dtype.size
    return value.each(lambda it: tf.bitcast(it, dtype)) if is_alike else None


def selected(condition: Value, chosen: Value, other: Value) -> Value:
    """`where` on values. If one side is zero it is a product, which is several times as quick."""
    if chosen.dtype in (tf.float32, tf.float64) and (chosen.is_zero or other.is_zero):
        if chosen.is_zero:
            condition, chosen, other = condition.each(tf.logical_not), other, chosen
        product = combined(tf.math.multiply_no_nan, [chosen, condition.cast(chosen.dtype)])
        return replace(product, shape=np.broadcast_shapes(product.shape, other.shape))
    return combined(tf.where, [condition, chosen, other])


def _select(equation: Equation) -> Value:
    which, result, *cases = equation.inputs
    if which.dtype == tf.bool:
        return selected(which, cases[0], result) if cases else result
    for at, case in enumerate(cases, 1):
        result = selected(
            combined(tf.greater_equal, [which, Value.constant(at, which.dtype)]), case, result
        )
    return result


def _polynomial(equation: Equation) -> Value | None:
    """Evaluates a polynomial, given x and then the coefficients from the constant one on."""
    equation.parameter("unroll")
    return _by_type(lambda x, *each: reduce(lambda total, it: total * x + it, each[::-1]))(equation)


def _reduce_precision(equation: Equation) -> Value | None:
    """Skips a rounding to the array's own type, which `jax.checkpoint` adds."""
    if not equation.dtype.is_floating:
        return None
    own = jnp.finfo(equation.dtype.as_numpy_dtype)
    wanted = tuple(map(equation.number, ["exponent_bits", "mantissa_bits"]))
    return equation.inputs[0] if wanted == (own.nexp, own.nmant) else None


def _inverse_erf(x: tf.Tensor) -> tf.Tensor:
    """erfinv in float64, as TensorFlow's float32 kernel is far off near 0 and near 1."""
    return tf.cast(tf.math.erfinv(tf.cast(x, tf.float64)), x.dtype)


_OF_FLOATS = """
    acos acosh asin asinh atan atan2 atanh ceil cos cosh digamma erf erfc exp expm1 floor is_finite
    lgamma log log1p rsqrt sin sinh sqrt tan tanh
""".split()  # noqa: SIM905
RULES: dict[str, Rule] = {
    **{name: _by_type(getattr(tf.math, name)) for name in _OF_FLOATS},
    "logistic": _by_type(tf.sigmoid),
    "exp2": _by_type(lambda it: tf.exp(it * math.log(2))),
    "log2": _by_type(lambda it: tf.math.log(it) / math.log(2)),
    "one_minus_square": _by_type(lambda it: (1 + it) * (1 - it)),
    "reduce_precision": _reduce_precision,
    "polynomial": _polynomial,
    "erf_inv": _by_type(_inverse_erf),
    "pow": _by_type(tf.pow),
    "integer_pow": _power,
    "round": _round,
    **dict.fromkeys(["add", "add_any"], _arithmetic(_add)),
    "sub": _arithmetic(tf.subtract),
    "mul": _arithmetic(tf.multiply),
    "div": _by_type(tf.realdiv, _quotient, has_halves=True),
    "rem": _by_type(lambda a, b: raw.TruncateMod(x=a, y=b), lambda a, b: a - _quotient(a, b) * b),
    "neg": _arithmetic(tf.negative),
    "abs": _arithmetic(tf.abs),
    "sign": _arithmetic(tf.sign),
    "square": _arithmetic(tf.square),
    "max": _arithmetic(tf.maximum, tf.logical_or),
    "min": _arithmetic(tf.minimum, tf.logical_and),
    "clamp": _arithmetic(lambda low, x, high: tf.minimum(tf.maximum(x, low), high)),
    "eq": _arithmetic(tf.equal, tf.equal),
    "ne": _arithmetic(tf.not_equal, tf.not_equal),
    "lt": _arithmetic(tf.less),
    "le": _arithmetic(tf.less_equal),
    "gt": _arithmetic(tf.greater),
    "ge": _arithmetic(tf.greater_equal),
    "and": _bitwise(tf.bitwise.bitwise_and, tf.logical_and),
    "or": _bitwise(tf.bitwise.bitwise_or, tf.logical_or),
    "xor": _bitwise(tf.bitwise.bitwise_xor, tf.not_equal),
    "not": _bitwise(tf.bitwise.invert, tf.logical_not),
    "shift_left": _shift(tf.bitwise.left_shift, lambda _: True),
    "shift_right_logical": _shift(tf.bitwise.right_shift, lambda it: it.is_unsigned),
    "shift_right_arithmetic": _shift(tf.bitwise.right_shift, lambda it: not it.is_unsigned),
    "convert_element_type": _convert,
    "bitcast_convert_type": _bitcast,
    "select_n": _select,
}
