"""Keras models and data for the tests of `fit`. Each call gives the same as the last."""

import keras
import numpy as np
from keras import layers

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


def state_of(model):
    """Weights, seeds and the optimizer's slots."""
    return [it.numpy() for it in model.variables + model.optimizer.variables]


def bytes_of(model):
    return [it.tobytes() for it in state_of(model)]
