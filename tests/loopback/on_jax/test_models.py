"""What is particular to Keras on JAX. `make test-full` runs the other tests of Keras on it too."""

import re

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops, optimizers
from keras.callbacks import LambdaCallback
from support.jax_versions import VERSIONS
from support.models import (
    LABELS,
    ROWS,
    TARGETS,
    TOKENS,
    X,
    assert_alike,
    bytes_of,
    noisy,
    stack,
    state_of,
    synced,
)

LOOP = {"epochs": 2, "batch_size": 20, "shuffle": False, "verbose": 0}
IMAGES = np.random.default_rng(0).random((ROWS, 8, 8, 3), "float32")


def said(caplog):
    return [it.message for it in caplog.records if it.name == "tensor_operator"]


def transformer():
    def added(x, change):
        return layers.LayerNormalization()(x + layers.Dropout(0.1)(change))

    keras.utils.set_random_seed(1)
    words = keras.Input([5], dtype="int32")
    x = layers.Embedding(9, 16, mask_zero=True)(words)
    x = added(x, layers.MultiHeadAttention(2, 8, dropout=0.1)(x, x, use_causal_mask=True))
    x = added(x, layers.Dense(16)(layers.Dense(32, "gelu")(x)))
    model = keras.Model(words, layers.Dense(9)(x))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer = optimizers.AdamW(0.01, epsilon=0.01, global_clipnorm=1)
    model.compile(optimizer, loss, weighted_metrics=["accuracy"])
    return model


@pytest.mark.usefixtures("fine_slices")
def test_a_transformer_is_cut_over_the_workers(shared_cluster, caplog, capfd):
    def requests():
        return np.array([it.metric("tensor_worker_requests_total") for it in workers])

    workers = [shared_cluster.operator.workers["worker", it] for it in (0, 1)]
    data, counts = (TOKENS[:40], np.roll(TOKENS[:40], 1, 1)), []
    local, model = transformer(), transformer()
    options = LOOP | {"batch_size": 8, "verbose": 2}
    count = LambdaCallback(on_epoch_end=lambda *_: counts.append(requests()))
    found = shared_cluster.fit(model, *data, **options, callbacks=[count]).history
    assert_alike(found, local.fit(*data, **options).history)
    assert_alike(state_of(model), state_of(local))
    assert f"the train step of {model.name!r} is cut into 4 shards\n" in capfd.readouterr().err
    assert min(counts[1] - counts[0]) >= 5 and not said(caplog)


def on_images(*parts, **compiled):
    keras.utils.set_random_seed(1)
    hidden = [it for part in parts for it in part()]
    model = keras.Sequential([keras.Input([8, 8, 3]), *hidden, layers.Flatten(), layers.Dense(2)])
    model.compile(optimizers.SGD(0.01), "mse", **compiled)
    return model


IMAGE_LAYERS = {
    "convolutions": lambda: [
        layers.Conv2D(4, 3, 2, "same", activation="relu"),
        layers.BatchNormalization(),
        layers.SpatialDropout2D(0.2),
        layers.Conv2DTranspose(4, 3, 2, "same"),
        layers.MaxPooling2D(3, 2, "same"),
    ],
    "grouped convolutions": lambda: [
        layers.SeparableConv2D(4, 3, 2, "same", depth_multiplier=2),
        layers.UpSampling2D(),
        layers.Conv2D(4, 2, groups=2),
        layers.DepthwiseConv2D(2, dilation_rate=2),
        layers.AveragePooling2D(2, padding="same"),
        layers.GroupNormalization(2),
    ],
    "augmentation": lambda: [
        layers.RandomFlip(),
        layers.RandomContrast(0.2),
        layers.Resizing(6, 5),
    ],
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(it, marks=[pytest.mark.full] * (it != "convolutions")) for it in IMAGE_LAYERS],
)
def test_layers_for_images_train_as_in_keras_and_are_cut_whole(shared_cluster, caplog, name):
    local, model = on_images(IMAGE_LAYERS[name]), on_images(IMAGE_LAYERS[name])
    for fit, it in [(keras.Model.fit, local), (shared_cluster.fit, model)]:
        fit(it, IMAGES[:40], TARGETS[:40], **LOOP)
    assert_alike(state_of(model), state_of(local))
    assert not said(caplog)


@pytest.mark.full
@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_is_keras_up_to_its_own_rounding(shared_cluster, policy):
    """XLA keeps more bits within what it fuses, so the peer here is Keras in float32."""

    def trained(fit, dtype):
        model = stack(lambda: layers.Dense(4, "gelu", dtype=dtype), optimizer="sgd")
        fit(model, X, TARGETS, **LOOP)
        return np.concatenate([it.ravel() for it in model.get_weights()])

    exact = trained(keras.Model.fit, "float32")
    ours, theirs = (trained(it, policy) - exact for it in (shared_cluster.fit, keras.Model.fit))
    assert 0 < np.abs(ours).max() < 3 * np.abs(theirs).max()


def applying(function):
    return lambda: layers.Lambda(function, output_shape=(8,), name="own")


def test_what_has_no_rule_runs_on_the_whole_batch_and_is_named(shared_cluster, caplog):
    local, model = (stack(applying(lambda x: x + jax.lax.cummax(x, 1))) for _ in range(2))
    sorting = [stack(applying(lambda x: x * ops.sort(jax.lax.stop_gradient(x)))) for _ in range(2)]
    for theirs, ours in [(local, model), sorting]:
        theirs.fit(X[:40], TARGETS[:40], **LOOP)
        shared_cluster.fit(ours, X[:40], TARGETS[:40], **LOOP)
        assert_alike(state_of(ours), state_of(theirs))
    assert re.search("only in part, because the op sort in the layer 'own'", said(caplog)[-1])


def printing(x):
    jax.debug.print("{}", x)
    return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (printing, f"JAX's debug_\\w+ is a host callback.*{VERSIONS}"),
        (
            lambda x: x @ jax.numpy.linalg.cholesky(x.T @ x + ops.eye(8)),
            f"JAX's cholesky needs a custom call, lapack_spotrf.*{VERSIONS}",
        ),
    ],
    ids=["a callback", "a custom call"],
)
def test_what_only_jaxlib_can_run_is_refused_before_the_first_step(
    shared_cluster, function, reason
):
    model = stack(applying(function))
    before = model.get_weights()
    with pytest.raises(ValueError, match=reason):
        shared_cluster.fit(model, X, TARGETS, **LOOP)
    assert_alike(model.get_weights(), before)
    assert (int(model.optimizer.iterations), model.train_function) == (0, None)


def test_a_layer_that_keras_runs_op_by_op_is_named(shared_cluster):
    class Deciding(layers.Identity):
        def call(self, x):
            return x if x.sum() > 0 else -x

    layer = Deciding(name="deciding")
    layer.supports_jit = False
    with pytest.raises(ValueError, match="JAX cannot trace the layer 'deciding'"):
        shared_cluster.predict(stack(lambda: layer), X, verbose=0)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_a_variable_of_64_bits_has_32_as_in_jax(shared_cluster):
    class Counting(layers.Identity):
        def build(self, shape):
            self.calls = self.add_weight((), "zeros", "int64", trainable=False)

        def call(self, x):
            return x * self.calls.assign_add(1)

    local, model = stack(Counting), stack(Counting)
    found = shared_cluster.predict(model, X[:40], batch_size=20, verbose=0)
    assert_alike(found, local.predict(X[:40], batch_size=20, verbose=0))
    assert bytes_of(model) == bytes_of(local)


def test_a_distribution_is_refused(shared_cluster):
    model = stack()
    with keras.distribution.DataParallel().scope(), pytest.raises(ValueError, match="distribution"):
        shared_cluster.fit(model, X, TARGETS, **LOOP)


def test_a_callback_may_call_the_cluster_and_variables_are_plain_afterwards(shared_cluster):
    def trained(fit, predict):
        model, seen = noisy(), []
        kinds = [type(it) for it in model.variables]

        def act(batch, logs):
            if batch in (3, 7):
                seen.append(predict(synced(model), X[:8], verbose=0))
                seen.append(jax.jit(lambda x: model(x))(X[:8]))

        callbacks = [LambdaCallback(on_train_batch_end=act)]
        fit(
            model, X[:40], LABELS[:40], **LOOP | {"batch_size": 4, "epochs": 1}, callbacks=callbacks
        )
        assert [type(it) for it in model.variables] == kinds
        assert all(isinstance(it._value, jax.Array) for it in model.optimizer.variables)
        return seen, state_of(model)

    ours = trained(shared_cluster.fit, shared_cluster.predict)
    assert_alike(ours, trained(keras.Model.fit, keras.Model.predict))


def test_workers_load_what_they_predict_and_evaluate(shared_cluster):
    def load(rows):
        kept = tf.boolean_mask(rows, rows % 5 > 0)
        return tf.gather(X, kept), tf.gather(TARGETS, kept)

    model, rows = stack(steps_per_execution=2), np.arange(ROWS)
    kept, options = rows % 5 > 0, {"batch_size": 20, "verbose": 0}
    found = shared_cluster.predict(model, rows, load=load, **options)
    assert_alike(found, model.predict(X[kept], verbose=0))
    found = shared_cluster.evaluate(model, rows, load=load, **options)
    assert_alike(found, model.evaluate(X[kept], TARGETS[kept], verbose=0))


def test_a_checkpoint_holds_the_model_and_its_optimizer(shared_cluster, tmp_path):
    model, restored = noisy(), noisy()
    model.fit(X[:20], LABELS[:20], **LOOP)
    shared_cluster.save(tmp_path / "model", model)
    shared_cluster.restore(tmp_path / "model", restored)
    assert bytes_of(restored) == bytes_of(model) != bytes_of(noisy())
