"""The arrays of a jaxpr while it is translated, and one primitive with its inputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from .._tensorflow import CLIENT_DEVICE

Shape = tuple[int, ...]
FLOATS = (tf.float16, tf.bfloat16, tf.float32, tf.float64)
HALVES = (tf.float16, tf.bfloat16)
INTEGERS = (tf.int32, tf.int64)
# TensorFlow lacks most arithmetic on these, which is therefore done on int64.
NARROW_INTEGERS = (tf.int8, tf.uint8, tf.int16, tf.uint16, tf.uint32)
MOST_BROADCAST_AXES = 5  # TensorFlow's kernels stop there.
# A larger constant is sent to each worker once, rather than with every graph.
_MOST_INLINED_ELEMENTS = 1024
# These parameters leave a result as it is, up to rounding, or only repeat its shape or its type.
_HARMLESS = frozenset(
    {"sharding", "out_sharding", "weak_type", "precision", "accuracy", "preferred_element_type"}
    | {"unique_indices", "indices_are_sorted", "update_jaxpr", "update_consts", "index_dtype"}
    | {"shape", "new_sizes", "dtype", "new_dtype", "out_dtype"}
)


@dataclass(frozen=True, eq=False)
class Value:
    """An array, as a tensor that broadcasts to it.

    JAX spells every broadcast out and leaves it to XLA to skip them. TensorFlow's ops broadcast by
    themselves, so we put each one off until an op needs the whole array.
    """

    small: tf.Tensor  # This is a scalar, or else it has the array's rank.
    shape: Shape
    scalar: np.ndarray | None = None  # Every element is this, if that is known.
    origin: Equation | None = None  # This is the equation that computed it.
    # A cache of the array's max poolings, which their gradients need again.
    poolings: dict[Hashable, tuple[tf.Tensor, tf.Tensor, str]] = field(
        default_factory=dict, init=False
    )

    @staticmethod
    def of(tensor: tf.Tensor) -> Value:
        return Value(tensor, tuple(tensor.shape))

    @staticmethod
    def constant(array: ArrayLike, dtype: tf.DType, shape: Shape | None = None) -> Value:
        array = np.asarray(array, dtype.as_numpy_dtype)
        if array.size <= _MOST_INLINED_ELEMENTS:
            tensor = tf.constant(array, dtype)
        else:
            with tf.init_scope(), tf.device(CLIENT_DEVICE):
                tensor = tf.constant(array, dtype)
            tensor = tf.identity(tensor)
        return Value(tensor, array.shape if shape is None else shape, None if array.ndim else array)

    @property
    def dtype(self) -> tf.DType:
        return self.small.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_uniform(self) -> bool:
        return bool(self.small.shape.rank == 0)

    @property
    def is_zero(self) -> bool:
        return self.scalar is not None and not any(self.scalar.tobytes())

    @cached_property
    def whole(self) -> tf.Tensor:
        if tuple(self.small.shape) == self.shape:
            return self.small
        if self.is_uniform or self.rank <= MOST_BROADCAST_AXES:
            return tf.broadcast_to(self.small, self.shape)
        return tf.tile(self.small, np.floor_divide(self.shape, self.small.shape).tolist())

    def each(self, function: Callable[[tf.Tensor], tf.Tensor]) -> Value:
        """Applies a function of each element."""
        return Value(function(self.small), self.shape)

    def cast(self, dtype: tf.DType) -> Value:
        return self if dtype == self.dtype else self.each(lambda it: tf.cast(it, dtype))


@dataclass(eq=False)
class Equation:
    """One use of a primitive. It notes which parameters a rule has read."""

    primitive: str
    inputs: Sequence[Value]
    results: Sequence[tf.TensorSpec]
    _parameters: Mapping[str, object]
    _read: set[str] = field(default_factory=set)

    @property
    def shape(self) -> Shape:
        return tuple(self.results[0].shape)

    @property
    def dtype(self) -> tf.DType:
        return self.results[0].dtype

    def parameter(self, name: str) -> object:
        self._read.add(name)
        return self._parameters.get(name)

    def number(self, name: str) -> int:
        return int(cast(int, self.parameter(name)))

    def numbers(self, name: str) -> Shape:
        return tuple(map(int, cast(Sequence[int] | None, self.parameter(name)) or ()))

    def rows(self, name: str) -> list[Shape]:
        """A parameter that has a few numbers for each axis, as a padding does."""
        return [tuple(map(int, it)) for it in cast(Sequence[Sequence[int]], self.parameter(name))]

    @property
    def is_understood(self) -> bool:
        """Whether every parameter that is set has been read. A new JAX may have added one."""
        given = {name for name, it in self._parameters.items() if it is not None}
        return given <= self._read | _HARMLESS


# A rule returns None for a case that it does not cover, which XLA then runs.
Rule = Callable[[Equation], Value | Sequence[Value] | None]
