"""Trains a classifier of spirals. It is an ordinary script, with no checkpoint code.

python train.py                                 # this machine drives the workers
python -m tensor_operator start demo train.py   # a pod does, and this machine may sleep
"""

import argparse
import json
from pathlib import Path

import keras
import numpy as np
import tensor_operator

ARMS = 3


def spirals(rows: int) -> tuple[np.ndarray, np.ndarray]:
    labels, radius = np.random.randint(ARMS, size=rows), np.random.rand(rows)
    angle = 2 * np.pi * (labels / ARMS + radius) + np.random.normal(scale=0.3, size=rows)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).astype("float32"), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cluster", default="demo")
    parser.add_argument("--epochs", type=int, default=50)
    options = parser.parse_args()

    keras.utils.set_random_seed(1)
    x, y = spirals(20_000)
    hidden = [
        keras.layers.Dense(64, "relu"),
        keras.layers.Dropout(0.1),
        keras.layers.Dense(64, "relu"),
    ]
    model = keras.Sequential([keras.Input([2]), *hidden, keras.layers.Dense(ARMS, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    stopping = keras.callbacks.EarlyStopping(patience=10, restore_best_weights=True)
    with tensor_operator.connect(options.cluster) as cluster:
        history = cluster.fit(
            model,
            x,
            y,
            batch_size=64,
            epochs=options.epochs,
            validation_split=0.1,
            callbacks=[stopping],
        )

    model.save("model.keras")
    Path("history.json").write_text(json.dumps(history.history))
    # A .keras file holds the time of its making, so this one is for comparing two runs.
    Path("weights.bin").write_bytes(b"".join(it.tobytes() for it in model.get_weights()))


if __name__ == "__main__":
    main()
