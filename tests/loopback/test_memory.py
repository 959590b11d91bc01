"""What clients and their items leave behind, on the workers and in the client."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import tensor_operator
from support.loopback import wait_until

PACKAGE = Path(tensor_operator.__file__).parents[1]
# For each line of input it forks a client, as importing TensorFlow takes far longer.
CLIENTS = """
import os, signal, subprocess, sys
import tensorflow as tf, tensor_operator
from tensor_operator._gateway import Route

def run(fate):
    route = Route("demo", gateway=sys.argv[1], direct=fate == "pod")
    with tensor_operator.Cluster(route, timeout=30) as cluster:
        weights = tf.Variable(tf.ones([1024, 2048]))
        with tf.device(cluster.devices(at_least=1)[0]):
            kept = tf.ones([4096, 4096])
        results = cluster.map(tf.function(lambda x: tf.reduce_sum(weights * x)), [1.0] * 8)
        assert next(results) == 1024 * 2048
        if fate == "pod":  # The helper process dies along with the program.
            subprocess.run(["pkill", "-KILL", "-P", str(os.getpid())], check=True)
        if fate != "closes":
            os.kill(os.getpid(), signal.SIGKILL)

for line in sys.stdin:
    if not (child := os.fork()):
        run(line.strip())
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
TRAINING = """
import signal, sys
import keras, numpy as np, tensor_operator

def stay(*_):
    print("training", flush=True)
    signal.pause()

frozen = keras.layers.Dense(6000, trainable=False, kernel_initializer="ones")
model = keras.Sequential([frozen, keras.layers.Dense(1)])
model.compile("sgd", "mse")
with tensor_operator.connect("demo", gateway=sys.argv[1]) as cluster:
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=stay)]
    cluster.fit(model, np.zeros((8, 6000)), np.zeros(8), verbose=0, callbacks=callbacks)
"""
HUGE = """
import sys
import keras, numpy as np, tensor_operator

layer = keras.layers.Dense(23_500, use_bias=False, kernel_initializer="zeros")
model = keras.Sequential([keras.Input([23_500]), layer])
model.compile(keras.optimizers.SGD(1.0), keras.losses.MeanSquaredError("sum"))
x = np.eye(23_500, 4, dtype="float32")[::-1].T  # Each picks one of the kernel's last four rows.
model.layers[0].kernel.value[-1].assign(np.ones(23_500))
assert 4 * model.count_params() > 2.2e9
with tensor_operator.connect("demo", gateway=sys.argv[1]) as cluster:
    cluster.fit(model, x, np.full((4, 23_500), 2, "float32"), epochs=2, verbose=0)
left = (1 - 2 / 23_500) ** 2
expected = np.array([0, *[2 - 2 * left] * 3, 2 - left])[:, None]
np.testing.assert_allclose(layer.kernel.value[-5:], expected * np.ones(23_500), rtol=1e-5)
"""
LONG = """
import sys
import keras, numpy as np, tensor_operator
from keras.layers import BatchNormalization, Dense

model = keras.Sequential([Dense(300), BatchNormalization(), Dense(1)])
model.compile("adam", "mse")
x = np.random.rand(8000, 300)
with tensor_operator.connect("demo", gateway=sys.argv[1]) as cluster:
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: print(flush=True))]
    cluster.fit(model, x, x[:, 0], 8, epochs=20, verbose=0, callbacks=callbacks, shards=2)
"""
BUFFERED = """
import resource, sys
import tensorflow as tf, tensor_operator

with tensor_operator.connect("demo", gateway=sys.argv[1]) as cluster:
    double = tf.function(lambda x: 2 * x)
    for count in (int(sys.argv[2]), 10 * int(sys.argv[2])):
        results = cluster.map(double, range(count), buffersize=512)
        assert sum(map(int, results)) == count * (count - 1)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def threads_and_memory(worker):
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return [int(re.search(rf"{name}:\s*(\d+)", status)[1]) for name in ("Threads", "VmRSS")]


@pytest.mark.parametrize("count", [8, pytest.param(100, marks=pytest.mark.full)])
def test_clients_leave_nothing_behind_on_the_tasks(operator, still_alive, count):
    tasks = [operator.add(job, 0) for job in ("ps", "worker")]
    command = [sys.executable, "-c", CLIENTS, operator.address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=PACKAGE, text=True, **pipes) as clients:

        def run(fate):
            print(fate, file=clients.stdin, flush=True)
            assert clients.stdout.readline() == ("0\n" if fate == "closes" else "-9\n")
            still_alive()

        run("closes")
        wait_until(lambda: all(it.metric("tensor_worker_idle_seconds") > 5 for it in tasks))
        first = [figure for task in tasks for figure in threads_and_memory(task)]
        for number in range(1, count):
            run(["closes", "killed", "closes", "pod"][number % 4])

    def is_back():
        last[:] = [figure for task in tasks for figure in threads_and_memory(task)]
        return all(now < 1.25 * before for now, before in zip(last, first, strict=True))

    last = []
    try:
        wait_until(is_back, 60)
    finally:
        print("threads and KiB of ps and worker:", first, "then", last)
        print("their requests:", [it.metric("tensor_worker_inflight_requests") for it in tasks])


def test_a_client_that_is_killed_in_a_training_leaves_no_weights_behind(operator):
    workers = [operator.add("worker", it) for it in (0, 1)]
    idle = [threads_and_memory(it)[1] for it in workers]
    command = [sys.executable, "-c", TRAINING, operator.address]
    with subprocess.Popen(command, cwd=PACKAGE, text=True, stdout=subprocess.PIPE) as client:
        try:
            assert client.stdout.readline() == "training\n"
            # Once what the step has freed is given back, the rest is what the session holds.
            wait_until(lambda: all(it.metric("tensor_worker_idle_seconds") > 5 for it in workers))
            held = [threads_and_memory(it)[1] for it in workers]
        finally:
            client.kill()
    print("KiB when idle:", idle, "and in the training:", held)
    frozen_kib = 6000 * 6000 * 4 / 1024
    for worker, kib in zip(workers, held, strict=True):
        wait_until(lambda it=worker, kib=kib: threads_and_memory(it)[1] < kib - 0.8 * frozen_kib)


@pytest.mark.full
def test_with_a_buffer_ten_times_the_items_take_no_more_memory(operator):
    operator.add("worker", 0)
    command = [sys.executable, "-c", BUFFERED, operator.address, "20000"]
    few, many = map(int, subprocess.check_output(command, cwd=PACKAGE).split())
    print("peak KiB:", few, "then", many)
    assert many < 1.01 * few


@pytest.mark.full
def test_a_model_of_2_2_gb_trains(operator, still_alive):
    """One of its tensors alone is larger than a message may be."""
    for index in (0, 1):
        operator.add("worker", index)
    still_alive(900)
    subprocess.run([sys.executable, "-c", HUGE, operator.address], cwd=PACKAGE, check=True)


@pytest.mark.full
def test_workers_memory_is_level_from_step_2000_to_step_20000(operator, still_alive):
    workers = [operator.add("worker", it) for it in (0, 1)]
    command, kib = [sys.executable, "-c", LONG, operator.address], []
    with subprocess.Popen(command, cwd=PACKAGE, text=True, stdout=subprocess.PIPE) as client:
        for _ in client.stdout:
            kib.append([threads_and_memory(it)[1] for it in workers])
            still_alive()
    print("KiB after each 1,000 steps:", kib)
    assert (client.returncode, len(kib)) == (0, 20)
    assert all(last < 1.03 * first for first, last in zip(kib[1], kib[19], strict=True))
