"""The rule for JAX's random bits, by which a shard draws the very numbers of its own rows.

Each element is the Threefry-2x32 hash, by the key, of its place in the whole array.
"""

import math

import tensorflow as tf

from .._graph.opaque import compiled_noise
from .movement import reshaped, spread
from .values import Equation, Rule, Value

# These are Threefry's constants (Salmon and others, "Parallel random numbers", 2011).
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_INJECTIONS = 5


@compiled_noise
def _hash(first: tf.Tensor, second: tf.Tensor, row: tf.Tensor, within: tf.Tensor) -> tf.Tensor:
    """Threefry-2x32 of a key's two halves, each row's start, and each place within a row."""
    bitwise = tf.bitwise
    keys = [first, second, first ^ second ^ _PARITY]
    a, b = first, row + within + second
    for count in range(1, _INJECTIONS + 1):
        for by in _ROTATIONS[(count - 1) % 2]:
            a += b
            b = (bitwise.left_shift(b, by) | bitwise.right_shift(b, 32 - by)) ^ a
        a, b = a + keys[count % 3], b + keys[(count + 1) % 3] + count
    return a ^ b


def _random_bits(equation: Equation) -> Value | None:
    (key,), shape = equation.inputs, equation.shape or (1,)
    is_plain = key.shape == (2,) and equation.number("bit_width") <= 32
    is_one_stream = equation.parameter("num_streams") in (None, 1)
    if not (is_plain and is_one_stream and math.prod(shape) <= tf.int32.max):
        return None
    each = math.prod(shape[1:])
    rows = Value.of(tf.range(0, shape[0] * each, each)).cast(tf.uint32)
    within = reshaped(Value.of(tf.range(each)).cast(tf.uint32), (1, *shape[1:]))
    bits = _hash(*tf.unstack(key.whole), spread(rows, shape, [0]).small, within.small)
    bits.set_shape(shape)
    return reshaped(Value.of(bits), equation.shape).cast(equation.dtype)


RULES: dict[str, Rule] = {"random_bits": _random_bits}
