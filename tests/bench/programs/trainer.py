"""Trains a model for each line of JSON in its input, and prints every epoch's steps a second.

trainer.py cluster NAMESPACE    our package, on the cluster `demo`
trainer.py local -              Keras alone
trainer.py mirrored TF_CONFIG   one task of tf_keras under MultiWorkerMirroredStrategy

A line names the `model`, the `epochs` and their `steps`, and may have options for `fit`. An empty
line of output ends each training.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType

import keras
import numpy as np
import tensor_operator
import tensorflow as tf
from tensorflow.python.data.experimental.ops.testing import sleep

CLASSES, WORDS = 10, 2000


def small(library: ModuleType) -> tuple[keras.Model, int]:
    """Each model comes with its batch's size."""
    layers = library.layers
    features = [
        it
        for n in (32, 64)
        for it in (layers.Conv2D(n, 3, activation="relu"), layers.MaxPooling2D())
    ]
    head = [layers.Flatten(), layers.Dropout(0.5), layers.Dense(CLASSES)]
    return library.Sequential([library.Input([28, 28, 1]), *features, *head]), 32


def convolutions(library: ModuleType, *, normalised: bool = False) -> tuple[keras.Model, int]:
    layers, model = library.layers, library.Sequential([library.Input([32, 32, 3])])
    for _ in range(3):
        model.add(layers.Conv2D(48, 3, activation="relu"))
        if normalised:
            model.add(layers.BatchNormalization(synchronized=library is not keras))
    model.add(layers.GlobalAveragePooling2D())
    model.add(layers.Dense(CLASSES))
    return model, 256


def resnet(library: ModuleType) -> tuple[keras.Model, int]:
    """This is ResNet-18, with 45 MB of weights, on images of 32 pixels."""
    layers = library.layers

    def convolved(x: tf.Tensor, filters: int, size: int, stride: int = 1) -> tf.Tensor:
        x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
        return layers.BatchNormalization()(x)

    images = library.Input([32, 32, 3])
    x = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(convolved(images, 64, 7, 2)))
    for filters in (64, 128, 256, 512):
        for stride in (1 if filters == 64 else 2, 1):
            shortcut = x if stride == 1 else convolved(x, filters, 1, stride)
            x = layers.ReLU()(convolved(x, filters, 3, stride))
            x = layers.ReLU()(convolved(x, filters, 3) + shortcut)
    return library.Model(images, layers.Dense(CLASSES)(layers.GlobalAveragePooling2D()(x))), 64


def transformer(library: ModuleType) -> tuple[keras.Model, int]:
    """This has two blocks of attention, on 64 words."""
    layers = library.layers

    def added(x: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
        return layers.LayerNormalization()(x + layers.Dropout(0.1)(change))

    words = library.Input([64], dtype="int32")
    x = layers.Embedding(WORDS, 128)(words)
    for _ in range(2):
        x = added(x, layers.MultiHeadAttention(4, 32, dropout=0.1)(x, x))
        x = added(x, layers.Dense(128)(layers.Dense(512, "gelu")(x)))
    return library.Model(words, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x))), 64


def recurrent(library: ModuleType) -> tuple[keras.Model, int]:
    layers = [library.layers.LSTM(128), library.layers.Dense(CLASSES)]
    return library.Sequential([library.Input([40, 32]), *layers]), 128


def dense(library: ModuleType, width: int, depth: int) -> tuple[keras.Model, int]:
    hidden = [library.layers.Dense(width, "relu") for _ in range(depth)]
    return library.Sequential([library.Input([width]), *hidden, library.layers.Dense(CLASSES)]), 32


def waiting(library: ModuleType) -> tuple[keras.Model, int]:
    layers = [library.layers.BatchNormalization(), library.layers.Dense(CLASSES)]
    return library.Sequential([library.Input([3]), *layers]), 8


def slow_load(x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A shard takes a second and no CPU, and a worker takes one at a time, as if it were busy."""
    turn = tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2(shared_name="machine"))
    with tf.control_dependencies([turn]):
        x = tf.data.Dataset.from_tensors(tf.identity(x)).apply(sleep(500_000)).get_single_element()
    with tf.control_dependencies([x]):
        tf.raw_ops.ConsumeMutexLock(mutex_lock=turn)
    return x, y


MODELS: dict[str, Callable[[ModuleType], tuple[keras.Model, int]]] = {
    "small": small,
    "convolutions": convolutions,
    "normalised": partial(convolutions, normalised=True),
    "resnet": resnet,
    "transformer": transformer,
    "recurrent": recurrent,
    "4 MB": partial(dense, width=1000, depth=1),
    "400 MB": partial(dense, width=5000, depth=4),
    "waiting": waiting,
}


def train(
    fit: Callable[..., object],
    library: ModuleType,
    scope: Callable[[], contextlib.AbstractContextManager[object]],
    *,
    model: str,
    epochs: int,
    steps: int,
    optimizer: str = "adam",
    within: bool = False,
    **options: object,
) -> None:
    """With `within`, an epoch is timed from the end of its first step, and so without its edges."""

    def note(batch: int, logs: object) -> None:
        if within and batch == 0:
            ends.append(time.perf_counter())

    def tell(epoch: int, logs: object) -> None:
        ends.append(time.perf_counter())
        print((steps - within) / (ends[-1] - ends[-2]), flush=True)

    with scope():
        made, rows = MODELS[model](library)
        loss = library.losses.SparseCategoricalCrossentropy(from_logits=True)
        made.compile(optimizer, loss, metrics=["accuracy"])
    random = np.random.default_rng(0)
    x = random.random([rows * steps, *made.input_shape[1:]], "float32")
    x = (x * WORDS).astype("int32") if model == "transformer" else x
    y = random.integers(CLASSES, size=len(x))
    options |= {"load": slow_load} if model == "waiting" else {}
    hooks = {"on_epoch_end": tell, "on_train_batch_end": note}
    ends, callbacks = [time.perf_counter()], [library.callbacks.LambdaCallback(**hooks)]
    fit(made, x, y, batch_size=rows, epochs=epochs, verbose=0, callbacks=callbacks, **options)


def main(kind: str, argument: str) -> None:
    if kind == "mirrored":
        os.environ["TF_CONFIG"] = argument
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        import tf_keras

        run = partial(train, tf_keras.Model.fit, tf_keras, strategy.scope)
    elif kind == "local":
        run = partial(train, keras.Model.fit, keras, contextlib.nullcontext)
    else:
        cluster = tensor_operator.connect("demo", namespace=argument)
        run = partial(train, cluster.fit, keras, contextlib.nullcontext)
    for line in sys.stdin:
        run(**json.loads(line))
        print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
