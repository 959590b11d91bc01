"""Graphs that save and restore variables, for a task that can reach storage that the client cannot.

`tf.train.Checkpoint` opens its files in the client too, which has no s3://.
"""

from collections.abc import Mapping
from typing import Any

from ._tensorflow import tf


def _named(variables: Any) -> dict[str, Any]:
    pairs = variables.items() if isinstance(variables, Mapping) else enumerate(variables)
    named = {str(name): it if isinstance(it, tf.Variable) else it.value for name, it in pairs}
    if not named:
        raise ValueError("there are no variables to save or restore")
    return named


def saver(prefix: str, variables: Any) -> Any:
    named = _named(variables)

    def save() -> Any:
        tensors = [it.read_value() for it in named.values()]
        saved = tf.raw_ops.SaveV2(
            prefix=prefix,
            tensor_names=[*named],
            shape_and_slices=[""] * len(named),
            tensors=tensors,
        )
        with tf.control_dependencies([saved]):  # TensorFlow would otherwise prune this op.
            return tf.constant(True)

    return tf.function(save, autograph=False)


def restorer(prefix: str, variables: Any) -> Any:
    named = _named(variables)

    def restore() -> Any:
        tensors = tf.raw_ops.RestoreV2(
            prefix=prefix,
            tensor_names=[*named],
            shape_and_slices=[""] * len(named),
            dtypes=[it.dtype for it in named.values()],
        )
        # No variable changes unless all of them fit.
        fitting = [
            tf.ensure_shape(tensor, it.shape, name=f"shape_of_variable_{at}")
            for at, (tensor, it) in enumerate(zip(tensors, named.values(), strict=True))
        ]
        with tf.control_dependencies(fitting):
            for tensor, it in zip(fitting, named.values(), strict=True):
                it.assign(tensor)
        return True

    return tf.function(restore, autograph=False)
