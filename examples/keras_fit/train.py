"""Trains a convolutional Keras model on a cluster: train.py CLUSTER [--namespace NS]

The fingerprint of the weights is the same whichever workers come and go meanwhile.
"""

import argparse
import hashlib

import keras
import tensor_operator
from keras import layers
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cluster")
parser.add_argument("--namespace")
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--save", help="a .keras file for the trained model")
options = parser.parse_args()

digits = load_digits()
images, labels = (digits.images[..., None] / 16).astype("float32"), digits.target
held_out = slice(None, None, 5)
training = [at for at in range(len(labels)) if at % 5]

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input([8, 8, 1]),
        layers.Conv2D(16, 3, activation="relu"),
        layers.BatchNormalization(momentum=0.8),
        layers.Conv2D(32, 3, activation="relu"),
        layers.Flatten(),
        layers.Dropout(0.2),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["accuracy"])

with tensor_operator.connect(options.cluster, namespace=options.namespace) as cluster:
    cluster.fit(
        model,
        images[training],
        labels[training],
        batch_size=128,
        epochs=options.epochs,
        verbose=2,
        shards=4,
    )
    _, accuracy = cluster.evaluate(
        model, images[held_out], labels[held_out], batch_size=360, verbose=0
    )

if options.save:
    model.save(options.save)
fingerprint = hashlib.sha256(b"".join(it.tobytes() for it in model.get_weights())).hexdigest()
print(f"Keras accuracy: {accuracy:.3f}; weights {fingerprint[:16]}")
