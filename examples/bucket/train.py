"""Trains on TFRecords in a bucket, which only workers read: train.py CLUSTER s3://BUCKET/FOLDER

It saves a checkpoint there after each epoch, and goes on from it when it is run again.
"""

import argparse
from contextlib import suppress

import keras
import tensor_operator
import tensorflow as tf
from keras import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cluster")
parser.add_argument("folder")
parser.add_argument("--namespace")
parser.add_argument("--epochs", type=int, default=5)
options = parser.parse_args()


def load(urls: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Runs on a worker, and returns every example in its share of a batch's files."""
    records = tf.data.TFRecordDataset(urls, buffer_size=2**20).batch(1000).get_single_element()
    rows = tf.io.decode_raw(records, tf.uint8)
    return tf.reshape(tf.cast(rows[:, :64], tf.float32) / 16, [-1, 8, 8, 1]), rows[:, 64]


keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input([8, 8, 1]),
        layers.Conv2D(16, 3, activation="relu"),
        layers.Flatten(),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.optimizer.build(model.trainable_weights)
epochs_done = keras.Variable(0, dtype="int32")
state, checkpoint = (
    [epochs_done, *model.variables, *model.optimizer.variables],
    f"{options.folder}/model",
)


def save(epoch: int, logs: object) -> None:
    epochs_done.assign(epoch + 1)
    cluster.save(checkpoint, state)


with tensor_operator.connect(options.cluster, namespace=options.namespace) as cluster:
    find = tf.function(lambda: tf.io.matching_files(f"{options.folder}/*.tfrecord"))
    files = cluster.submit(find).result().numpy()
    with suppress(tf.errors.NotFoundError):
        cluster.restore(checkpoint, state)
    print(f"{len(files)} files; {int(epochs_done)} epochs are done")
    cluster.fit(
        model,
        files[8:],
        load=load,
        batch_size=4,  # This counts files, so each of the 4 shards reads one.
        initial_epoch=int(epochs_done),
        epochs=options.epochs,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=save)],
        verbose=2,
    )
    _, accuracy = cluster.evaluate(model, files[:8], load=load, verbose=0)
print(f"accuracy: {accuracy:.3f}")
