"""Trains a digit classifier with stock TensorFlow's ParameterServerStrategy, by DNS name.

Run it inside Kubernetes, on a cluster with `tls: {enabled: false}` such as cluster.yaml:

    kubectl get configmap demo-membership -o 'jsonpath={.data.cluster\\.json}' > cluster.json
    python train_digits.py cluster.json
"""

import json
import os
import sys
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

ROUNDS = 8
STEPS_PER_ROUND = 100


def main() -> None:
    with open(sys.argv[1], encoding="utf-8-sig") as file:
        cluster = tf.train.ClusterSpec(json.load(file))
    # Otherwise a lost worker hangs the client, rather than raising an error.
    os.environ["TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE"] = "false"
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc")
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)

    images, labels = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        np.float32(images / 16), labels, random_state=0, stratify=labels
    )
    chance = np.random.default_rng(0)
    with strategy.scope():
        shapes = [(64, 64), (64,), (64, 10), (10,)]
        weights = [tf.Variable(np.float32(chance.normal(0, 0.1, shape))) for shape in shapes]

    def logits(batch: Any, values: list[Any]) -> tf.Tensor:
        hidden = tf.nn.relu(tf.matmul(batch, values[0]) + values[1])
        return tf.matmul(hidden, values[2]) + values[3]

    def step() -> None:
        chosen = tf.random.uniform([64], maxval=len(images), dtype=tf.int32)
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
                tf.gather(labels, chosen), logits(tf.gather(images, chosen), weights)
            )
            loss = tf.reduce_mean(losses)
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.3 * gradient)

    remote_step = tf.function(step)
    for done in range(1, ROUNDS + 1):
        for _ in range(STEPS_PER_ROUND):
            coordinator.schedule(remote_step)
        coordinator.join()
        guesses = np.argmax(logits(test_images, [weight.numpy() for weight in weights]), axis=1)
        accuracy = np.mean(guesses == test_labels)
        print(f"step {done * STEPS_PER_ROUND}: accuracy {accuracy:.3f}", flush=True)
    print(f"held-out accuracy: {accuracy:.3f}", flush=True)


if __name__ == "__main__":
    main()
