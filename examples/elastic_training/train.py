"""Trains a digit classifier on however many workers there are, from a pod or a laptop.

    kubectl apply -f examples/elastic_training/cluster.yaml
    python examples/elastic_training/train.py elastic --checkpoint /tmp/digits

Scale the pool, roll it or delete any pod meanwhile. The weights live on `ps`; if that restarts,
training goes on from the last checkpoint, which is on this machine. Ctrl-C stops after the round
in progress, and a second Ctrl-C stops at once.
"""

import argparse
import signal
import threading
from typing import Any

import numpy as np
import tensor_operator
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

STEPS_PER_ROUND = 100
BATCH = 64
LEARNING_RATE = 0.2


def logits(weights: list[tf.Variable], images: Any) -> tf.Tensor:
    hidden_kernel, hidden_bias, kernel, bias = weights
    return tf.nn.relu(tf.matmul(images, hidden_kernel) + hidden_bias) @ kernel + bias


class Trainer:
    """A copy of the weights on `ps`, and the functions that workers run on it."""

    def __init__(self, initial: list[tf.Variable]) -> None:
        self.weights = [tf.Variable(weight.numpy()) for weight in initial]
        self.step = tf.function(self._step)
        self.read = tf.function(lambda: [weight.read_value() for weight in self.weights])

    def _step(self, images: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
                labels, logits(self.weights, images)
            )
            loss = tf.reduce_mean(losses)
        for weight, gradient in zip(self.weights, tape.gradient(loss, self.weights), strict=True):
            weight.assign_sub(LEARNING_RATE * gradient)


def ctrl_c_flag() -> threading.Event:
    """A flag that Ctrl-C sets, because TensorFlow can lose a KeyboardInterrupt."""
    pressed = threading.Event()

    def press(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        pressed.set()

    signal.signal(signal.SIGINT, press)
    return pressed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cluster")
    parser.add_argument("--namespace")
    parser.add_argument("--checkpoint", required=True, help="a folder on this machine")
    parser.add_argument("--rounds", type=int, default=15, help="Ctrl-C stops sooner")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        np.float32(images / 16), labels, random_state=0, stratify=labels
    )
    chance = np.random.default_rng(options.seed)
    # Made before connecting, so these stay on this machine.
    shapes = [(64, 64), (64,), (64, 10), (10,)]
    saved = [tf.Variable(chance.normal(0, 0.1, shape), dtype=tf.float32) for shape in shapes]
    rounds = tf.Variable(0)
    checkpoint = tf.train.Checkpoint(weights=saved, rounds=rounds)
    checkpoints = tf.train.CheckpointManager(checkpoint, options.checkpoint, max_to_keep=2)
    checkpoints.restore_or_initialize()

    def accuracy() -> float:
        return float(np.mean(np.argmax(logits(saved, test_images), axis=1) == test_labels))

    with tensor_operator.connect(options.cluster, namespace=options.namespace) as cluster:
        stopping = ctrl_c_flag()
        trainer = Trainer(saved)
        while rounds < options.rounds and not stopping.is_set():
            batches = chance.integers(len(images), size=(STEPS_PER_ROUND, BATCH))
            try:
                list(cluster.map(trainer.step, images[batches], labels[batches], progress=False))
                latest = cluster.submit(trainer.read).result()
            except tensor_operator.VariablesLostError:
                print(f"ps restarted: going on from round {int(rounds)}", flush=True)
                trainer = Trainer(saved)
                continue
            for weight, value in zip(saved, latest, strict=True):
                weight.assign(value)
            rounds.assign_add(1)
            with tf.device("/job:localhost"):
                checkpoints.save()
            workers = len(cluster.devices())
            print(f"round {int(rounds)}: {workers} workers, accuracy {accuracy():.3f}", flush=True)
    print(f"held-out accuracy: {accuracy():.3f}")


if __name__ == "__main__":
    main()
