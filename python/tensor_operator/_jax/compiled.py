"""Has a worker's XLA compile and run a piece of JAX, which travels as StableHLO."""

import re
from collections.abc import Callable, Sequence

import jax
import tensorflow as tf

from .._errors import UnportableError
from . import private
from .portable import portable
from .values import Value
from .xla import call_stablehlo

# The oldest worker, TensorFlow 2.19, reads no later version. Newer ones read earlier versions too.
STABLEHLO = "1.8.0"
# Any other custom call names a function within jaxlib, which no worker has.
_CALLS_IN_XLA = {"Sharding"}


def compiled(
    name: str,
    function: Callable[..., Sequence[jax.Array]],
    structs: Sequence[jax.ShapeDtypeStruct],
    inputs: Sequence[tf.Tensor],
) -> list[tf.Tensor]:
    """Calls a function of arrays of these types. `name` is for its node and for its errors."""

    def of_numbers(*numbers: jax.Array) -> Sequence[object]:
        return [*map(private.to_numbers, function(*map(private.from_numbers, numbers, structs)))]

    given = map(private.without_key, structs)
    # Without a custom call, what is lowered for the CPU suits a GPU too.
    lowered = jax.jit(of_numbers, keep_unused=True).trace(*given).lower(lowering_platforms=("cpu",))
    module = lowered.as_text()
    if calls := {*re.findall(r"custom_call @\"?([\w.$]+)", module)} - _CALLS_IN_XLA:
        kind = "a host callback" if "callback" in min(calls) else "a custom call"
        raise UnportableError(f"{name} needs {kind}, {min(calls)}, which only jaxlib has")
    try:
        written = portable(module, STABLEHLO)
    except ValueError as error:
        raise UnportableError(
            f"{name} cannot be written in StableHLO {STABLEHLO}, which is what workers read,"
            f" because of {error}"
        ) from None
    arrays = map(private.numbers_of, private.hoisted_constants(lowered))
    constants = [Value.constant(it, tf.as_dtype(it.dtype)).whole for it in arrays]
    specs = [tf.TensorSpec(it.shape, it.dtype) for it in lowered.out_info]
    node = re.sub(r"\W", "_", name.split()[-1], flags=re.ASCII)
    return call_stablehlo(node, written, [*constants, *inputs], specs)
