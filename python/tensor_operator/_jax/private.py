"""Every use of JAX that differs between its releases, or that is private, is in this module."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

import jax
import numpy as np
import tensorflow as tf
from jax.extend.core import Jaxpr, JaxprEqn
from jax.typing import ArrayLike

from .._version_range import VersionRange

_THREEFRY = "key<fry>"


def check_version(version: str = jax.__version__) -> None:
    VersionRange("JAX", (0, 6), (0, 12)).check(version)


class Traced(NamedTuple):
    """A jaxpr, with the arrays that it captured."""

    jaxpr: Jaxpr
    constants: Sequence[ArrayLike]

    @staticmethod
    def of(given: object) -> "Traced":
        """Takes a jaxpr with or without its constants, which JAX 0.12 no longer tells apart."""
        return Traced(cast(Jaxpr, getattr(given, "jaxpr", given)), getattr(given, "consts", ()))


def is_key(array: object) -> bool:
    """Whether an array, or its type, is one of JAX's typed random keys."""
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def struct_of(abstract: object) -> jax.ShapeDtypeStruct:
    typed = cast(jax.ShapeDtypeStruct, abstract)
    return jax.ShapeDtypeStruct(typed.shape, typed.dtype, weak_type=typed.weak_type)


def without_key(struct: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    """The type of what `to_numbers` makes of an array of this type."""
    return jax.eval_shape(to_numbers, struct) if is_key(struct) else struct


def spec_of(abstract: object) -> tf.TensorSpec:
    """The tensor that holds an array of this type. A key is held as its numbers."""
    struct = without_key(struct_of(abstract))
    return tf.TensorSpec(struct.shape, tf.bool if struct.dtype == jax.float0 else struct.dtype)


def to_numbers(array: ArrayLike) -> ArrayLike:
    return jax.random.key_data(array) if is_key(array) else array


def numbers_of(array: ArrayLike) -> np.ndarray:
    return np.asarray(to_numbers(array))


def from_numbers(numbers: jax.Array, struct: jax.ShapeDtypeStruct) -> jax.Array:
    """The inverse of `to_numbers`, for an array of this type."""
    if not is_key(struct):
        return numbers
    return cast(jax.Array, jax.random.wrap_key_data(numbers, impl=struct.dtype._impl))


def draws_by_place(key: object) -> bool:
    """Whether the bits for a key of this type are what `bits` computes, as they are by default."""
    return str(struct_of(key).dtype) == _THREEFRY and bool(jax.threefry_partitionable.value)


def scopes_of(equation: JaxprEqn) -> list[str]:
    """The names around an equation, such as Keras' layers', and `transpose` within a gradient."""
    return re.findall(r"\w[\w.-]*", str(equation.source_info.name_stack), re.ASCII)


def static_arguments(function: object) -> tuple[Collection[int], Collection[str]]:
    """The places and the names of those arguments of a `jax.jit` function that are not traced."""
    given = vars(function)["_jit_info"]
    return given.static_argnums, given.static_argnames


def hoisted_constants(lowered: jax.stages.Lowered) -> Sequence[ArrayLike]:
    """The large constants that JAX 0.12 has made the first arguments of a module."""
    return getattr(lowered._lowering, "const_args", ())
