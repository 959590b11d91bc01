"""Tries each way into the test's own clusters with stock TensorFlow, and notes what it got."""

import http.client
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import tensorflow as tf


def run(address, task, op):
    config = tf.compat.v1.ConfigProto(device_filters=[task], operation_timeout_in_ms=5000)
    with suppress(tf.errors.OpError), tf.Graph().as_default(), tf.device(task):
        result = tf.compat.v1.Session(f"grpc://{address}", config=config).run(op())
        return result.decode() if isinstance(result, bytes) else int(result)


def add():
    return tf.reduce_sum(tf.range(10))


got = {}
for name, way in json.loads(sys.argv[1]).items():
    gateway = f"demo-gateway.{way['namespace']}.svc:8080"
    worker = f"worker-0.demo.{way['namespace']}.svc:2222"
    page = http.client.HTTPConnection(gateway)
    page.request("GET", "/page/state")
    got[name] = {
        "page": page.getresponse().status,
        "task": run(worker, "/job:worker/task:0", add),
        "client": run(way["client"], "/job:localhost", lambda: tf.io.read_file(sys.argv[2])),
    }
    os.environ["grpc_proxy"] = f"http://{gateway}"  # noqa: SIM112
    got[name]["gateway"] = run(worker, "/job:worker/task:0", add)
    del os.environ["grpc_proxy"]  # noqa: SIM112
Path("got").write_text(json.dumps(got))
