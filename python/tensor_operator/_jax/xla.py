"""The TensorFlow op by which a worker's XLA runs a StableHLO module. This needs no JAX."""

import re
from collections.abc import Sequence

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

STABLEHLO_NODE = "stablehlo_"  # The name of a node that `call_stablehlo` makes starts with this.


def call_stablehlo(
    name: str, module: bytes, inputs: Sequence[tf.Tensor], results: Sequence[tf.TensorSpec]
) -> list[tf.Tensor]:
    """In a trace, has XLA run a module's `main` on whichever device the node gets."""
    outputs = gen_xla_ops.xla_call_module(
        args=inputs,
        version=9,  # This is the latest calling convention that TensorFlow 2.19 knows.
        module=module,
        Sout=[it.shape for it in results],
        Tout=[it.dtype for it in results],
        platforms=["CPU"],
        disabled_checks=["platform"],
        name=f"{STABLEHLO_NODE}{name}",
    )
    return list(outputs) if results else []


def failing_stablehlo(error: BaseException) -> str | None:
    """The name that `call_stablehlo` was given, if the error is from its node."""
    found = re.search(rf"\b{STABLEHLO_NODE}(\w+?)(_\d+)*\b", str(error))
    return found[1] if found else None
