"""Keras models and data for the tests of `fit`. Each call gives the same as the last."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

ON_JAX = keras.backend.backend() == "jax"
RANDOM = np.random.default_rng(0)
ROWS = 43  # In batches of 20, the last has fewer rows than there are shards.
X = RANDOM.normal(size=(ROWS, 6)).astype("float32")
LABELS = RANDOM.integers(3, size=ROWS)
TARGETS = RANDOM.normal(size=(ROWS, 2)).astype("float32")
WEIGHTS = RANDOM.uniform(0.1, 3, size=ROWS).astype("float32")
TOKENS = RANDOM.integers(1, 9, size=(ROWS, 5)) * (np.arange(5) < RANDOM.integers(1, 6, (ROWS, 1)))


def stack(*middle, outputs=2, activation=None, **compiled):
    """`middle` holds functions that make layers, so that they are made after the seed is set."""
    keras.utils.set_random_seed(1)
    hidden = [layers.Dense(8, "tanh"), *(make() for make in middle)]
    model = keras.Sequential([keras.Input([6]), *hidden, layers.Dense(outputs, activation)])
    model.compile(**{"optimizer": "adam", "loss": "mse"} | compiled)
    return model


def classifier(*middle, **compiled):
    compiled = {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"]} | compiled
    return stack(*middle, outputs=3, activation="softmax", **compiled)


def noisy(**compiled):
    return classifier(layers.BatchNormalization, lambda: layers.Dropout(0.3), **compiled)


class Adversaries(keras.Model):
    """A GAN, whose step has two optimizers, and makes its second batch from noise alone."""

    def __init__(self, maker, critic):
        super().__init__()
        self.maker, self.critic = maker, critic
        self.seeds, self.doubt = keras.random.SeedGenerator(2), keras.metrics.Mean(name="doubt")
        self.built = True

    def call(self, x):
        return self.critic(x)

    def fakes(self, real):
        return self.maker(keras.random.normal(ops.shape(real), seed=self.seeds), training=True)

    def test_step(self, real):
        signs = ops.concatenate([ops.ones_like(real[:, :1]), -ops.ones_like(real[:, :1])])
        scores = self.critic(ops.concatenate([self.fakes(real), real]))
        loss = ops.mean(ops.softplus(signs * scores))
        self.doubt.update_state(loss)
        return {"doubt": self.doubt.result(), "last": loss}

    def train_step(self, real):
        with tf.GradientTape() as tape:
            logs = self.test_step(real)
        weights = self.critic.trainable_weights
        self.critic.optimizer.apply(tape.gradient(logs["last"], weights), weights)
        with tf.GradientTape() as tape:
            loss = ops.mean(ops.softplus(-self.critic(self.fakes(real))))
        weights = self.maker.trainable_weights
        self.maker.optimizer.apply(tape.gradient(loss, weights), weights)
        return logs


class PureAdversaries(Adversaries):
    """The same for JAX, where a step takes and returns its state, and so has one optimizer."""

    def within(self, state, function, real):
        """Returns a function's result, and the state after it."""
        lists = [self.trainable_variables, self.non_trainable_variables, self.metrics_variables]
        pairs = [it for each in zip(lists, state, strict=True) for it in zip(*each, strict=True)]
        with keras.StatelessScope(pairs) as scope:
            result = function(real)
        return result, tuple([scope.get_current_value(it) for it in each] for each in lists)

    def test_step(self, state, real):
        return self.within(state, super().test_step, real)

    def train_step(self, state, real):
        import jax

        def doubting(weights):
            logs, after = self.test_step((weights, state[1], state[3]), real)
            return logs["last"], (logs, after)

        def fooling(weights):
            def loss(real):
                return ops.mean(ops.softplus(-self.critic(self.fakes(real))))

            return self.within((weights, *after[1:]), loss, real)

        critics, (logs, after) = jax.grad(doubting, has_aux=True)(state[0])
        makers, after = jax.grad(fooling, has_aux=True)(state[0])
        count = len(self.maker.trainable_variables)
        gradients = makers[:count] + critics[count:]
        weights, slots = self.optimizer.stateless_apply(state[2], gradients, state[0])
        return logs, (weights, after[1], slots, after[2])


def adversaries(**compiled):
    maker = stack(layers.BatchNormalization, outputs=6, optimizer=keras.optimizers.SGD(0.05, 0.9))
    model = (PureAdversaries if ON_JAX else Adversaries)(maker, stack(outputs=1))
    model.compile(**compiled | {"optimizer": "sgd"} if ON_JAX else compiled)
    return model


def parameters(cases, *, tensorflow):
    """Each of a dict's cases under its name. Those in `tensorflow` are for that backend alone."""
    assert cases.keys() >= tensorflow
    return [
        pytest.param(*it, id=name, marks=[pytest.mark.tensorflow] * (name in tensorflow))
        for name, it in cases.items()
    ]


def synced(model):
    """On JAX, Keras' own loop keeps the weights to itself until a callback asks for its model."""
    if ON_JAX:
        model.jax_state_sync()
    return model


def state_of(model):
    """Weights, seeds and every optimizer's slots."""
    optimizers = [it.optimizer for it in [model, *model.layers] if hasattr(it, "optimizer")]
    return [it.numpy() for owner in [model, *optimizers] for it in owner.variables]


def assert_alike(found, expected):
    tf.nest.assert_same_structure(found, expected)
    for a, b in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5)


def bytes_of(model):
    return [it.tobytes() for it in state_of(model)]
