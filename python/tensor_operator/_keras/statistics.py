"""BatchNormalization by each shard's own rows, for `statistics="shard"`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from . import private

if TYPE_CHECKING:
    from keras import KerasTensor, Model
    from keras.layers import BatchNormalization

Array: TypeAlias = "KerasTensor"  # This is a tensor of whichever backend Keras has.


@contextmanager
def statistics_by_shard(model: Model, mean_of_shard: Callable[[Array], Array]) -> Iterator[None]:
    """Replaces the `call` of the model's plain BatchNormalization layers, for a trace."""
    kind = private.keras().layers.BatchNormalization
    with ExitStack() as replaced:
        for layer in private.layers_of(model):
            is_plain = isinstance(layer, kind) and type(layer).call is kind.call
            if is_plain and not layer.synchronized and not getattr(layer, "renorm", False):
                call = partial(_call, layer, mean_of_shard)
                replaced.enter_context(private.replacing(layer, "call", call))
        yield


def _call(
    layer: BatchNormalization,
    mean_of_shard: Callable[[Array], Array],
    inputs: Array,
    training: bool | None = None,
    mask: Array | None = None,
) -> Array:
    ops, rank = private.keras().ops, len(inputs.shape)
    channel = layer.axis % rank
    if not (training and layer.trainable and channel):
        return type(layer).call(layer, inputs, training=training, mask=mask)
    dtype = "float64" if ops.dtype(inputs) == "float64" else "float32"
    x, within_a_row = ops.cast(inputs, dtype), [it for it in range(1, rank) if it != channel]

    def mean_of(values: Array) -> Array:
        return mean_of_shard(ops.mean(values, within_a_row, keepdims=True))

    def average(values: Array) -> Array:
        if mask is None:
            return mean_of(values)
        counted = ops.cast(mask, dtype)[..., None] * ops.ones_like(values)
        share = mean_of(counted)
        return mean_of(values * counted) / ops.where(share == 0, 1.0, share)

    def along_channels(variable: Array) -> Array:
        return ops.reshape(
            ops.cast(variable, dtype), [-1 if it == channel else 1 for it in range(rank)]
        )

    mean = average(x)
    variance = average(ops.square(x - ops.stop_gradient(mean)))
    for moving, new in [(layer.moving_mean, mean), (layer.moving_variance, variance)]:
        of_batch = ops.mean(new, [0, *within_a_row])
        moving.assign(ops.cast(moving, dtype) * layer.momentum + of_batch * (1 - layer.momentum))
    factor = ops.rsqrt(variance + layer.epsilon) * (
        along_channels(layer.gamma) if layer.scale else 1
    )
    offset = (along_channels(layer.beta) if layer.center else 0) - mean * factor
    return ops.cast(x * factor + offset, layer.compute_dtype)
