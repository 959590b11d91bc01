"""BatchNormalization by each shard's own rows, for `statistics="shard"`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import tensorflow as tf

from .._graph.tracing import MEAN_OF_SHARD
from . import private

if TYPE_CHECKING:
    from keras import Model
    from keras.layers import BatchNormalization


@contextmanager
def statistics_by_shard(model: Model) -> Iterator[None]:
    """While a model is traced in here, its plain BatchNormalization layers are ours."""
    kind = private.keras().layers.BatchNormalization
    with ExitStack() as replaced:
        for layer in private.layers_of(model):
            is_plain = isinstance(layer, kind) and type(layer).call is kind.call
            if is_plain and not layer.synchronized and not getattr(layer, "renorm", False):
                replaced.enter_context(private.replacing(layer, "call", partial(_call, layer)))
        yield


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _mean_of_shard(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """Gives each row the mean of its shard's rows. Its gradient is the same thing again."""

    def spread(it: tf.Tensor) -> tf.Tensor:
        return tf.broadcast_to(tf.reduce_mean(it, 0, keepdims=True), tf.shape(it))

    spread.__name__ = MEAN_OF_SHARD
    spec = tf.TensorSpec([None, *rows.shape[1:]], rows.dtype)
    mean = tf.function(spread, input_signature=[spec], autograph=False)(tf.stop_gradient(rows))
    mean.set_shape(rows.shape)
    return mean, _mean_of_shard


def _call(
    layer: BatchNormalization,
    inputs: tf.Tensor,
    training: bool | None = None,
    mask: tf.Tensor | None = None,
) -> tf.Tensor:
    rank = inputs.shape.rank
    channel = layer.axis % rank
    if not (training and layer.trainable and channel):
        return type(layer).call(layer, inputs, training=training, mask=mask)
    x = tf.cast(inputs, tf.float64 if inputs.dtype == tf.float64 else tf.float32)
    within_a_row = [it for it in range(1, rank) if it != channel]

    def mean_of(values: tf.Tensor) -> tf.Tensor:
        return _mean_of_shard(tf.reduce_mean(values, within_a_row, keepdims=True))

    def average(values: tf.Tensor) -> tf.Tensor:
        if mask is None:
            return mean_of(values)
        counted = tf.cast(mask, x.dtype)[..., None] * tf.ones_like(values)
        return tf.math.divide_no_nan(mean_of(values * counted), mean_of(counted))

    def along_channels(variable: tf.Tensor) -> tf.Tensor:
        shape = [-1 if it == channel else 1 for it in range(rank)]
        return tf.reshape(tf.cast(variable, x.dtype), shape)

    mean = average(x)
    variance = average(tf.math.squared_difference(x, tf.stop_gradient(mean)))
    for moving, new in [(layer.moving_mean, mean), (layer.moving_variance, variance)]:
        of_batch = tf.reduce_mean(new, [0, *within_a_row])
        moving.assign(tf.cast(moving, x.dtype) * layer.momentum + of_batch * (1 - layer.momentum))
    offset = along_channels(layer.beta) if layer.center else None
    scale = along_channels(layer.gamma) if layer.scale else None
    outputs = tf.nn.batch_normalization(x, mean, variance, offset, scale, layer.epsilon)
    return tf.cast(outputs, layer.compute_dtype)
