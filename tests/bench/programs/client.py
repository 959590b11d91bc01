"""A TensorFlow client that takes one measurement for each line of its input, and prints it.

client.py package NAMESPACE           our package, on the cluster `demo`
client.py laptop OPTIONS              the same, with the options of `connect` in JSON
client.py stock|coordinator SPEC      stock TensorFlow, on a ClusterSpec in JSON
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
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


def busier_task() -> Any:
    """Its product is too large to be computed on `ps`."""
    total = tf.Variable(0)
    return tf.function(
        lambda x: total.assign_add(tf.reduce_sum(x * tf.range(10_000))), autograph=False
    )


pure_task = tf.function(lambda x: x * x, autograph=False)


def package(namespace: str) -> Measurements:
    cluster = tensor_operator.connect("demo", namespace=namespace)
    task, busier = small_task(), busier_task()
    each = tf.function(lambda numbers: [number + 1 for number in numbers], autograph=False)
    return {
        "tasks": per_second(TASKS, lambda: [y.numpy() for y in cluster.map(task, range(TASKS))]),
        "busier": per_second(TASKS, lambda: [y.numpy() for y in cluster.map(busier, range(TASKS))]),
        "first": lambda: 1 / per_second(1, lambda: next(cluster.map(pure_task, [1])))(),
        "work": lambda: int(cluster.submit(task, 1).result()),
        "pure": per_second(
            TASKS, lambda: [y.numpy() for y in cluster.map(pure_task, range(TASKS))]
        ),
        "one": per_second(50, lambda: [cluster.submit(each, [1]).result() for _ in range(50)]),
        "twenty": per_second(
            50, lambda: [cluster.submit(each, [1] * 20).result() for _ in range(50)]
        ),
    }


def there_and_back(value: Any) -> Any:
    with tf.device(WORKER):
        return tf.negative(value).numpy()


# A new tensor is made each time, as a worker keeps its copy of an old one.
large = per_second(2 * LARGE_BYTES / 1e6, lambda: there_and_back(tf.ones(LARGE_BYTES // 4)))


def laptop(options: str) -> Measurements:
    cluster = tensor_operator.connect("demo", **json.loads(options))

    def joined() -> float:
        cluster.devices(at_least=1)
        return large()

    one = per_second(50, lambda: [cluster.submit(pure_task, it).result() for it in range(50)])
    return {"large": joined, "one": one}


def coordinator(spec: str) -> Measurements:
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(json.loads(spec)), rpc_layer="grpc"
    )
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    scheduler = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        task, busier = small_task(), busier_task()

    def run_tasks(task: Any) -> None:
        scheduler.fetch([scheduler.schedule(task, (tf.constant(x),)) for x in range(TASKS)])

    return {
        name: per_second(TASKS, partial(run_tasks, it))
        for name, it in [("tasks", task), ("busier", busier), ("pure", pure_task)]
    }


def stock(spec: str) -> Measurements:
    def connect() -> None:
        tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(json.loads(spec)))

    def work() -> Any:
        while True:
            with suppress(tf.errors.OpError):
                connect()  # Which is how stock TensorFlow takes up a restarted task.
                return there_and_back(tf.constant(1))
            time.sleep(0.1)

    connect()
    return {
        "large": large,
        "small": per_second(
            SMALL_OPS, lambda: [there_and_back(tf.constant(x)) for x in range(SMALL_OPS)]
        ),
        "work": work,
    }


if __name__ == "__main__":
    kind, argument = sys.argv[1:]
    kinds = {it.__name__: it for it in (package, laptop, coordinator, stock)}
    measurements = kinds[kind](argument)
    for line in sys.stdin:
        print(measurements[line.strip()](), flush=True)
