"""`fit`, `evaluate` and `predict` against Keras' own, on a cluster that stays as it is."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import keras
import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from keras import layers, losses, ops, optimizers
from loopback import Loopback
from models import (
    LABELS,
    ROWS,
    TARGETS,
    TOKENS,
    WEIGHTS,
    X,
    bytes_of,
    classifier,
    noisy,
    stack,
    state_of,
)

LOOP = {"epochs": 2, "shuffle": False, "verbose": 0}
ARRAYS = {"x": X, "y": TARGETS, "batch_size": 20}
CLASSES = ARRAYS | {"y": LABELS}


@pytest.fixture(scope="module")
def cluster():
    with closing(Loopback()) as operator:
        for job, index in [("ps", 0), ("worker", 0), ("worker", 1)]:
            operator.add(job, index)
        with tensor_operator.connect("demo", gateway=operator.address, timeout=30) as connection:
            with pytest.warns(RuntimeWarning, match=r"uses no worker; call cluster\.fit"):
                stack().fit(X, TARGETS, verbose=0)
            yield connection


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, at):
        return X[20 * at : 20 * at + 20], TARGETS[20 * at : 20 * at + 20]


class Penalty(layers.Layer):
    def __init__(self, reduce):
        super().__init__()
        self.reduce = reduce

    def call(self, x):
        self.add_loss(0.1 * self.reduce(x * x))
        return x


class Unbuilt(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(2)

    def call(self, x):
        return self.dense(x)


class OwnLoss(Unbuilt):
    def compute_loss(self, x, y, y_pred, sample_weight, training):
        return ops.mean(ops.abs(y - y_pred) ** 3)


class OwnStep(Unbuilt):
    def train_step(self, data):
        return super().train_step(data)


class Largest(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="largest")
        self.most = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.most.assign(ops.maximum(self.most, ops.max(y_pred)))

    def result(self):
        return self.most


class Counting(layers.Layer):
    def build(self, shape):
        self.seen = self.add_weight((), "zeros", trainable=False, name="seen")

    def call(self, x):
        self.seen.assign_add(ops.sum(x))
        return x


def subclassed(kind):
    keras.utils.set_random_seed(1)
    model = kind()
    model.compile("adam", "mse")
    return model


def two_by_two():
    keras.utils.set_random_seed(1)
    inputs = {"a": keras.Input([6], name="a"), "b": keras.Input([2], name="b")}
    hidden = layers.Dense(4, "relu")(layers.concatenate(list(inputs.values())))
    outputs = {"kind": layers.Dense(3, "softmax")(hidden), "size": layers.Dense(2)(hidden)}
    model = keras.Model(inputs, outputs)
    model.compile(
        "rmsprop",
        {"kind": "sparse_categorical_crossentropy", "size": losses.Huber(reduction="sum")},
        loss_weights={"kind": 1.0, "size": 0.1},
        metrics={"kind": ["accuracy"], "size": ["mae"]},
    )
    return model


def tagger(reduction="sum_over_batch_size", recurrent=False):
    keras.utils.set_random_seed(1)
    middle = [layers.LSTM(3, return_sequences=True)] if recurrent else []
    embedding = layers.Embedding(9, 4, mask_zero=True)
    model = keras.Sequential(
        [keras.Input([None], dtype="int64"), embedding, *middle, layers.Dense(3)]
    )
    loss = losses.SparseCategoricalCrossentropy(from_logits=True, reduction=reduction)
    model.compile("adam", loss, weighted_metrics=["accuracy"])
    return model


def looking_up():
    keras.utils.set_random_seed(1)
    lookup = layers.StringLookup(vocabulary=["0", "1"], output_mode="one_hot")
    model = keras.Sequential([keras.Input([1], dtype="string"), lookup, layers.Dense(2)])
    model.compile("adam", "mse")
    return model


def of_growing_length():
    def each():
        for at in range(3):
            yield TOKENS[:9, : 3 + at], TOKENS[:9, : 3 + at] % 3

    # Where it has to run off a dataset's end, Keras' own fit counts one step too many.
    specs = (tf.TensorSpec([None, None], tf.int64),) * 2
    dataset = tf.data.Dataset.from_generator(each, output_signature=specs)
    return dataset.apply(tf.data.experimental.assert_cardinality(3))


def dense(**options):
    return lambda: layers.Dense(5, "tanh", **options)


def stateful_metrics():
    m = keras.metrics
    metrics = [
        m.AUC(name="auc"),
        m.Precision(name="precision"),
        m.F1Score(threshold=0.5),
        m.R2Score(),
        m.RootMeanSquaredError(),
    ]
    return stack(activation="sigmoid", loss="binary_crossentropy", metrics=metrics)


# From 3.16, how Keras weighs a short batch in each output's logged loss depends on its retracing.
CUT = ROWS if keras.__version__.startswith("3.15") else 40
TAGS = {"x": TOKENS, "y": TOKENS % 3, "batch_size": 20}
CASES = {
    "class weights": (classifier, CLASSES | {"class_weight": {0: 1.0, 1: 5.0, 2: 0.2}}),
    "tf.data": (stack, {"x": tf.data.Dataset.from_tensor_slices((X, TARGETS, WEIGHTS)).batch(20)}),
    "PyDataset": (stack, {"x": Batches()}),
    "dicts": (
        two_by_two,
        {
            "x": {"a": X[:CUT], "b": TARGETS[:CUT]},
            "y": {"kind": LABELS[:CUT], "size": TARGETS[:CUT]},
            "batch_size": 20,
        },
    ),
    **{
        f"reduction {it}": (
            lambda it=it: stack(loss=losses.MeanSquaredError(it)),
            ARRAYS | {"sample_weight": WEIGHTS},
        )
        for it in ("sum_over_batch_size", "mean", "sum", "mean_with_sample_weight", "none")
    },
    "a loss and a metric that are one number": (
        lambda: stack(
            loss=lambda y, p: ops.mean((y - p) ** 2),
            metrics=[lambda y, p: ops.mean(ops.abs(y - p))],
        ),
        ARRAYS,
    ),
    "regularisers": (
        lambda: stack(dense(kernel_regularizer="l2", activity_regularizer="l1")),
        ARRAYS,
    ),
    "add_loss": (lambda: stack(lambda: Penalty(ops.mean), lambda: Penalty(ops.sum)), ARRAYS),
    "a masked embedding": (tagger, TAGS),
    "masks and weights": (
        lambda: tagger("mean_with_sample_weight"),
        TAGS | {"sample_weight": TOKENS * 0.5 + 1},
    ),
    "an LSTM, on batches of several lengths": (
        lambda: tagger(recurrent=True),
        {"x": of_growing_length()},
    ),
    "a lookup table": (looking_up, ARRAYS | {"x": tf.constant(LABELS.astype(str)[:, None])}),
    "frozen and constrained layers": (
        lambda: stack(dense(trainable=False), dense(kernel_constraint="non_neg")),
        ARRAYS,
    ),
    "spectral normalisation": (
        lambda: stack(lambda: layers.SpectralNormalization(layers.Dense(4))),
        ARRAYS,
    ),
    "clipping and a schedule": (
        lambda: stack(
            optimizer=optimizers.AdamW(
                optimizers.schedules.CosineDecay(0.1, 5), global_clipnorm=0.1
            )
        ),
        ARRAYS,
    ),
    "accumulation and averaging": (
        lambda: stack(
            optimizer=optimizers.SGD(0.1, 0.9, gradient_accumulation_steps=2, use_ema=True)
        ),
        ARRAYS,
    ),
    "loss scaling": (
        lambda: stack(
            optimizer=optimizers.LossScaleOptimizer(optimizers.SGD(), dynamic_growth_steps=2)
        ),
        ARRAYS,
    ),
    "stateful metrics": (stateful_metrics, ARRAYS | {"y": (TARGETS > 0).astype("float32")}),
    "an unbuilt model": (lambda: subclassed(Unbuilt), ARRAYS),
    "compute_loss": (lambda: subclassed(OwnLoss), ARRAYS),
    "steps_per_execution": (lambda: classifier(steps_per_execution=2), CLASSES),
}


def assert_alike(found, expected):
    tf.nest.assert_same_structure(found, expected)
    for a, b in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("make", "data"), CASES.values(), ids=CASES)
def test_weights_metrics_and_predictions_are_those_of_keras(cluster, make, data):
    local = make()
    expected = local.fit(**data, **LOOP).history
    model = make()
    assert_alike(cluster.fit(model, **data, **LOOP).history, expected)
    assert_alike(state_of(model), state_of(local))
    data = {key: it for key, it in data.items() if key != "class_weight"} | {"verbose": 0}
    assert_alike(
        cluster.evaluate(model, **data, return_dict=True), local.evaluate(**data, return_dict=True)
    )
    found, wanted = (
        cluster.predict(model, data["x"], verbose=0),
        local.predict(data["x"], verbose=0),
    )
    assert_alike(
        *(it.flat_values if isinstance(it, tf.RaggedTensor) else it for it in (found, wanted))
    )


def test_one_shard_is_keras_even_with_batch_norm_and_dropout(cluster):
    local, model = noisy(), noisy()
    local.fit(**CLASSES, **LOOP)
    cluster.fit(model, **CLASSES, **LOOP, shards=1)
    assert_alike(state_of(model), state_of(local))


def test_shards_and_batches_drop_out_different_units(cluster):
    class Always(layers.Dropout):
        def call(self, x):
            return super().call(x, training=True)

    model, same_rows = stack(lambda: Always(0.5)), np.ones((4, 6), "float32")
    first, second = (cluster.predict(model, same_rows, batch_size=1, verbose=0) for _ in range(2))
    assert len(np.unique(np.concatenate([first, second]), axis=0)) > 5
    losses = [
        cluster.evaluate(stack(lambda: Always(0.5)), same_rows[:it], TARGETS[[0] * it], verbose=0)
        for it in (1, 4)
    ]
    assert abs(losses[0] - losses[1]) > 1e-3


@pytest.mark.parametrize("steps", [1, 2])
def test_callbacks_and_validation_work_as_they_do_locally(cluster, tmp_path, capsys, steps):
    class Interrupt(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise KeyboardInterrupt

    def train(fit, folder):
        def callbacks():
            return [
                keras.callbacks.BackupAndRestore(folder / "backup"),
                keras.callbacks.LearningRateScheduler(lambda epoch, _: 0.3 / (1 + epoch)),
                keras.callbacks.EarlyStopping(min_delta=1e9, patience=2, restore_best_weights=True),
                keras.callbacks.ModelCheckpoint(folder / "best.keras", save_best_only=True),
            ]

        options = CLASSES | {"epochs": 9, "shuffle": False, "validation_split": 0.3, "verbose": 1}
        with pytest.raises(KeyboardInterrupt):
            fit(
                classifier(steps_per_execution=steps),
                **options,
                callbacks=[*callbacks(), Interrupt()],
            )
        model = classifier(steps_per_execution=steps)
        history = fit(model, **options, callbacks=callbacks())
        assert history.epoch == [2, 3, 4] and "val_accuracy" in capsys.readouterr().out
        return (
            history.history,
            state_of(model),
            state_of(keras.saving.load_model(folder / "best.keras")),
        )

    assert_alike(train(cluster.fit, tmp_path / "a"), train(keras.Model.fit, tmp_path / "b"))


def in_python():
    return layers.Lambda(
        lambda x: tf.ensure_shape(tf.numpy_function(abs, [x], x.dtype), x.shape), output_shape=(8,)
    )


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: subclassed(OwnStep), "custom train_step"),
        (lambda: stack(in_python), "calls Python"),
        (lambda: stack(run_eagerly=True), "run_eagerly"),
        (lambda: stack(metrics=[Largest()]), "metric largest .*cannot be summed"),
        (lambda: stack(metrics=[lambda y, p: ops.std(y - p)]), "cannot be summed"),
        (lambda: stack(activation="sigmoid", loss=losses.Dice()), "loss dice is neither a sum nor"),
        (lambda: stack(lambda: Penalty(ops.max)), "add_loss .* is neither a sum nor"),
        (lambda: stack(Counting), "sets the variable .*seen"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_what_cannot_be_right_is_refused_before_the_first_step(cluster, make, reason):
    model = make()
    before = model.get_weights()
    with pytest.raises(ValueError, match=reason):
        cluster.fit(model, **ARRAYS, **LOOP)
    assert_alike(model.get_weights(), before)
    assert (int(model.optimizer.iterations), model.train_function) == (0, None)


def test_mistakes_are_named(cluster):
    with pytest.raises(ValueError, match="shards must be a whole number"):
        cluster.fit(stack(), X, TARGETS, shards=0)
    with pytest.raises(TypeError, match="must be a Keras 3 model"):
        cluster.fit(tf.Module(), X, TARGETS)
    with pytest.raises(ValueError, match="compile"):
        cluster.fit(Unbuilt(), X, TARGETS)
    with pytest.raises(ValueError, match="incompatible"):
        cluster.fit(stack(), X[:, :5], TARGETS, verbose=0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="label value of 7"):
        cluster.fit(classifier(), X, np.where(np.arange(ROWS) == ROWS - 1, 7, LABELS), **LOOP)
    with pytest.warns(RuntimeWarning, match="will differ from run to run"):
        cluster.fit(
            stack(lambda: layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)))),
            **ARRAYS,
            **LOOP,
        )


def test_fits_from_threads_share_the_pool_and_end_as_they_would_alone(cluster):
    def trained(model):
        cluster.fit(model, **CLASSES, **LOOP)
        return bytes_of(model)

    alone, together = (
        [noisy(optimizer=optimizers.Adam(rate)) for rate in (0.1, 0.01, 0.001)] for _ in range(2)
    )
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(trained, together)) == list(map(trained, alone))


def test_a_plain_fit_is_remarked_on_only_once(cluster):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "model.fit runs")
        assert stack().fit(X, TARGETS, verbose=0).epoch == [0]
