"""`fit`, `evaluate` and `predict` against Keras' own, on a cluster that stays as it is."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, losses, ops, optimizers
from support.models import (
    LABELS,
    ROWS,
    TARGETS,
    TOKENS,
    WEIGHTS,
    X,
    assert_alike,
    bytes_of,
    classifier,
    noisy,
    parameters,
    stack,
    state_of,
    synced,
)

LOOP = {"epochs": 2, "shuffle": False, "verbose": 0}
ARRAYS = {"x": X, "y": TARGETS, "batch_size": 20}
CLASSES = ARRAYS | {"y": LABELS}


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    return shared_cluster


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


class FromAnIterator(Unbuilt):
    def __init__(self):
        super().__init__()
        self.unlabelled = iter(tf.data.Dataset.from_tensors(X).repeat())

    def train_step(self, data):
        return super().train_step((next(self.unlabelled), TARGETS))


def subclassed(kind):
    keras.utils.set_random_seed(1)
    model = kind()
    model.compile("adam", "mse")
    return model


def two_by_two():
    keras.utils.set_random_seed(1)
    inputs = {"a": keras.Input([6], name="a"), "b": keras.Input([2], name="b")}
    hidden = layers.Dense(4, "relu")(layers.concatenate(list(inputs.values())))
    outputs = {
        "kind": layers.Dense(3, "softmax", name="kind")(hidden),
        "size": layers.Dense(2, name="size")(hidden),
    }
    model = keras.Model(inputs, outputs)
    model.compile(
        "rmsprop",
        {"kind": "sparse_categorical_crossentropy", "size": losses.Huber(reduction="sum")},
        loss_weights={"kind": 1.0, "size": 0.1},
        metrics={"kind": ["accuracy"], "size": ["mae"]},
    )
    return model


def tagger(reduction="sum_over_batch_size", recurrent=False, optimizer="adam"):
    keras.utils.set_random_seed(1)
    middle = [layers.LSTM(3, return_sequences=True)] if recurrent else []
    embedding = layers.Embedding(9, 4, mask_zero=True)
    model = keras.Sequential(
        [keras.Input([None], dtype="int64"), embedding, *middle, layers.Dense(3)]
    )
    loss = losses.SparseCategoricalCrossentropy(from_logits=True, reduction=reduction)
    model.compile(optimizer, loss, weighted_metrics=["accuracy"])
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

    specs = (tf.TensorSpec([None, None], tf.int64),) * 2
    return tf.data.Dataset.from_generator(each, output_signature=specs)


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


TAGS = {"x": TOKENS, "y": TOKENS % 3, "batch_size": 20}
CASES = {
    "class weights": (classifier, CLASSES | {"class_weight": {0: 1.0, 1: 5.0, 2: 0.2}}),
    "tf.data": (stack, {"x": tf.data.Dataset.from_tensor_slices((X, TARGETS, WEIGHTS)).batch(20)}),
    "PyDataset": (stack, {"x": Batches()}),
    "dicts": (
        two_by_two,
        {
            "x": {"a": X, "b": TARGETS},
            "y": {"kind": LABELS, "size": TARGETS},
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
    "an embedding that is updated by rows": (lambda: tagger(optimizer="sgd"), TAGS),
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


# On JAX, Keras itself cannot train these, or cannot join their predictions.
OF_TENSORFLOW = {"a lookup table", "reduction none", "an LSTM, on batches of several lengths"}


@pytest.mark.usefixtures("fine_slices")
@pytest.mark.parametrize(("make", "data"), parameters(CASES, tensorflow=OF_TENSORFLOW))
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


@pytest.mark.parametrize("shards", [1, 3, 50])
def test_any_number_of_shards_is_keras_even_with_batch_norm_and_dropout(cluster, shards):
    local, model = noisy(optimizer="sgd"), noisy(optimizer="sgd")
    local.fit(**CLASSES, **LOOP)
    cluster.fit(model, **CLASSES, **LOOP, shards=shards)
    assert_alike(state_of(model), state_of(local))


def test_a_word_that_comes_many_times_in_a_batch_leaves_nothing_to_chance(cluster):
    def trained():
        keras.utils.set_random_seed(1)
        model = keras.Sequential([layers.Embedding(50, 64), layers.Dense(1)])
        model.compile("sgd", "mse")
        cluster.fit(model, words, np.sin(words[::-1]), batch_size=200, **LOOP | {"epochs": 20})
        return bytes_of(model)

    words = np.random.default_rng(0).integers(50, size=(200, 100))
    assert trained() == trained()


def test_predict_drops_out_what_keras_would(cluster):
    class Always(layers.Dropout):
        def call(self, x):
            return super().call(x, training=True)

    def twice(predict):
        model = stack(lambda: Always(0.5))
        return [predict(model, np.ones((4, 6)), batch_size=1, verbose=0) for _ in range(2)]

    found = twice(cluster.predict)
    assert_alike(found, twice(keras.Model.predict))
    assert len(np.unique(np.concatenate(found), axis=0)) > 5


@pytest.mark.parametrize("options", [{}, {"steps": 3}, {"callbacks": True}], ids=str)
@pytest.mark.parametrize("each", [1, 2])
def test_predict_takes_the_batches_that_keras_would(cluster, options, each):
    def results(predict):
        def meddle(batch, logs):
            seen.append((batch, logs["outputs"]))
            synced(model).layers[0].bias.assign(model.layers[0].bias + 1)
            model.stop_predicting = batch >= 4

        model, seen = stack(steps_per_execution=each), []
        callbacks = [keras.callbacks.LambdaCallback(on_predict_batch_end=meddle)]
        given = options | {"callbacks": callbacks if "callbacks" in options else None}
        return predict(model, X, batch_size=4, verbose=0, **given), seen

    assert_alike(results(cluster.predict), results(keras.Model.predict))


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
                # At ten times this rate, Keras' own rounding is larger than the tolerance.
                keras.callbacks.LearningRateScheduler(lambda epoch, _: 0.03 / (1 + epoch)),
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
        pytest.param(lambda: stack(in_python), "calls Python", marks=pytest.mark.tensorflow),
        (lambda: stack(run_eagerly=True), "run_eagerly"),
        pytest.param(
            lambda: subclassed(FromAnIterator),
            "IteratorGetNext uses something that lives in this",
            marks=pytest.mark.tensorflow,
        ),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_what_needs_the_clients_python_is_refused_before_the_first_step(cluster, make, reason):
    model = make()
    before = model.get_weights()
    with pytest.raises(ValueError, match=reason):
        cluster.fit(model, **ARRAYS, **LOOP)
    assert_alike(model.get_weights()[: len(before)], before)
    assert (int(model.optimizer.iterations), model.train_function) == (0, None)


def test_mistakes_are_named(cluster):
    with pytest.raises(ValueError, match="shards must be a whole number"):
        cluster.fit(stack(), X, TARGETS, shards=0)
    with pytest.raises(ValueError, match='statistics must be "batch" or "shard"'):
        cluster.fit(stack(), X, TARGETS, statistics="worker")
    with pytest.raises(TypeError, match="must be a Keras 3 model"):
        cluster.fit(tf.Module(), X, TARGETS)
    with pytest.raises(ValueError, match="compile"):
        cluster.fit(Unbuilt(), X, TARGETS)
    # On JAX, the type of this error depends on Keras' version.
    with pytest.raises((ValueError, RuntimeError), match="incompatible") as of_keras:
        stack().fit(X[:, :5], TARGETS, verbose=0)
    with pytest.raises(of_keras.type, match="incompatible"):
        cluster.fit(stack(), X[:, :5], TARGETS, verbose=0)


@pytest.mark.tensorflow
def test_an_error_in_a_step_is_the_ops_own(cluster):
    with pytest.raises(tf.errors.InvalidArgumentError, match="label value of 7"):
        cluster.fit(classifier(), X, np.where(np.arange(ROWS) == ROWS - 1, 7, LABELS), **LOOP)


def test_an_older_keras_is_refused_by_name(cluster, monkeypatch):
    monkeypatch.setattr(keras, "__version__", "3.10.0")
    with pytest.raises(RuntimeError, match=r"needs Keras 3\.11 to .* has Keras 3\.10\.0"):
        cluster.predict(stack(), X)
    monkeypatch.setattr(keras, "__version__", "4.0.0")
    with pytest.warns(RuntimeWarning, match=r"untested with 4\.0\.0"):
        cluster.predict(stack(), X, verbose=0)


def test_another_backend_is_refused_by_name(cluster, monkeypatch):
    model = stack()
    monkeypatch.setattr(keras.backend, "backend", lambda: "torch")
    with pytest.raises(TypeError, match=r"backend is 'torch'.*KERAS_BACKEND to tensorflow or jax"):
        cluster.fit(model, X, TARGETS)


def test_fits_from_threads_share_the_pool_and_end_as_they_would_alone(cluster):
    def trained(model):
        cluster.fit(model, **CLASSES, **LOOP)
        return bytes_of(model)

    alone, together = (
        [noisy(optimizer=optimizers.Adam(rate)) for rate in (0.1, 0.01, 0.001)] for _ in range(2)
    )
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(trained, together)) == list(map(trained, alone))
