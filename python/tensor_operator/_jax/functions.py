"""Makes a `tf.function` of a `jax.jit` function, for `map` and `submit`.

The worker's XLA compiles it whole, as JAX's would.
"""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import jax
import numpy as np
import tensorflow as tf
from jax.typing import ArrayLike

from .._tensorflow import CLIENT_DEVICE, PolymorphicFunction, view_of
from . import private
from .compiled import compiled
from .values import Value

_known = weakref.WeakKeyDictionary[Callable[..., object], dict[Hashable, "Converted"]]()


@dataclass(frozen=True)
class Converted:
    """One trace of a function, which takes and returns the leaves of its pytrees."""

    function: PolymorphicFunction
    results: object  # A pytree of the results' types.

    def rebuild(self, tensors: object) -> object:
        structs, tree = jax.tree.flatten(self.results)
        arrays = [jax.numpy.asarray(view_of(it)) for it in cast(Sequence[tf.Tensor], tensors)]
        return jax.tree.unflatten(tree, map(private.from_numbers, arrays, structs))


def convert(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[Converted, list[np.ndarray]]:
    """Returns the trace for these arguments, and its inputs. The caller holds `change_lock`."""
    places, names = private.static_arguments(function)
    given: dict[int | str, object] = dict([*enumerate(args), *kwargs.items()])
    fixed = {*names, *(it + len(args) * (it < 0) for it in places)}
    static = {key: it for key, it in given.items() if key in fixed}
    keys = [it for it in given if it not in static]
    leaves, tree = jax.tree.flatten([given[it] for it in keys])
    structs = [private.struct_of(jax.typeof(it)) for it in leaves]

    def of_leaves(*arrays: jax.Array) -> object:
        every = static | dict(zip(keys, jax.tree.unflatten(tree, arrays), strict=True))
        # Within the `jit`, the arrays that it captured would be part of the module's text.
        plain = vars(function)["__wrapped__"]
        return plain(*(every[at] for at in range(len(args))), **{it: every[it] for it in kwargs})

    key = (tree, *keys, *structs, *((name, type(it), it) for name, it in static.items()))
    if key not in (traces := _known.setdefault(function, {})):
        name = getattr(function, "__name__", "function")
        traces[key] = _converted(f"the function {name}", of_leaves, structs)
    return traces[key], list(map(_input_for, leaves, structs))


def _input_for(leaf: ArrayLike, struct: jax.ShapeDtypeStruct) -> np.ndarray:
    numbers = private.numbers_of(leaf)
    return numbers if private.is_key(struct) else numbers.astype(struct.dtype)


def _converted(
    name: str, function: Callable[..., object], structs: Sequence[jax.ShapeDtypeStruct]
) -> Converted:
    private.check_version()
    closed, results = jax.make_jaxpr(function, return_shape=True)(*structs)
    jaxpr, constants = private.Traced.of(closed)
    types = [*(private.struct_of(it.aval) for it in jaxpr.constvars), *structs]

    def evaluate(*arrays: jax.Array) -> Sequence[jax.Array]:
        return jax.core.eval_jaxpr(jaxpr, arrays[: len(constants)], *arrays[len(constants) :])

    def call(*inputs: tf.Tensor) -> list[tf.Tensor]:
        dtypes = (private.spec_of(it).dtype for it in types)
        captured = map(Value.constant, map(private.numbers_of, constants), dtypes)
        return compiled(name, evaluate, types, [*(it.whole for it in captured), *inputs])

    traced = tf.function(call, list(map(private.spec_of, structs)), autograph=False)
    with tf.device(CLIENT_DEVICE):
        traced.get_concrete_function()
    return Converted(traced, results)
