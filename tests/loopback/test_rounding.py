"""Workers compute the same bits whatever their threads, and `fit` says when other things differ."""

import logging
import os
from contextlib import ExitStack, closing, contextmanager

import keras
import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from keras import layers
from support.loopback import Loopback
from support.models import TARGETS, X, stack, state_of

RANDOM = np.random.default_rng(0)
CPUS = sorted(os.sched_getaffinity(0))
# Each job has one worker, with so many CPUs and threads.
JOBS = {"one": (1, 1), "two": (2, 2), "seven": (len(CPUS), 7)}


@contextmanager
def on_cpus(count):
    """Processes that start meanwhile get only so many CPUs."""
    os.sched_setaffinity(0, CPUS[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CPUS)


@pytest.fixture(scope="module", params=["1", pytest.param("0", marks=pytest.mark.full)])
def uneven(request):
    """The parameter says whether oneDNN is on."""
    with ExitStack() as kept:
        operator = kept.enter_context(closing(Loopback()))
        for job, (cpus, threads) in JOBS.items():
            variables = {f"TF_NUM_{it}_THREADS": str(threads) for it in ("INTRAOP", "INTEROP")}
            with on_cpus(cpus):
                operator.add(job, 0, TF_ENABLE_ONEDNN_OPTS=request.param, **variables)
        cluster = kept.enter_context(tensor_operator.connect("demo", gateway=operator.address))
        cluster.operator = operator
        yield cluster


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def attention(x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32)(x, x))
    return layers.GlobalAveragePooling1D()(layers.Dense(256, "gelu")(x))


def convolutions(x):
    for filters in (32, 64):
        x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(filters, 3)(x)))
    return layers.GlobalAveragePooling2D()(x)


# All are large enough for their kernels to use every thread.
MODELS = {
    "dense": (lambda x: layers.Dense(32, "tanh")(x), normal(64, 16384)),
    "convolutions": (convolutions, normal(32, 24, 24, 3)),
    "attention": (attention, normal(16, 64, 128)),
    "embedding": (
        lambda x: layers.GlobalAveragePooling1D()(layers.Embedding(4096, 64)(x)),
        RANDOM.integers(64, size=(64, 256)),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_ends_with_the_same_bits_on_any_number_of_threads(uneven, name):
    body, x = MODELS[name]
    y = normal(len(x), 4)

    def trained(job):
        keras.utils.set_random_seed(1)
        given = keras.Input(x.shape[1:], dtype=x.dtype.name)
        model = keras.Model(given, layers.Dense(4)(body(given)))
        model.compile("sgd", "mse")
        uneven.fit(model, x, y, batch_size=len(x), epochs=3, shards=1, job=job, verbose=0)
        return b"".join(it.tobytes() for it in state_of(model))

    assert len(set(map(trained, JOBS))) == 1


def sums(x, indices):
    return [tf.reduce_sum(x), tf.reduce_sum(x, 0), tf.reduce_mean(x * x, 1), tf.matmul(x, x, True)]


def gradients(x, indices):
    x = tf.reshape(x, [16, -1, 128])
    weights = x[0, :128] / 10
    with tf.GradientTape() as tape:
        tape.watch(weights)
        mixed = tf.nn.softmax(tf.matmul(x @ weights, x, transpose_b=True) / 10) @ x
        mean, variance = tf.nn.moments(mixed + x, [2], keepdims=True)
        loss = tf.reduce_mean(tf.nn.gelu((mixed - mean) * tf.math.rsqrt(variance)) ** 2)
    return [loss, tape.gradient(loss, weights)]


def counts(x, indices):
    return [tf.math.bincount(indices, tf.reshape(x, [-1]))]


def algebra(x, indices):
    squares = tf.reshape(x, [-1, 128, 128])[:4]
    spectrum = tf.signal.rfft2d(squares)
    return [tf.math.real(spectrum), *tf.linalg.qr(squares), tf.sort(x), tf.cumsum(x)]


@pytest.mark.parametrize(
    ("function", "is_compiled"),
    [(sums, False), (sums, True), (gradients, True), (counts, False), (algebra, False)],
)
def test_a_function_gives_the_same_bits_each_time(uneven, function, is_compiled):
    traced = tf.function(function, jit_compile=is_compiled)
    arguments = normal(4096, 128), RANDOM.integers(9, size=4096 * 128, dtype="int32")
    results = [uneven.submit(traced, *arguments, job=job).result() for job in [*JOBS] * 3]
    assert len({b"".join(it.numpy().tobytes() for it in each) for each in results}) == 1


def test_the_threads_do_not_follow_the_parts(operator):
    def threads(index, **variables):
        pid = operator.add("worker", index, **variables).process.pid
        return len(os.listdir(f"/proc/{pid}/task"))

    few = threads(0, TENSOR_KERNEL_PARTS="200", TF_NUM_INTRAOP_THREADS="1")
    many = threads(1, TENSOR_KERNEL_PARTS="200", TF_NUM_INTRAOP_THREADS="100")
    assert 90 < many - few < 110


def warnings_of_kinds(caplog):
    records = [it for it in caplog.records if "different kinds" in it.getMessage()]
    assert {(it.name, it.levelno) for it in records} <= {("tensor_operator", logging.WARNING)}
    return [it.getMessage() for it in records]


def test_fit_names_the_workers_that_differ_and_how(operator, caplog):
    operator.add("worker", 0)
    operator.add("worker", 1, TENSOR_CPU_LIMIT_MILLICORES="500")
    options = {"batch_size": 20, "epochs": 2, "shards": 3, "verbose": 0}
    with tensor_operator.connect("demo", gateway=operator.address) as cluster:
        cluster.fit(stack(), X, TARGETS, **options)
        assert warnings_of_kinds(caplog) == []
        operator.add("worker", 2, TF_ENABLE_ONEDNN_OPTS="0", TENSOR_KERNEL_PARTS="2")
        cluster.devices(at_least=3)
        cluster.fit(stack(), X, TARGETS, validation_data=(X, TARGETS), **options)
    (warning,) = warnings_of_kinds(caplog)
    assert ": oneDNN is enabled on worker-0 and worker-1, but disabled on worker-2; " in warning
    assert "CPU" not in warning


def test_fit_notices_a_replacement_of_another_kind(operator, caplog):
    operator.add("worker", 0)

    def replace(epoch, _):
        if epoch < 2:
            operator.workers["worker", 0].kill()
            operator.add("worker", 0, TENSOR_KERNEL_PARTS=str(epoch + 1))

    with tensor_operator.connect("demo", gateway=operator.address) as cluster:
        callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=replace)]
        cluster.fit(stack(), X, TARGETS, epochs=4, callbacks=callbacks, verbose=0)
    (warning,) = warnings_of_kinds(caplog)
    assert " on the earlier worker-0, but 1 on worker-0." in warning
