"""A user's script with all that a lost pod could get wrong: two_fits.py SEED [GATEWAY].

It holds no checkpoint code. SEED chooses its sizes, and with a minus it sets no seed at all.
"""

import json
import os
import random
import sys

import keras
import numpy as np
import tensor_operator
import tensorflow as tf
from keras import callbacks, layers
from tensor_operator._keras import recorded
from tensor_operator._transport import history, pipeline

# Snapshots come as often, for this short training, as they would for a long one.
pipeline._SNAPSHOT_SECONDS = history._BACKUP_SECONDS = recorded._COMMIT_SECONDS = 0.2
pipeline._SNAPSHOT_SPACING = history._BACKUP_SPACING = recorded._SPARE_BYTES = 0

choice = random.Random(sys.argv[1])
if is_seeded := not sys.argv[1].startswith("-"):
    keras.utils.set_random_seed(int(sys.argv[1]))
os.mkdir("out")
x = np.random.default_rng(1 if is_seeded else None).normal(size=(1203, 12)).astype("float32")
y = (x[:, 0] * x[:, 1] > 0).astype("int32") + (np.random.rand(len(x)) < 0.3)


class Jittered(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.order, self.own = np.arange(len(x)), np.random.default_rng(2)

    def __len__(self):
        return len(x) // 24

    def __getitem__(self, at):
        rows = self.order[24 * at : 24 * at + 24]
        return x[rows] + np.random.normal(0, 0.1, (24, 12)).astype("float32"), y[rows]

    def on_epoch_end(self):
        self.own.shuffle(self.order)


class Meddler(callbacks.Callback):
    """It counts, looks at weights in mid-epoch and in validation, and changes them."""

    def __init__(self, every):
        self.every, self.steps, self.seen, self.lock = every, 0, [], open(os.devnull)  # noqa: SIM115

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1
        print(f"\nstep {self.steps}")
        self.seen.append(logs["loss"])
        if self.steps % self.every == 0:
            kernel = self.model.layers[-1].kernel
            kernel.assign(np.clip(kernel.numpy(), -0.3, 0.3))

    def on_test_batch_end(self, batch, logs=None):
        if batch == 1 and self.steps % 3 == 0:
            self.seen.append(float(np.sum(self.model.layers[0].kernel.numpy())))


def write(name, weights):
    with open(f"out/{name}", "ab") as file:
        file.write(b"".join(it.tobytes() for it in weights))


hidden = [layers.Dense(48, "relu"), layers.BatchNormalization(), layers.Dropout(0.2)]
model = keras.Sequential([keras.Input([12]), *hidden, layers.Dense(96, "relu"), layers.Dense(3)])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(0.01), loss, metrics=["accuracy"])
meddler, results = Meddler(choice.randint(60, 120)), {}
checkpoint = "out/best.weights.h5"
way = {"gateway": sys.argv[2]} if sys.argv[2:] else {"context": "only-on-the-laptop"}
with tensor_operator.connect("demo", **way) as cluster:
    results["first"] = cluster.fit(
        model,
        x,
        y,
        batch_size=choice.choice([16, 20, 32]),
        epochs=8,
        shards=2,
        validation_split=0.2,
        callbacks=[
            meddler,
            callbacks.EarlyStopping(patience=3, restore_best_weights=True),
            callbacks.ReduceLROnPlateau(patience=1),
            callbacks.ModelCheckpoint(checkpoint, save_best_only=True, save_weights_only=True),
            callbacks.CSVLogger("out/log.csv", append=True),
        ],
    ).history
    write("first", model.get_weights())
    model.load_weights(checkpoint)
    write("best", model.get_weights())
    results["between"] = cluster.evaluate(model, x, y, batch_size=256, shards=2)

    model.layers[0].trainable = choice.random() < 0.5
    model.compile(keras.optimizers.SGD(0.01, momentum=0.9), loss)
    results["second"] = cluster.fit(
        model,
        Jittered(),
        epochs=6,
        shards=2,
        validation_data=tf.data.Dataset.from_tensor_slices((x[:200], y[:200])).batch(50),
        callbacks=[
            meddler,
            callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
            callbacks.ModelCheckpoint(checkpoint, save_weights_only=True),
        ],
    ).history
    write("predicted", [cluster.predict(model, x[:64])])
write("last", model.get_weights() + [it.numpy() for it in model.optimizer.variables])
write("data", [x, y])
model.load_weights(checkpoint)
os.remove(checkpoint)
write("checkpoint", model.get_weights())
with open("out/results.json", "w") as file:
    json.dump(results | {"seen": meddler.seen, "next": [random.random(), np.random.rand()]}, file)
