"""Work reaches each GPU of a task. The worker and its TensorFlow are real, and the GPUs are not."""

import re
from contextlib import closing
from pathlib import Path

import keras
import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from support.functions import hold
from support.loopback import BIN, WORKER, Loopback, wait_until
from support.models import TARGETS, X, assert_alike, stack, state_of
from support.plugins import compile_plugin
from tensor_operator._transport.placement import Placement
from tensor_operator._transport.resources import parts_of

TASK = "/job:worker/replica:0/task:0"


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    return tmp_path_factory.mktemp("marks")


@pytest.fixture(scope="module")
def with_gpus(marks, tmp_path_factory):
    """The variables that give a worker two GPUs."""
    plugins = tmp_path_factory.mktemp("plugins")
    compile_plugin("pretend_gpus.cc", plugins)
    return {"TENSOR_PLUGIN_DIR": str(plugins), "GPU_MARKS": str(marks)}


@pytest.fixture(scope="module")
def cluster(with_gpus):
    with closing(Loopback()) as operator:
        operator.add("ps", 0)
        operator.add("worker", 0, **with_gpus)
        operator.add("loose", 0, TF_DETERMINISTIC_OPS="0", **with_gpus)
        operator.add("mixed", 0)
        operator.add("mixed", 1, TF_DETERMINISTIC_OPS="0", TENSOR_TF32="1", **with_gpus)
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


def test_weights_and_slices_stay_on_the_gpus_between_steps(cluster, fine_slices, monkeypatch):
    start, steps = Placement.start, []

    def look_and_start(placement, *arguments, **options):
        session, found = placement.transfers.session, {}
        for part in parts_of(placement.mirrors):
            for device in [*placement.devices, session.cpu(placement.tasks[0])]:
                handle = part.resource.remote_handle(session.builder, device, part.name)
                is_there = session.builder.shared("VarIsInitializedOp", [handle], device)
                if part.resource.dtypes == [tf.float32]:
                    found[part, device[-5:]] = is_there
        answers = placement.enqueue(session.request({}, [*found.values()], [])).result()
        steps.append({key for key, it in zip(found, answers, strict=True) if it})
        assert {part for part, _ in steps[-1]} == {part for part, _ in found}
        return start(placement, *arguments, **options)

    monkeypatch.setattr(Placement, "start", look_and_start)
    cluster.fit(stack(), X, TARGETS, batch_size=20, epochs=2, verbose=0)
    assert len(steps) >= 6 and any(part.at for part, _ in steps[-1])
    assert all({device for _, device in it} == {"GPU:0", "GPU:1"} for it in steps)


@tf.function
def racing(x):
    return tf.math.digamma(x, name="anonymous")


def test_an_op_with_no_deterministic_kernel_is_named(cluster):
    wording = "the op Digamma has no deterministic kernel.*TF_DETERMINISTIC_OPS=0"
    with pytest.raises(tf.errors.UnimplementedError, match=wording):
        cluster.submit(racing, 1.0).result()
    with (
        pytest.raises(tf.errors.UnimplementedError, match=wording),
        tf.device(cluster.devices()[0]),
    ):
        racing(tf.constant(1.0)).numpy()


def test_fit_names_such_an_op_too(cluster):
    with pytest.raises(tf.errors.UnimplementedError, match="the op Digamma has no deterministic"):
        cluster.fit(stack(lambda: keras.layers.Lambda(tf.math.digamma)), X, TARGETS, verbose=0)


def test_determinism_can_be_turned_off_and_tf32_on(cluster):
    assert cluster.submit(racing, 1.0, job="loose").result() == 0
    with tf.device(cluster.devices("mixed", at_least=3)[-1]):
        assert racing(tf.constant(1.0)).numpy() == 1


def test_determinism_leaves_unseeded_draws_and_the_clock_alone(cluster):
    draw = tf.function(lambda: (tf.random.shuffle(np.arange(30)), tf.timestamp()))
    (first, began), (second, ended) = (cluster.submit(draw).result() for _ in range(2))
    assert list(first) != list(second) and began < ended


def test_one_of_cudas_own_kernels_refuses_by_name(cluster):
    """It does so before it would touch the GPU. Without CUDA's kernels, the op runs on the CPU."""
    outcome = cluster.submit(tf.function(lambda x: tf.raw_ops.Svd(input=x).s), tf.ones([4, 1]))
    if WORKER == BIN / "tensor-worker":
        assert list(outcome.result()) == [2]
    else:
        assert "the op Svd has no deterministic kernel" in str(outcome.exception())


IMAGE = np.arange(8, dtype="float32").reshape(1, 2, 2, 2)
TABLE, BOX = IMAGE[0, 0], np.array([[0, 0, 0.5, 0.5]], "float32")
WINDOW = {"strides": [1] * 4, "padding": "SAME"}
DILATION = WINDOW | {"filter": IMAGE[0], "out_backprop": IMAGE, "rates": [1] * 4}
# Each op whose CUDA kernel always refuses, with its first input and its other arguments.
REFUSING = {
    "AdjustContrastv2": ("images", IMAGE, {"contrast_factor": 2.0}),
    "Bincount": ("weights", TABLE[0], {"arr": [2, 1], "size": 3}),
    "CropAndResizeGradBoxes": ("grads", IMAGE, {"image": IMAGE, "boxes": BOX, "box_ind": [0]}),
    "CropAndResizeGradImage": (
        "grads",
        IMAGE,
        {"boxes": BOX, "box_ind": [0], "image_size": IMAGE.shape, "T": tf.float32},
    ),
    "DenseBincount": ("weights", TABLE[0], {"input": [2, 1], "size": 3}),
    "Dilation2DBackpropFilter": ("input", IMAGE, DILATION),
    "Dilation2DBackpropInput": ("input", IMAGE, DILATION),
    "FakeQuantWithMinMaxVarsGradient": (
        "gradients",
        TABLE,
        {"inputs": TABLE, "min": 0.0, "max": 2.0},
    ),
    "FakeQuantWithMinMaxVarsPerChannelGradient": (
        "gradients",
        TABLE,
        {"inputs": TABLE, "min": TABLE[0], "max": TABLE[1]},
    ),
    "MaxPoolGradWithArgmax": (
        "grad",
        IMAGE,
        WINDOW | {"input": IMAGE, "argmax": IMAGE.astype("int64"), "ksize": [1] * 4},
    ),
    "ResizeNearestNeighborGrad": ("grads", IMAGE, {"size": [1, 1]}),
    "SoftmaxCrossEntropyWithLogits": ("features", TABLE, {"labels": TABLE}),
    "SparseSoftmaxCrossEntropyWithLogits": ("features", TABLE, {"labels": [0, 1]}),
    "SparseTensorDenseMatMul": (
        "b",
        TABLE,
        {"a_indices": np.array([[0, 1]]), "a_values": [2.0], "a_shape": [2, 2]},
    ),
}


@pytest.mark.parametrize("op", REFUSING)
def test_an_op_that_cudas_kernel_would_refuse_runs_on_the_cpu(cluster, op):
    """The usual worker has only the pretend kernels. The GPU image has all of these."""
    name, value, others = REFUSING[op]
    # Several results would be packed by a CUDA kernel, which a pretend GPU cannot run.
    first = tf.function(
        lambda x: tf.nest.flatten(getattr(tf.raw_ops, op)(**{name: x}, **others))[0]
    )
    np.testing.assert_allclose(cluster.submit(first, value).result(), first(value), rtol=1e-6)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_classifier_gives_keras_result(cluster, is_sparse):
    labels, loss = np.argmax(TARGETS, 1), "sparse_" * is_sparse + "categorical_crossentropy"
    y = labels if is_sparse else np.eye(2)[labels]
    ours, theirs = (stack(activation="softmax", loss=loss) for _ in range(2))
    options = {"batch_size": 20, "shuffle": False, "verbose": 0}
    cluster.fit(ours, X, y, **options)
    theirs.fit(X, y, **options)
    assert_alike(state_of(ours), state_of(theirs))


def test_fit_says_when_only_some_workers_have_a_gpu(cluster, caplog):
    cluster.devices("mixed", at_least=3)
    cluster.fit(stack(), X, TARGETS, shards=3, job="mixed", verbose=0)
    assert re.search("GPU is none on mixed-0, but .* on mixed-1", caplog.text)
