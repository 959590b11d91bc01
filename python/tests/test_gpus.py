"""Work reaches each GPU of a task. The worker and its TensorFlow are real, and the GPUs are not."""

from contextlib import closing
from pathlib import Path

import keras
import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from functions import hold
from loopback import Loopback, wait_until
from models import TARGETS, X, stack, state_of
from plugins import compile_plugin

TASK = "/job:worker/replica:0/task:0"


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    return tmp_path_factory.mktemp("marks")


@pytest.fixture(scope="module")
def cluster(marks, tmp_path_factory):
    plugins = tmp_path_factory.mktemp("plugins")
    compile_plugin(Path(__file__).with_name("pretend_gpus.cc"), plugins)
    with closing(Loopback()) as operator:
        operator.add("ps", 0)
        operator.add("worker", 0, TENSOR_PLUGIN_DIR=str(plugins), GPU_MARKS=str(marks))
        with tensor_operator.connect("demo", gateway=operator.address, timeout=30) as connection:
            yield connection


@pytest.fixture
def gpus_used(marks):
    for mark in marks.iterdir():
        mark.unlink()
    return lambda: {mark.name for mark in marks.iterdir()}


def test_devices_lists_a_tasks_gpus_in_its_place(cluster, gpus_used):
    gpus = cluster.devices(at_least=2)
    assert gpus == [f"{TASK}/device:GPU:0", f"{TASK}/device:GPU:1"]
    assert cluster.devices("ps") == ["/job:ps/replica:0/task:0"]
    with tf.device(gpus[1]):
        assert tf.function(lambda x: -x)(tf.constant(2.0)).numpy() == -2
    assert gpus_used() == {"1"}


def test_each_gpu_runs_an_item_at_the_same_time(cluster, gpus_used, tmp_path):
    held = tf.function(lambda x, started, gate: (-x, hold(started, gate)))
    started = [tmp_path / name for name in "ab"]
    results = cluster.map(held, [1.0, 2.0], map(str, started), [f"{tmp_path}/gate"] * 2)
    try:
        wait_until(lambda: all(map(Path.exists, started)))
    finally:
        (tmp_path / "gate").touch()
    assert [float(number) for number, _ in results] == [-1, -2]
    assert gpus_used() == {"0", "1"}


def test_small_items_with_a_variable_on_ps_run_on_gpus(cluster, gpus_used):
    factor = tf.Variable(3.0)
    results = cluster.map(tf.function(lambda x: -x * factor), np.arange(200, dtype="float32"))
    assert list(map(float, results)) == [-3.0 * x for x in range(200)]
    assert gpus_used()


def test_fit_and_predict_use_both_and_give_keras_result(cluster, gpus_used):
    ours, theirs = (stack(lambda: keras.layers.Lambda(lambda x: -x)) for _ in range(2))
    options = {"batch_size": 20, "epochs": 3, "shuffle": False, "verbose": 0}
    cluster.fit(ours, X, TARGETS, **options)
    assert gpus_used() == {"0", "1"}
    theirs.fit(X, TARGETS, **options)
    for found, expected in zip(state_of(ours), state_of(theirs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(cluster.predict(ours, X, verbose=0), theirs(X), atol=1e-5)


def test_small_items_share_a_call_on_a_gpu(cluster, gpus_used):
    results = cluster.map(tf.function(lambda x: -x), np.arange(300, dtype="float32"))
    assert list(map(float, results)) == [-x for x in range(300)]
    assert gpus_used() == {"0", "1"}
