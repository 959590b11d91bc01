"""The package, in this process, through a real port-forward to real pods."""

import faulthandler
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from support import ROOT, eventually
from support.kube import LOCAL_CLUSTER
from support.programs import computations
from support.steering import Demo, Program, gateway_metrics, tensor_forward
from tensorflow.python.data.experimental.ops.testing import sleep


@pytest.fixture(autouse=True)
def no_hang():
    """A hang inside TensorFlow can hold the GIL, so only this kind of timer is sure to fire."""
    faulthandler.dump_traceback_later(400, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@tf.function
def square(x):
    return x * x


def test_planned_changes_run_each_of_2000_items_exactly_once(namespace):
    demo = Demo(namespace, workers=1)
    with demo.connect() as cluster, ThreadPoolExecutor() as beside:
        runs = tf.Variable(tf.zeros(2000, tf.int32))

        @tf.function
        def count(item, milliseconds):
            runs.scatter_add(tf.IndexedSlices(1, item), use_locking=True)
            pause = sleep(tf.cast(milliseconds * 1000, tf.int64))
            return tf.data.Dataset.from_tensors(item).apply(pause).get_single_element()

        def change():
            demo.resize(4)
            demo.resize(2)
            demo.roll()

        changes = beside.submit(change)
        results = []
        for start in range(0, 2000, 50):
            # Items slow down as needed, so that every change meets some in progress.
            outlasted = changes.done()
            milliseconds = 0 if outlasted else 10 if start < 1500 else 500
            items = range(start, start + 50)
            results += cluster.map(count, items, [milliseconds] * 50, progress=False)
        assert outlasted
        changes.result()
        assert [int(result) for result in results] == list(range(2000))
        assert runs.numpy().tolist() == [1] * 2000


def test_a_replacement_works_within_5_seconds_though_dns_is_stale(namespace):
    demo = Demo(namespace, workers=1)

    def address_in_dns():
        lookup = ["getent", "ahostsv4", f"worker-0.demo.{namespace}.svc"]
        command = [LOCAL_CLUSTER, "client", *lookup]
        return subprocess.check_output(command, text=True).split()[0]

    def address_of_pod():
        return demo.pods()[0]["status"]["podIP"]

    with demo.connect() as cluster:

        @tf.function
        def mark(name):
            tf.io.write_file(name, "")

        cluster.submit(mark, "/tmp/old-pod").result()
        marks = tf.function(lambda name: tf.size(tf.io.matching_files(name)))
        assert cluster.submit(marks, "/tmp/old-pod").result() == 1
        old = address_of_pod()
        assert address_in_dns() == old
        killed = time.monotonic()
        demo.kill_process("worker-0")
        demo.delete_pod("worker-0")
        assert cluster.submit(marks, "/tmp/old-pod").result() == 0
        seconds = time.monotonic() - killed
        assert address_in_dns() == old != address_of_pod()
    print(f"the replacement did work {seconds:.1f} s after the kill")
    assert seconds < 5


def test_values_match_a_local_run_on_a_cluster_that_grew(namespace, tmp_path):
    with Program.python(computations.__file__, tmp_path / "local.npz") as local_run:
        demo = Demo(namespace, workers=2)
        local_run.finish()
    local = np.load(tmp_path / "local.npz")

    with demo.connect() as cluster:

        def devices(count):
            return [f"{task}/device:CPU:0" for task in cluster.devices(at_least=count)]

        variable = tf.Variable(computations.MATRIX)
        assert "/job:ps" in variable.device
        assert np.array_equal(computations.all_reduce(devices(2))[0], 3 * computations.MATRIX)
        demo.resize(3)
        grown = devices(3)
        assert np.array_equal(variable.numpy(), computations.MATRIX)

        @tf.function
        def fails_on_the_second(value):
            for device, divisor in zip(grown, [1, value, 1], strict=True):
                with tf.device(device):
                    value = tf.debugging.check_numerics(value / divisor, f"on {device}")
            return value

        with pytest.raises(tf.errors.InvalidArgumentError, match=f"on {grown[1]}"):
            fails_on_the_second(tf.constant(0.0))
        assert fails_on_the_second(tf.constant(2.0)) == 1
        for computation in computations.ALL:
            name = computation.__name__
            np.testing.assert_array_equal(computation(grown), local[name], name, strict=True)


@contextmanager
def flood(port, target, callers):
    """Keeps that many CONNECT requests open or waiting, and renews each that is turned away."""
    stop = threading.Event()
    request = f"CONNECT {target} HTTP/1.1\r\nProxy-Authorization: Basic Zmxvb2Q=\r\n\r\n".encode()

    def call():
        while not stop.wait(0.2):
            with socket.create_connection(("127.0.0.1", port), timeout=0.5) as caller:
                caller.sendall(request)
                while not stop.is_set():
                    with suppress(TimeoutError):
                        if not caller.recv(4096):
                            break

    with ThreadPoolExecutor(callers) as threads:
        running = [threads.submit(call) for _ in range(callers)]
        try:
            yield
        finally:
            stop.set()
    for caller in running:
        caller.result()


def test_two_clients_work_at_once_while_a_third_floods_the_gateway(namespace):
    demo = Demo(namespace, workers=1, gateway={"maxConnections": 12, "queueLengthLimit": 4})
    predict = ROOT / "examples" / "batch_inference" / "predict.py"
    with tensor_forward(demo) as port, flood(port, f"ps-0.demo.{namespace}.svc:2222", callers=20):
        full = ["tensor_gateway_connections 12\n", "tensor_gateway_queued_connections 4\n"]
        eventually(lambda: all(line in gateway_metrics(demo) for line in full))
        with (
            Program.python(predict, "demo", f"--namespace={namespace}") as other,
            demo.connect() as cluster,
        ):
            with tf.device("CPU"):
                on_client = tf.Variable(3)
            triple = tf.function(lambda x: x * on_client)  # By the reverse path.
            while other.process.poll() is None:
                assert [int(y) for y in cluster.map(triple, range(10))] == list(range(0, 30, 3))
            assert "1797 agree" in other.finish()
        assert 'outcome="overloaded"} 0\n' not in gateway_metrics(demo)


def test_a_notebook_manages_a_cluster_and_gets_clear_errors(namespace):
    where = {"namespace": namespace}
    with pytest.raises(tensor_operator.ClusterError, match=r'unknown field "spec.jbos"'):
        tensor_operator.create("demo", {"jobs": [{"name": "worker"}], "jbos": []}, **where)
    with pytest.raises(tensor_operator.ClusterError, match="there is no cluster 'demo'"):
        tensor_operator.connect("demo", **where)

    tensor_operator.create("demo", {"jobs": [{"name": "cpu", "replicas": 0}]}, **where)
    with tensor_operator.connect("demo", **where) as cluster:
        assert cluster.devices() == []
        nine = cluster.submit(square, 3)
        with pytest.raises(ValueError, match=r"no job 'worker', only \['cpu'\]"):
            tensor_operator.scale("demo", 1, **where)
        tensor_operator.scale("demo", 1, job="cpu", **where)
        assert nine.result() == 9
    tensor_operator.delete("demo", **where)
    with pytest.raises(tensor_operator.ClusterError, match='"demo" not found'):
        tensor_operator.wait("demo", **where)
