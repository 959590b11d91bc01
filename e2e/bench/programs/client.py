"""A TensorFlow client that takes one measurement for each line of its input, and prints it.

client.py package NAMESPACE           our package, on the cluster `demo`
client.py stock|coordinator SPEC      stock TensorFlow, on a ClusterSpec in JSON
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import tensor_operator
import tensorflow as tf

Measurements = dict[str, Callable[[], object]]
WORKER = "/job:worker/task:0"
TASKS = 500
SMALL_OPS = 300
LARGE_BYTES = 64_000_000


def per_second(amount: float, work: Callable[[], object]) -> Callable[[], float]:
    def measure() -> float:
        start = time.perf_counter()
        work()
        return amount / (time.perf_counter() - start)

    return measure


def small_task() -> Any:
    total = tf.Variable(0)
    return tf.function(lambda x: total.assign_add(x), autograph=False)


def package(namespace: str) -> Measurements:
    cluster = tensor_operator.connect("demo", namespace=namespace)
    task = small_task()
    return {
        "tasks": per_second(TASKS, lambda: [y.numpy() for y in cluster.map(task, range(TASKS))]),
        "work": lambda: int(cluster.submit(task, 1).result()),
    }


def coordinator(spec: str) -> Measurements:
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(json.loads(spec)), rpc_layer="grpc"
    )
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    scheduler = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        task = small_task()

    def run_tasks() -> None:
        scheduler.fetch([scheduler.schedule(task, (tf.constant(x),)) for x in range(TASKS)])

    return {"tasks": per_second(TASKS, run_tasks)}


def stock(spec: str) -> Measurements:
    def connect() -> None:
        tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(json.loads(spec)))

    def there_and_back(value: Any) -> Any:
        with tf.device(WORKER):
            return tf.negative(value).numpy()

    def work() -> Any:
        while True:
            with suppress(tf.errors.OpError):
                connect()  # Which is how stock TensorFlow takes up a restarted task.
                return there_and_back(tf.constant(1))
            time.sleep(0.1)

    connect()
    return {
        # New tensors each time, as a worker keeps its copy of an old one.
        "large": per_second(
            2 * LARGE_BYTES / 1e6, lambda: there_and_back(tf.ones(LARGE_BYTES // 4))
        ),
        "small": per_second(
            SMALL_OPS, lambda: [there_and_back(tf.constant(x)) for x in range(SMALL_OPS)]
        ),
        "work": work,
    }


if __name__ == "__main__":
    kind, argument = sys.argv[1:]
    measurements = {"package": package, "coordinator": coordinator, "stock": stock}[kind](argument)
    for line in sys.stdin:
        print(measurements[line.strip()](), flush=True)
