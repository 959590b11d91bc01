"""Kinds of model that a cut could get wrong, each against Keras' own result, on real workers."""

import logging
import re

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from keras import layers, losses, ops, optimizers
from support import grammar
from support.models import (
    LABELS,
    ON_JAX,
    ROWS,
    TARGETS,
    TOKENS,
    X,
    adversaries,
    assert_alike,
    classifier,
    noisy,
    parameters,
    stack,
    state_of,
)

LOOP = {"epochs": 2, "shuffle": False, "verbose": 0}
ARRAYS = {"x": X, "y": TARGETS, "batch_size": 20}
SEQUENCES = np.stack([X, X[::-1], X * X], 1)
RARE = (X[:, :2] > 1).astype("float32") * (np.arange(ROWS) >= 16)[:, None]
pytestmark = pytest.mark.filterwarnings("ignore:Your input ran out")


def sequential(shape, *parts, dtype="float32", **compiled):
    """`parts` holds functions that make layers, so that they are made after the seed is set."""

    def make():
        keras.utils.set_random_seed(1)
        first = keras.Input(batch_shape=shape, dtype=dtype)
        model = keras.Sequential([first, *(it for part in parts for it in part())])
        model.compile(**{"optimizer": optimizers.SGD(0.05), "loss": "mse"} | compiled)
        return model

    return make


class Autoencoder(keras.Model):
    def __init__(self):
        keras.utils.set_random_seed(1)
        super().__init__()
        self.encoder, self.decoder = layers.Dense(4), layers.Dense(6)
        self.seeds, self.divergence = keras.random.SeedGenerator(3), keras.metrics.Mean(name="kl")
        self.compile("rmsprop")

    def call(self, x):
        mean, spread = ops.split(self.encoder(x), 2, -1)
        code = mean + ops.exp(spread / 2) * keras.random.normal(ops.shape(mean), seed=self.seeds)
        return self.decoder(code), ops.mean(ops.exp(spread) + mean**2 - spread)

    def test_step(self, x):
        copy, divergence = self(x)
        self.divergence.update_state(divergence)
        return {"kl": self.divergence.result(), "all": ops.mean((copy - x) ** 2) + divergence}

    def train_step(self, x):
        with tf.GradientTape() as tape:
            logs = self.test_step(x)
        self.optimizer.apply(
            tape.gradient(logs["all"], self.trainable_weights), self.trainable_weights
        )
        return logs

    def predict_step(self, x):
        return self(x)[0]


class Distiller(keras.Model):
    def __init__(self):
        super().__init__()
        self.teacher, self.student = noisy(), classifier()
        self.teacher.trainable = False
        self.compile(optimizers.SGD(0.1), "kl_divergence")

    def call(self, x):
        return self.student(x)

    def train_step(self, x):
        return super().train_step((x, self.teacher(x, training=False) ** 2))

    def test_step(self, x):
        return super().test_step((x, self.teacher(x, training=False)))


class Counting(layers.Layer):
    """It keeps what it has seen in a table, as an online vocabulary would."""

    def __init__(self):
        super().__init__()
        self.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)

    def call(self, x):
        keys = tf.argmax(x, -1)
        counts = tf.ensure_shape(self.table.lookup(keys), keys.shape)
        self.table.insert(keys, counts + 0.1)
        return x + counts[:, None]

    def compute_output_shape(self, shape):
        return shape


class Ticking(layers.Layer):
    def __init__(self):
        super().__init__()
        self.ticks = tf.Variable(0.0, trainable=False)
        assert self.ticks.device.startswith("/job:ps/")

    def call(self, x):
        return x + self.ticks.assign_add(0.1)

    def compute_output_shape(self, shape):
        return shape


def on_sparse_rows():
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input([6], sparse=True), layers.Dense(2)])
    model.compile(optimizers.Adam(0.01), "mse")
    return model


def of_unknown_length():
    return tf.data.Dataset.from_tensor_slices((X, TARGETS)).batch(20).filter(lambda x, y: True)


def recall_of_batch(labels, scores):
    return ops.sum(labels * scores) / (ops.sum(labels) + 1e-7)


def obscure(x):
    """Without the number of rows, nobody knows which axes the Squeeze drops."""
    image = tf.expand_dims(tf.squeeze(x[:, None]), -1)
    pooled = tf.raw_ops.AvgPool(value=image, ksize=[1, 3, 1, 1], strides=[1] * 4, padding="VALID")
    wrapped = tf.multiply(tf.constant(2**30 + 1), 4)
    return tf.reshape(pooled, [-1, 2]) * tf.cast(wrapped, x.dtype)


def head():
    return [layers.Dense(2)]


PIXELS = np.random.default_rng(0).integers(255, size=(ROWS, 6)).astype("float32")
IMAGES = np.random.default_rng(0).random((ROWS, 8, 8, 3), "float32")
TAGS = {"x": TOKENS, "y": TOKENS % 3, "batch_size": 20}
ANY_SEQUENCE, FIXED = (None, 3, 6), {"x": SEQUENCES[:40], "y": TARGETS[:40], "batch_size": 10}
# Each case has a model's maker, `fit`'s data, and what the line that names a shortfall must say.
CASES = {
    "unscaled pixels": (
        lambda: classifier(optimizer=optimizers.SGD(1e-4)),
        {"x": PIXELS, "y": LABELS},
        None,
    ),
    "a loss over pairs of rows": (
        lambda: stack(loss=losses.Circle(), optimizer=optimizers.SGD(1e-4)),
        ARRAYS | {"y": LABELS},
        "only in part, because the op .* in 'compile_loss/circle'",
    ),
    "a loss and a metric of the whole batch, at first zero": (
        lambda: stack(activation="sigmoid", loss=losses.Dice(), metrics=[recall_of_batch]),
        ARRAYS | {"y": RARE},
        None,
    ),
    "a layer that centres the batch, and a metric that keeps a maximum": (
        lambda: stack(
            lambda: grammar.Own(grammar.SUMMING["centring"]), metrics=[grammar.Largest()]
        ),
        ARRAYS,
        None,
    ),
    "mixing and a penalty that start at zero, and a loss with its own mask": (
        lambda: stack(
            lambda: grammar.Gate(grammar.MIXING["the next row"]),
            lambda: grammar.Penalty(grammar.NUMBERS["a sum"]),
            loss=grammar.ignoring_small_targets,
        ),
        ARRAYS,
        "only in part, because the op (Roll|StridedSlice) in the layer 'gate",
    ),
    "a class that is ignored": (
        sequential(
            (None, 5),
            lambda: [layers.Embedding(9, 4), layers.Dense(3)],
            dtype="int64",
            loss=losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0),
        ),
        TAGS,
        None,
    ),
    "BatchNormalization and Dropout": (
        lambda: noisy(optimizer="sgd"),
        ARRAYS | {"y": LABELS},
        None,
    ),
    "synchronised BatchNormalization": (
        lambda: stack(lambda: layers.BatchNormalization(synchronized=True), optimizer="sgd"),
        ARRAYS,
        None,
    ),
    "augmented images": (
        sequential(
            (None, 8, 8, 3),
            lambda: [layers.RandomCrop(6, 6), layers.RandomFlip(), layers.RandomRotation(0.1)],
            lambda: [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.AveragePooling2D(2)],
            lambda: [layers.GlobalMaxPooling2D(), *head()],
        ),
        ARRAYS | {"x": IMAGES},
        None,
    ),
    "a dilated convolution": (
        sequential(
            ANY_SEQUENCE,
            lambda: [layers.Conv1D(4, 2, dilation_rate=2, padding="causal", name="wide")],
            lambda: [layers.Flatten(), *head()],
        ),
        ARRAYS | {"x": SEQUENCES},
        None if ON_JAX else "only in part, because the op SpaceToBatchND in the layer 'wide'",
    ),
    "two RNNs in both directions": (
        sequential(
            ANY_SEQUENCE,
            lambda: [layers.Bidirectional(layers.GRU(3, return_sequences=True, dropout=0.2))],
            lambda: [layers.LSTM(3, recurrent_dropout=0.2), *head()],
        ),
        ARRAYS | {"x": SEQUENCES},
        None,
    ),
    "a stateful RNN": (
        sequential((10, 3, 6), lambda: [layers.LSTM(3, stateful=True, name="memory"), *head()]),
        FIXED,
        None,
    ),
    "a CTC loss": (
        sequential(ANY_SEQUENCE, lambda: [layers.Dense(4)], loss=losses.CTC()),
        ARRAYS | {"x": SEQUENCES, "y": LABELS[:, None] + 1},
        None if ON_JAX else "only in part, because the op ",
    ),
    "a tensor of unknown rank, and integers that wrap around": (
        sequential(
            ANY_SEQUENCE,
            lambda: [layers.Dense(2), layers.Lambda(obscure, output_shape=(2,)), *head()],
        ),
        ARRAYS | {"x": SEQUENCES},
        "only in part, because the op Squeeze in the layer 'lambda",
    ),
    "a GAN": (adversaries, {"x": X, "batch_size": 20}, "only in part, because the op ConcatV2"),
    "a VAE": (Autoencoder, {"x": X, "batch_size": 20}, None),
    "distillation": (Distiller, {"x": X, "batch_size": 20}, None),
    "a sparse input": (
        on_sparse_rows,
        ARRAYS | {"x": scipy.sparse.csr_matrix((X > 0.5).astype("float32"))},
        "runs on one worker, uncut, because its batch is sparse",
    ),
    "a table that the step changes": (
        lambda: stack(Counting),
        ARRAYS,
        "only in part, because the op LookupTable.* in the layer 'counting",
    ),
    "mixed precision": (
        lambda: stack(
            lambda: layers.Dense(4, dtype="mixed_bfloat16", trainable=False), optimizer="sgd"
        ),
        ARRAYS,
        None,
    ),
    "jit_compile": (lambda: stack(jit_compile=True), ARRAYS, None),
    "a variable of TensorFlow's, on ps": (lambda: stack(Ticking), ARRAYS, None),
    "a dataset of unknown length": (
        lambda: stack(lambda: layers.Dropout(0.3), optimizer=optimizers.AdamW(0.01, 0.5)),
        {"x": of_unknown_length()},
        None,
    ),
}


OF_TENSORFLOW = {
    "a tensor of unknown rank, and integers that wrap around",
    "synchronised BatchNormalization",
    "augmented images",
    "mixed precision",
    "a VAE",
    "distillation",
    "a table that the step changes",
    "a variable of TensorFlow's, on ps",
}


@pytest.mark.usefixtures("fine_slices")
@pytest.mark.parametrize(("make", "data", "line"), parameters(CASES, tensorflow=OF_TENSORFLOW))
def test_it_trains_as_in_keras_and_says_if_it_is_not_all_cut(
    shared_cluster, caplog, make, data, line
):
    local = make()
    expected = local.fit(**data, **LOOP).history
    model = make()
    assert_alike(shared_cluster.fit(model, **data, **LOOP).history, expected)
    assert_alike(state_of(model), state_of(local))
    said = [
        it.message
        for it in caplog.records
        if it.levelno >= logging.WARNING and it.name == "tensor_operator"
    ]
    assert len(said) == bool(line) and (not line or re.search(line, said[0])), said
    quiet = {"verbose": 0, "return_dict": True}
    assert_alike(shared_cluster.evaluate(model, **data, **quiet), local.evaluate(**data, **quiet))
    rows = {key: it for key, it in data.items() if key != "y"} | {"verbose": 0}
    assert_alike(shared_cluster.predict(model, **rows), local.predict(**rows))
    assert_alike(state_of(model), state_of(local))


@pytest.mark.tensorflow
def test_a_model_that_works_only_in_training_is_only_called_so(shared_cluster):
    make = sequential((None, 8, 8, 3), lambda: [layers.RandomCrop(6, 6), layers.Flatten(), *head()])
    local = make()
    local.fit(IMAGES, TARGETS, **LOOP)
    model = make()
    shared_cluster.fit(model, IMAGES, TARGETS, **LOOP)
    assert_alike(state_of(model), state_of(local))


@pytest.mark.tensorflow
def test_a_model_of_its_authors_own_layers_keeps_every_worker_busy(shared_cluster, capfd):
    class Own(layers.Layer):
        def build(self, shape):
            self.kernel = self.add_weight([shape[-1] // 2, 4])

        def call(self, x):
            halves = tf.reshape(x, [tf.shape(x)[0] * 2, -1])
            return tf.reshape(tf.tanh(halves @ self.kernel), [-1, 8])

    def requests():
        return np.array([it.metric("tensor_worker_requests_total") for it in workers])

    workers = [shared_cluster.operator.workers["worker", it] for it in (0, 1)]
    counts, model = [], stack(Own)
    count = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: counts.append(requests()))
    shared_cluster.fit(model, X, TARGETS, batch_size=4, epochs=2, callbacks=[count], verbose=2)
    assert min(counts[1] - counts[0]) > ROWS // 4
    assert f"the train step of {model.name!r} is cut into 4 shards\n" in capfd.readouterr().err


@pytest.mark.parametrize("masked", [False, True])
def test_statistics_by_shard_are_those_of_keras_on_each_shard(shared_cluster, masked):
    """With a loss that is a sum and plain SGD, the shards' updates add up to the step's."""

    def make():
        first = [layers.Embedding(9, 4, "glorot_normal", mask_zero=masked)]
        return [*first, layers.BatchNormalization(momentum=0.5), layers.Dense(3)]

    loss = losses.SparseCategoricalCrossentropy(from_logits=True, reduction="sum")
    make = sequential((None, 5), make, dtype="int64", loss=loss)
    model, parts = make(), [make(), make()]
    start = model.get_weights()
    for part, rows in zip(parts, [slice(0, 4), slice(4, 9)], strict=True):
        part.train_on_batch(TOKENS[rows], TOKENS[rows] % 3)
    options = {"shards": 2, "statistics": "shard", "shuffle": False, "verbose": 0}
    shared_cluster.fit(model, TOKENS[:9], TOKENS[:9] % 3, **options)
    for variable, first, a, b in zip(
        model.weights, start, *(it.get_weights() for it in parts), strict=True
    ):
        assert_alike(variable.numpy(), a + b - first if variable.trainable else (4 * a + 5 * b) / 9)
    assert "call" not in vars(model.layers[1])


def test_a_models_own_methods_run(shared_cluster):
    class Preprocessing(keras.Sequential):
        def prepared(self, texts):
            return np.array([[len(it), it.count("a")] for it in texts], "float32")

        def fit(self, texts, labels, **options):
            return super().fit(self.prepared(texts), np.array(labels), **options)

        def predict(self, texts, scale, **options):
            return scale * super().predict(self.prepared(texts), **options)

    def results(fit, predict):
        keras.utils.set_random_seed(1)
        model = Preprocessing([layers.Dense(1)])
        model.compile("adam", "mse")
        fit(model, texts, [1.0, 0, 2, 1], **LOOP)
        return predict(model, texts, scale=3, batch_size=3, verbose=0)

    texts, worker = ["a", "banana", "cab", "dd"], shared_cluster.operator.workers["worker", 0]
    before = worker.metric("tensor_worker_requests_total")
    found = results(shared_cluster.fit, shared_cluster.predict)
    assert worker.metric("tensor_worker_requests_total") > before
    assert_alike(found, results(Preprocessing.fit, Preprocessing.predict))


@pytest.mark.tensorflow
def test_a_callback_may_compile_again(shared_cluster):
    def trained(fit):
        def unfreeze(epoch, logs):
            requests.append(worker.metric("tensor_worker_requests_total"))
            if epoch == 0:
                model.layers[1].trainable = True
                model.compile("sgd", "mse")
                model.make_train_function()

        model = stack(lambda: layers.Dense(4, trainable=False))
        callback = keras.callbacks.LambdaCallback(on_epoch_end=unfreeze)
        fit(model, X, TARGETS, 8, **LOOP | {"epochs": 3}, callbacks=[callback])
        assert not vars(model).keys() & {"make_train_function", "make_test_function"}
        return state_of(model)

    requests, worker = [], shared_cluster.operator.workers["worker", 0]
    assert_alike(trained(shared_cluster.fit), trained(keras.Model.fit))
    assert requests[2] - requests[1] >= ROWS // 8


@pytest.mark.tensorflow
@pytest.mark.parametrize("source", ["a callback", "a dataset"])
def test_code_that_runs_between_batches_sees_and_sets_the_weights(shared_cluster, source):
    def trained(fit):
        model, seen = stack(), []
        bias = model.layers[0].bias.value
        read = tf.function(lambda: bias * model.optimizer.variables[3])

        def meddle(batch, logs):
            seen.append(read().numpy())
            bias.assign(bias * 0.5)

        if source == "a callback":
            callback = keras.callbacks.LambdaCallback(on_train_batch_end=meddle)
            fit(model, **ARRAYS, **LOOP, callbacks=[callback])
        else:
            rows = tf.data.Dataset.from_tensors((X, TARGETS)).repeat(3)
            options = tf.data.Options()
            options.experimental_optimization.inject_prefetch = False
            fit(model, rows.map(lambda x, y: (x + 9 * bias[:6], y)).with_options(options), **LOOP)
        return seen, state_of(model)

    assert_alike(trained(shared_cluster.fit), trained(keras.Model.fit))


@pytest.mark.parametrize(
    "error",
    [KeyboardInterrupt, pytest.param(tf.errors.InvalidArgumentError, marks=pytest.mark.tensorflow)],
)
def test_after_an_error_in_mid_epoch_the_model_has_the_last_finished_step(shared_cluster, error):
    def interrupt(batch, logs):
        if batch == 2 and error is KeyboardInterrupt:
            raise KeyboardInterrupt

    local, model, labels = classifier(), classifier(), LABELS.copy()
    local.fit(X[:24], LABELS[:24], batch_size=8, shuffle=False, verbose=0)
    labels[24] = 7
    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)]
    with pytest.raises(error):
        shared_cluster.fit(model, X, labels, 8, **LOOP, callbacks=callbacks)
    assert_alike(state_of(model), state_of(local))
