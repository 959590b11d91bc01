"""Makes a Keras model, with its data and the arguments of `fit`, from a seed.

A model is a few blocks on sequences, perhaps a pooling and more blocks on vectors, and a head. Any
block, loss or metric may mix the rows of a batch.
"""

import random
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from keras import layers, losses, metrics, ops, optimizers

from support.models import ON_JAX

WIDTH, LENGTH, WORDS, OUTPUTS = 4, 5, 9, 3
# On TensorFlow, these are the calls that authors write, whose sizes are known only as a step runs.
shape_of, einsum = (np.shape, ops.einsum) if ON_JAX else (tf.shape, tf.einsum)
count_to, filled = (ops.arange, ops.ones) if ON_JAX else (tf.range, tf.ones)


class Own(layers.Layer):
    """An author's own layer around a function, which keeps the shape and the mask."""

    def __init__(self, function):
        super().__init__()
        self.function, self.supports_masking = function, True

    def build(self, shape):
        self.scale = self.add_weight([shape[-1]], "random_normal")

    def call(self, x):
        return ops.tanh(x * (1 + self.scale) + self.function(x))

    def compute_output_shape(self, shape):
        return shape


class Gate(Own):
    """Its function has no effect until its weight has left zero."""

    def build(self, shape):
        self.gain = self.add_weight([shape[-1]], "zeros")

    def call(self, x):
        return x + self.gain * self.function(x)


class Penalty(Gate):
    def call(self, x):
        self.add_loss(0.1 * self.function(x * (self.gain + 0.5)))
        return x * (1 + self.gain)


class Remembering(Own):
    """It sets a variable from each batch, and uses it for the next."""

    def build(self, shape):
        self.seen = self.add_weight((), "zeros", trainable=False)

    def call(self, x, training=False):
        shifted = x + 0.1 * self.seen
        if training:
            self.seen.assign(self.function(x))
        return shifted


class Attention(layers.Layer):
    def __init__(self):
        super().__init__()
        self.inner = layers.MultiHeadAttention(2, 2, dropout=0.2)
        self.supports_masking = True

    def call(self, x):
        return x + self.inner(x, x)


class Largest(metrics.Metric):
    def __init__(self):
        super().__init__(name="largest")
        self.most = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.most.assign(ops.maximum(self.most, ops.max(ops.abs(y_true - y_pred))))

    def result(self):
        return self.most.value


class TwoPasses(keras.Model):
    """A custom step, whose second pass sees the weights that its first has changed."""

    def train_step(self, *given):
        first = super().train_step(*given)
        return super().train_step(*([first[1], given[1]] if ON_JAX else given))


class OwnLoss(keras.Model):
    def compute_loss(self, x, y, y_pred, sample_weight, training):
        return super().compute_loss(x, y, y_pred, sample_weight, training) * (1 + ops.var(y_pred))


def rows(x):
    return ops.cast(shape_of(x)[0], x.dtype)


def flat(x):
    return ops.reshape(x, [shape_of(x)[0], -1])


def like(x, values):
    reshaped = ops.reshape(values, shape_of(x))
    return reshaped if ON_JAX else tf.ensure_shape(reshaped, x.shape)


def position(x):
    return (
        ops.reshape(ops.cast(count_to(shape_of(x)[0]), x.dtype), [-1] + [1] * (len(x.shape) - 1))
        / 9
    )


def row_after_row(x):
    if ON_JAX:
        return ops.scan(lambda last, row: (ops.tanh(last + row),) * 2, x[0] * 0, x)[1]
    return tf.scan(lambda last, row: ops.tanh(last + row), x)


def every_third_row(x):
    return x[::3] if ON_JAX else tf.boolean_mask(x, tf.range(tf.shape(x)[0]) % 3 == 0)


ROW_WISE = {
    "a softmax": lambda x: ops.softmax(x, -1),
    "a running sum": lambda x: ops.cumsum(x, 1) / 4,
    "a flip": lambda x: ops.flip(x, 1),
    "a row's mean": lambda x: ops.mean(x, 1, keepdims=True),
    "halves": lambda x: ops.concatenate(ops.split(x, 2, -1)[::-1], -1),
    "pairs": lambda x: like(x, ops.softmax(ops.reshape(x, [-1, 2]))),
    "a flattening": lambda x: like(x, ops.normalize(flat(x) + 3)),
    "rows last": lambda x: ops.transpose(ops.sin(ops.transpose(x))),
    "an outer product": lambda x: ops.einsum("...i,...j->...i", x, ops.cos(x)) / 4,
    "padding": lambda x: ops.pad(x, [[0, 0]] * (len(x.shape) - 1) + [[1, 0]])[..., :-1],
    "a gather": lambda x: ops.take(x, [3, 0, 0, 1], -1),
    "ones": lambda x: filled(shape_of(x)) * ops.mean(x, -1, keepdims=True),
}
# The results of these depend on other rows, but only through sums, or through a row's place.
SUMMING = {
    "centring": lambda x: -ops.mean(x, 0, keepdims=True),
    "a sum": lambda x: ops.sum(ops.square(x), 0) / 20,
    "a maximum": lambda x: ops.max(x),
    "the batch's size": lambda x: x / rows(x),
    "a row's place": lambda x: x * position(x),
    "a covariance": lambda x: x @ einsum("bi,bj->ij", *[ops.reshape(x, [-1, WIDTH])] * 2) / 99,
}
MIXING = {
    "a softmax over rows": lambda x: ops.softmax(x, 0),
    "a running sum of rows": lambda x: ops.cumsum(x, 0) / 4,
    "the next row": lambda x: ops.roll(x, 1, 0),
    "rows reversed": lambda x: ops.flip(x, 0),
    "the first row": lambda x: x[:1],
    "rows folded": lambda x: like(x, ops.transpose(ops.reshape(x, [WIDTH, -1]))),
    "similarity": lambda x: like(x, ops.softmax(flat(x) @ ops.transpose(flat(x))) @ flat(x)),
    "a doubled batch": lambda x: ops.concatenate([ops.sin(x), x], 0)[1 : shape_of(x)[0] + 1],
    "a branch": lambda x: ops.cond(shape_of(x)[0] > 4, lambda: ops.sin(x), lambda: x * x),
    "a loop": row_after_row,
    "chosen rows": lambda x: ops.sum(every_third_row(x), 0) / 4,
}
NUMBERS = {
    "a mean": lambda x: ops.mean(ops.square(x)),
    "a sum": lambda x: ops.sum(ops.square(x)) / 9,
    "a maximum": ops.max,
    "a variance": ops.var,
}
ANY_RANK = {
    "Dense": lambda: layers.Dense(
        WIDTH, "tanh", kernel_regularizer="l2", activity_regularizer="l2"
    ),
    "frozen": lambda: layers.Dense(WIDTH, "tanh", trainable=False),
    "LayerNormalization": lambda: layers.LayerNormalization(epsilon=0.1),
    "BatchNormalization": lambda: layers.BatchNormalization(momentum=0.6, epsilon=0.1),
    "Dropout": lambda: layers.Dropout(0.3),
    "GaussianNoise": lambda: layers.GaussianNoise(0.3),
}
SEQUENCES = {
    "Conv1D": lambda: layers.Conv1D(WIDTH, 2, padding="same", activation="tanh"),
    "attention": Attention,
    "GRU": lambda: layers.GRU(WIDTH, return_sequences=True),
    "LSTM": lambda: layers.LSTM(WIDTH, return_sequences=True, go_backwards=True, dropout=0.2),
}


def ignoring_small_targets(y, p):
    kept = ops.cast(y > 0.5, p.dtype)
    return ops.sum(kept * ops.square(y - p)) / (ops.sum(kept) + 1)


def contrastive(y, p):
    scores = flat(p) @ ops.transpose(flat(y)) / 4
    return ops.mean(losses.sparse_categorical_crossentropy(count_to(shape_of(p)[0]), scores, True))


REDUCTIONS = ["sum_over_batch_size", "sum", "mean_with_sample_weight", "none"]
LOSSES = {
    **{f"mse, {it}": lambda it=it: losses.MeanSquaredError(it) for it in REDUCTIONS},
    "cross-entropy": losses.BinaryCrossentropy,
    "Dice": losses.Dice,
    "own mask": lambda: ignoring_small_targets,
    "root": lambda: lambda y, p: ops.sqrt(ops.mean(ops.square(y - p))),
    "contrastive": lambda: contrastive,
}
METRICS = {
    "mae": metrics.MeanAbsoluteError,
    "rmse": metrics.RootMeanSquaredError,
    "largest": Largest,
    "spread": lambda: metrics.MeanMetricWrapper(
        lambda y, p: ops.abs(y - p)[..., 0] * ops.var(y - p), name="spread"
    ),
}
# With its usual epsilon, Adam would turn the rounding of a gradient of zero into a whole step.
OPTIMIZERS = {
    "SGD": lambda: optimizers.SGD(0.03),
    "momentum": lambda: optimizers.SGD(0.02, 0.9, global_clipnorm=1),
    "Adam": lambda: optimizers.Adam(0.02, epsilon=0.01),
}


@dataclass
class Sample:
    model: keras.Model
    data: dict
    shards: int | None
    parts: list[str]
    mixes: bool  # Whether a part of it needs more than sums of the batch.


def sample(seed, *, noise=0.0, forced=None):
    """The same for one seed. `noise` scales the first weights by about 1 + noise."""
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    keras.utils.set_random_seed(seed)
    parts = []

    def pick(choices):
        parts.append(chance.choice(sorted(choices)))
        return choices[parts[-1]]

    def block(x):
        kind = chance.choice(["own"] * 4 + ["keras"] * 3 + ["number"])
        if kind == "keras":
            return pick(ANY_RANK | (SEQUENCES if len(x.shape) == 3 else {}))()(x)
        if kind == "number":
            return chance.choice([Penalty, Remembering])(pick(NUMBERS))(x)
        return chance.choice([Own, Gate])(pick(chance.choice([ROW_WISE, SUMMING, MIXING])))(x)

    count, has_words = chance.randint(9, 26), chance.random() < 0.5
    has_any_length = has_words and chance.random() < 0.5
    if has_words:
        lengths = numbers.integers(1, LENGTH + 1, (count, 1))
        x = numbers.integers(1, WORDS, (count, LENGTH)) * (np.arange(LENGTH) < lengths)
        inputs = keras.Input([None if has_any_length else LENGTH], dtype="int64")
        hidden = layers.Embedding(WORDS, WIDTH, "glorot_normal", mask_zero=True)(inputs)
    else:
        x = numbers.normal(size=(count, LENGTH, WIDTH)).astype("float32")
        hidden = layers.Dense(WIDTH, "tanh")(inputs := keras.Input([LENGTH, WIDTH]))
    hidden = Own(MIXING[forced])(hidden) if forced else hidden
    for _ in range(chance.randint(1, 2)):
        hidden = block(hidden)
    if is_pooled := chance.random() < 0.5:
        hidden = block(layers.GlobalAveragePooling1D()(hidden))
    kind = pick(
        {
            "plain": keras.Model,
            "plain too": keras.Model,
            "two passes": TwoPasses,
            "own loss": OwnLoss,
        }
    )
    model = kind(inputs, layers.Dense(OUTPUTS, "sigmoid")(hidden))
    optimizer, loss = pick(OPTIMIZERS)(), pick(LOSSES)()
    # Keras cannot add a penalty to an unreduced loss, and JAX takes no gradient of one.
    if parts[-1] == "mse, none" and (ON_JAX or not {"Dense", *NUMBERS}.isdisjoint(parts)):
        loss = losses.MeanSquaredError("sum")
    model.compile(optimizer, loss, weighted_metrics=[pick(METRICS)()])
    wobble = np.random.default_rng(0)
    model.set_weights(
        [it * (1 + noise * wobble.normal(size=it.shape)) for it in model.get_weights()]
    )

    arrays = [x, numbers.random([count, *[LENGTH] * (not is_pooled), OUTPUTS]).astype("float32")]
    if parts[-2].startswith("mse") and chance.random() < 0.6:
        arrays.append(numbers.uniform(0.2, 2, arrays[1].shape[:-1]).astype("float32"))
    size = chance.choice(
        [it for it in range(3, 13) if count % it == 0 or chance.random() < 0.3] or [5]
    )
    data = dict(zip(["x", "y", "sample_weight"], arrays, strict=False), batch_size=size)
    if has_any_length and (is_pooled or not ON_JAX):  # Only TensorFlow joins ragged predictions.

        def trimmed(words, *rest):
            longest = tf.reduce_max(tf.math.count_nonzero(words, 1))
            return words[:, :longest], *(rest if is_pooled else (it[:, :longest] for it in rest))

        data = {"x": tf.data.Dataset.from_tensor_slices(tuple(arrays)).batch(size).map(trimmed)}
    mixes = not {*MIXING, "contrastive"}.isdisjoint(parts)
    return Sample(model, data, chance.choice([None, None, 2, 3, 7]), parts, mixes)
