"""A TensorFlow client that takes one measurement for each line of its input, and prints it.

client.py package NAMESPACE           our package, on the cluster `demo`
client.py laptop OPTIONS              the same, with the options of `connect` in JSON
client.py stock|coordinator SPEC      stock TensorFlow, on a ClusterSpec in JSON
client.py mirrored TF_CONFIG          one task of tf_keras under MultiWorkerMirroredStrategy
"""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import keras
import numpy as np
import tensor_operator
import tensorflow as tf
from tensorflow.python.data.experimental.ops.testing import sleep

Measurements = dict[str, Callable[[], object]]
WORKER = "/job:worker/task:0"
TASKS = 500
ROWS = 256
SIDES = (32, 64)  # These are the images' sizes, in pixels.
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


def compiled(*layers: Any, side: int = 32, library: Any = keras) -> Any:
    end = [library.layers.GlobalAveragePooling2D(), library.layers.Dense(1)]
    model = library.Sequential([library.Input([side, side, 3]), *layers, *end])
    model.compile("adam", "mse")
    return model


def heavy_model(side: int, library: Any = keras) -> Any:
    layers = [library.layers.Conv2D(48, 3, activation="relu") for _ in range(3)]
    return compiled(*layers, side=side, library=library)


def slow_load(x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A shard takes a second and no CPU, and a worker takes one at a time, as if it were busy."""
    turn = tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2(shared_name="machine"))
    with tf.control_dependencies([turn]):
        x = tf.data.Dataset.from_tensors(tf.identity(x)).apply(sleep(500_000)).get_single_element()
    with tf.control_dependencies([x]):
        tf.raw_ops.ConsumeMutexLock(mutex_lock=turn)
    return x, y


def steps_a_second(
    fit: Callable[..., Any], model: Any, rows: int, side: int = 32, library: Any = keras
) -> float:
    """The first two steps, which trace and warm up, are left out."""
    steps = 5
    times: list[float] = []
    clock = library.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: times.append(time.perf_counter())
    )
    x = np.ones([rows * (steps + 2), side, side, 3], "float32")
    fit(model, x, x[:, 0, 0, :1], batch_size=rows, verbose=0, callbacks=[clock])
    return steps / (times[-1] - times[1])


def heavy(fit: Callable[..., Any], side: int) -> float:
    return steps_a_second(fit, heavy_model(side), ROWS, side)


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
        **{f"fit {side}": partial(heavy, partial(cluster.fit, shards=2), side) for side in SIDES},
        **{f"local {side}": partial(heavy, keras.Model.fit, side) for side in SIDES},
        "waiting": lambda: steps_a_second(
            partial(cluster.fit, shards=8, load=slow_load),
            compiled(keras.layers.BatchNormalization()),
            8,
        ),
    }


def there_and_back(value: Any) -> Any:
    with tf.device(WORKER):
        return tf.negative(value).numpy()


# A new tensor is made each time, as a worker keeps its copy of an old one.
large = per_second(2 * LARGE_BYTES / 1e6, lambda: there_and_back(tf.ones(LARGE_BYTES // 4)))


def laptop(options: str) -> Measurements:
    tensor_operator.connect("demo", **json.loads(options)).devices(at_least=1)
    return {"large": large}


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


def mirrored(tf_config: str) -> Measurements:
    os.environ["TF_CONFIG"] = tf_config
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    import tf_keras

    def measure(side: int) -> float:
        with strategy.scope():
            model = heavy_model(side, tf_keras)
        return steps_a_second(tf_keras.Model.fit, model, ROWS, side, tf_keras)

    return {f"fit {side}": partial(measure, side) for side in SIDES}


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
    kinds = {it.__name__: it for it in (package, laptop, coordinator, mirrored, stock)}
    measurements = kinds[kind](argument)
    for line in sys.stdin:
        print(measurements[line.strip()](), flush=True)
