"""`kubectl tensor ops`, on a cluster with TLS whose workers multiply matrices."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf
from support.cli import refusal, tensor
from support.steering import Demo
from tensorflow.tsl.profiler.protobuf import xplane_pb2


@pytest.fixture(scope="module")
def demo(module_namespace):
    return Demo(module_namespace, workers=2, tls={"enabled": True})


@tf.function
def multiply(seed):
    matrix = tf.random.stateless_uniform([768, 768], [seed, 0])
    for _ in range(3):
        matrix = tf.matmul(matrix, matrix, name="square") / 768
    return tf.reduce_sum(matrix)


def test_the_costliest_op_comes_first_and_results_are_unchanged(demo, tmp_path):
    def ops(*arguments):
        return tensor("-n", demo.namespace, "ops", "demo", *arguments).stdout

    def record():
        return (
            json.loads(ops("-o", "json", "--save", tmp_path))["ops"],
            ops("worker/1", "--duration=1s"),
            json.loads(ops("worker/0", "--duration=1s", "--log", "-o", "json"))["ops"],
        )

    before = demo.identities()
    with demo.connect() as cluster, ThreadPoolExecutor(1) as beside:
        cluster.devices(at_least=2)
        expected = [float(it) for it in cluster.map(multiply, range(8))]
        recording = beside.submit(record)
        while not recording.done():
            assert [float(it) for it in cluster.map(multiply, range(8))] == expected
    totals, table, log = recording.result()
    assert "MatMul" in totals[0]["type"] and "square" in totals[0]["name"]
    assert totals[0]["count"] > 1
    assert [op["seconds"] for op in totals] == sorted(
        (op["seconds"] for op in totals), reverse=True
    )
    assert {op["device"] for op in totals} >= {f"/job:worker/task:{i}/device:CPU:0" for i in (0, 1)}
    assert table.split()[:5] == ["COUNT", "TIME", "TYPE", "DEVICE", "NAME"]
    assert "MatMul" in table.splitlines()[1] and "task:0" not in table
    assert len(log) > 10 and log == sorted(log, key=lambda op: op["start"])
    assert demo.identities() == before

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == sum(op["count"] for op in totals)
    (run,) = (tmp_path / "plugins/profile").iterdir()
    space = xplane_pb2.XSpace.FromString((run / "worker-1.xplane.pb").read_bytes())
    assert "/host:CPU" in [plane.name for plane in space.planes]


def test_what_cannot_be_recorded_is_named(demo, tmp_path):
    def refused(*arguments):
        return refusal("-n", demo.namespace, "ops", "demo", *arguments)

    assert "at most 30s" in refused("--duration=31s")
    assert "worker/7 is not ready" in refused("worker/7")
    assert "ca.crt: No such file" in refused("--tls", tmp_path)
    (tmp_path / "file").touch()
    assert "--save: cannot make" in refused("--save", tmp_path / "file")
