"""Opaque functions, which are not inlined, as cutting has a rule for each as a whole."""

from collections.abc import Callable

import tensorflow as tf

from .nodes import CALLS, Node

# Cutting hands this function one shard's rows at a time, which is the one place where a cut changes
# a result.
MEAN_OF_SHARD = "mean_of_shard"
# This function makes noise, each element from the same element of its inputs. XLA compiles it, as
# its hundred ops would each be a pass over memory.
NOISE = "compiled_noise"


def is_opaque(function: str) -> bool:
    return MEAN_OF_SHARD in function or NOISE in function


def calls(node: Node, name: str) -> bool:
    return node.op in CALLS and name in node.attr["f"].func.name


def mean_of_shard(rows: tf.Tensor) -> tf.Tensor:
    """Gives each row the mean of its shard's rows."""

    def spread(it: tf.Tensor) -> tf.Tensor:
        return tf.broadcast_to(tf.reduce_mean(it, 0, keepdims=True), tf.shape(it))

    spread.__name__ = MEAN_OF_SHARD
    spec = tf.TensorSpec([None, *rows.shape[1:]], rows.dtype)
    mean = tf.function(spread, input_signature=[spec], autograph=False)(rows)
    mean.set_shape(rows.shape)
    return mean


def compiled_noise(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Decorates a function of uint32 tensors that broadcast, and has it traced for any shapes."""
    function.__name__ = NOISE
    specs = [tf.TensorSpec(None, tf.uint32)] * function.__code__.co_argcount
    compiled: Callable[..., tf.Tensor] = tf.function(
        function, input_signature=specs, autograph=False, jit_compile=True
    )
    return compiled
