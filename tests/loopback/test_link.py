"""What a training sends over the laptop's link, and what the program sees of its weights."""

import copy
import itertools
import os
import re
import signal
import sys
import threading
import time
from contextlib import closing
from functools import partial

import keras
import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from keras import layers
from keras.callbacks import LambdaCallback
from support import ROOT, run
from support.loopback import wait_until
from support.models import (
    LABELS,
    ON_JAX,
    TARGETS,
    X,
    assert_alike,
    bytes_of,
    classifier,
    noisy,
    parameters,
    stack,
    state_of,
    synced,
)
from support.slow_link import SlowLink
from tensor_operator._transport import channel, history, pipeline, placement, rows

WIDE_X = np.random.default_rng(0).random((400, 700), "float32")
WIDE = {"x": WIDE_X, "y": WIDE_X[:, :2], "batch_size": 20, "verbose": 0}
MANY = {
    "x": X.repeat(2, 0),
    "y": TARGETS.repeat(2, 0),
    "batch_size": 4,
    "shuffle": False,
    "verbose": 0,
}


def wide():
    """It has 2 MB of weights, and its data has half as much."""
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input([700]), layers.Dense(700, "tanh"), layers.Dense(2)])
    model.compile("adam", "mse")
    return model


def weight_bytes(model):
    return 4 * model.count_params()


def connect(operator):
    return tensor_operator.connect("demo", gateway=operator.address)


@pytest.fixture
def no_backups(monkeypatch):
    monkeypatch.setattr(history, "_BACKUP_SECONDS", 1000)


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell's background job ignores the signal, and hands that down."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def most_ahead(monkeypatch):
    """Notes the most steps that were ever sent ahead."""
    seen, send = [0], pipeline.Pipeline._send

    def noting(self, *arguments):
        send(self, *arguments)
        seen[0] = max(seen[0], self.guesses)

    monkeypatch.setattr(pipeline.Pipeline, "_send", noting)
    return lambda: seen[0]


@pytest.mark.usefixtures("no_backups")
def test_weights_and_arrays_go_up_once_and_a_step_is_then_a_few_bytes(shared_cluster):
    carried, model, marks = shared_cluster.operator.forward.carried, wide(), []
    callbacks = [
        LambdaCallback(on_train_batch_end=lambda batch, logs: None),
        keras.callbacks.LearningRateScheduler(lambda epoch, _: 0.001 / (1 + epoch)),
        keras.callbacks.EarlyStopping(patience=9),
        LambdaCallback(on_epoch_end=lambda *_: marks.append(carried())),
    ]
    before = carried()
    shared_cluster.fit(model, **WIDE, epochs=4, validation_split=0.1, callbacks=callbacks)
    # Adam's moments are zeros on their way up.
    assert 1 < (marks[0] - before) / (weight_bytes(model) + WIDE_X.nbytes) < 1.1
    assert (marks[3] - marks[1]) / (2 * 20) < 2000
    assert 3 < (carried() - marks[3]) / weight_bytes(model) < 3.1


@pytest.mark.usefixtures("no_backups")
def test_reading_the_weights_fetches_no_moments_and_sends_nothing_back(shared_cluster):
    carried, model, marks = shared_cluster.operator.forward.carried, wide(), []
    read = LambdaCallback(on_epoch_end=lambda *_: marks.append(carried()) or model.get_weights())
    shared_cluster.fit(model, **WIDE, epochs=4, callbacks=[read])
    assert 1 < (marks[3] - marks[1]) / 2 / weight_bytes(model) < 1.1


@pytest.mark.usefixtures("no_backups")
def test_neither_weights_nor_arrays_cross_the_link_when_workers_come_go_or_die(operator, capfd):
    def change(epoch, logs):
        marks.append(operator.forward.carried())
        changes[epoch]()

    marks, changes = (
        [],
        [
            lambda: operator.add("worker", 1) and operator.add("worker", 2),
            lambda: operator.workers.pop(("worker", 1)).kill(),
            lambda: operator.drain("worker", 0),
            *[lambda: None] * 2,
        ],
    )
    operator.add("worker", 0)
    with connect(operator) as cluster:
        cluster.fit(calm := wide(), **WIDE, epochs=5)
        model = wide()
        cluster.fit(
            model,
            **WIDE | {"verbose": 2},
            epochs=5,
            callbacks=[LambdaCallback(on_epoch_end=change)],
        )
    assert bytes_of(model) == bytes_of(calm)
    assert marks[-1] - marks[0] < 0.3 * weight_bytes(model)
    counts = re.findall(r"^running on (\d) workers?$", capfd.readouterr().err, re.M)
    assert [counts[0], *counts[-3:]] == ["1", "3", "2", "1"]


@pytest.mark.parametrize("count", [1, 2])
def test_after_every_worker_is_lost_it_goes_on_from_the_clients_snapshot(
    operator, monkeypatch, count
):
    def restore(self, snapshot, sources):
        positions.append(snapshot.position)
        plain_restore(self, snapshot, sources)

    def kill_all(epoch, logs):
        for index in range(count * (epoch == 3)):
            operator.workers["worker", index].kill()
        for index in range(count * (epoch == 3)):
            operator.add("worker", index)

    positions, plain_restore = [], placement.Placement.restore
    for module, name in [(pipeline, "_SNAPSHOT"), (history, "_BACKUP")]:
        monkeypatch.setattr(module, f"{name}_SECONDS", 0.05)
        monkeypatch.setattr(module, f"{name}_SPACING", 0)
    for index in range(count):
        operator.add("worker", index)
    data = tf.data.Dataset.from_tensor_slices((WIDE["x"], WIDE["y"])).batch(20)
    with connect(operator) as cluster:
        cluster.fit(calm := wide(), data, epochs=5, verbose=0)
        monkeypatch.setattr(placement.Placement, "restore", restore)
        callbacks = [LambdaCallback(on_epoch_end=kill_all)]
        cluster.fit(model := wide(), data, epochs=5, verbose=0, callbacks=callbacks)
    assert bytes_of(model) == bytes_of(calm)
    assert positions[0] == 0 and positions[-1] > 20


def test_the_state_waits_in_the_client_while_the_only_worker_is_replaced(operator):
    def replace(batch, logs):
        if next(steps) == 30:
            operator.drain("worker", 0)
            operator.add("worker", 0)

    operator.add("worker", 0)
    steps, callbacks = itertools.count(), [LambdaCallback(on_train_batch_end=replace)]
    with connect(operator) as cluster:
        cluster.fit(calm := wide(), **WIDE, epochs=2)
        cluster.fit(model := wide(), **WIDE, epochs=2, callbacks=callbacks)
    assert bytes_of(model) == bytes_of(calm)
    assert operator.workers["worker", 0].metric("tensor_worker_requests_total") < 100


def test_with_no_worker_left_the_model_has_a_whole_snapshot(operator):
    def leave(epoch, logs):
        model.layers[0].bias.numpy()  # This one alone is now newer than the snapshot.
        operator.workers["worker", 0].kill()

    operator.add("worker", 0)
    model = wide()
    before = model.get_weights()
    with (
        tensor_operator.connect("demo", gateway=operator.address, timeout=2) as cluster,
        pytest.raises(tensor_operator.ClusterTimeoutError, match="a task of job 'worker'"),
    ):
        cluster.fit(model, **WIDE, epochs=2, callbacks=[LambdaCallback(on_epoch_end=leave)])
    assert [it.tobytes() for it in model.get_weights()] == [it.tobytes() for it in before]
    assert model.optimizer.iterations == 0


def test_arrays_that_a_worker_has_no_room_for_are_streamed(shared_cluster, monkeypatch, capfd):
    shared_cluster.fit(cached := wide(), **WIDE, epochs=2)
    monkeypatch.setattr(rows, "_STEP_MEMORY", 10**9)
    shared_cluster.fit(streamed := wide(), **WIDE | {"verbose": 2}, epochs=2)
    assert capfd.readouterr().err.count("would not leave a worker enough memory") == 1
    assert bytes_of(streamed) == bytes_of(cached)


@pytest.mark.parametrize("shuffle", [True, "batch"])
def test_rows_are_shuffled_as_keras_shuffles_them(shared_cluster, shuffle):
    def trained(fit):
        model = noisy(optimizer="sgd")
        log = fit(model, X, LABELS, 8, epochs=3, shuffle=shuffle, steps_per_epoch=3, verbose=0)
        return log.history, state_of(model)

    assert_alike(trained(shared_cluster.fit), trained(keras.Model.fit))


def traced_before(model):
    read = tf.function(lambda: model.layers[0].kernel + 0)
    read()
    return lambda: read().numpy()


def by_a_dataset(model):
    dataset = tf.data.Dataset.range(1).map(lambda _: model.layers[0].kernel + 0)
    return lambda: next(iter(dataset)).numpy()


def traced_meanwhile(model):
    read = tf.function(lambda: model.layers[0].kernel + 0)
    return lambda: read().numpy()


def from_another_thread(model):
    def read():
        found = []
        thread = threading.Thread(target=lambda: found.append(model.layers[0].kernel.numpy()))
        thread.start()
        thread.join()
        return found

    return read


def holding(pick, use):
    return lambda model: partial(use, pick(model))


USES = {
    "a layer's weights": holding(lambda it: it.layers[0], lambda it: it.get_weights()),
    "TensorFlow's variable": holding(
        lambda it: it.layers[1].kernel.value, lambda it: copy.deepcopy(it).numpy()
    ),
    "a write": holding(lambda it: it.layers[0].bias, lambda it: np.array(it.assign(np.ones(8)))),
    "the rate": holding(
        lambda it: it.optimizer.learning_rate, lambda it: np.array(it.assign(it * 2))
    ),
    "a function that was traced before": traced_before,
    "a function that is traced meanwhile": traced_meanwhile,
    "a dataset": by_a_dataset,
    "another thread": from_another_thread,
    "the model's evaluate": lambda it: lambda: it.evaluate(X, TARGETS, verbose=0),
    "the model's predict": lambda it: lambda: it.predict(X, verbose=0),
    "stopping": lambda it: lambda: setattr(it, "stop_training", True) or 0,
}


OF_TENSORFLOW = {
    "TensorFlow's variable",
    "a function that was traced before",
    "a function that is traced meanwhile",
    "a dataset",
}


@pytest.mark.parametrize("name", parameters({it: [it] for it in USES}, tensorflow=OF_TENSORFLOW))
def test_a_callback_that_acts_while_steps_are_ahead_finds_what_it_would_locally(
    shared_cluster, most_ahead, monkeypatch, name
):
    def trained(fit):
        model, seen = stack(lambda: layers.Dense(8), optimizer="rmsprop"), []
        use, kinds = USES[name](model), {type(it.value) for it in model.variables}
        act = LambdaCallback(
            on_train_batch_end=lambda at, logs: (
                at in (8, 17) and synced(model) and seen.append(use())
            )
        )
        log = fit(model, **MANY, epochs=2, callbacks=[act])
        assert {type(it.value) for it in model.variables} == kinds
        return seen, log.history, state_of(model)

    ours = trained(shared_cluster.fit)
    # On JAX, Keras 3.11's own fit fails once a callback's call has cleared the state's sharding.
    monkeypatch.setattr(keras.Model, "_clear_jax_state_sharding", lambda _: None, raising=False)
    assert_alike(ours, trained(keras.Model.fit))
    assert most_ahead() > 0 or name == "a dataset"


@pytest.mark.tensorflow
def test_a_callback_may_call_the_cluster_with_the_model_that_it_trains(shared_cluster):
    def trained(fit, predict, mapped):
        model, seen = stack(), []
        call = tf.function(lambda x: model(x))

        def act(batch, logs):
            if batch in (8, 17):
                seen.extend([next(mapped(call, [X])), predict(model, X, verbose=0)])

        fit(model, **MANY, callbacks=[LambdaCallback(on_train_batch_end=act)])
        return seen, state_of(model)

    ours = trained(shared_cluster.fit, shared_cluster.predict, shared_cluster.map)
    assert_alike(ours, trained(keras.Model.fit, keras.Model.predict, map))


def test_a_generators_error_comes_at_its_turn(shared_cluster, most_ahead):
    def batches():
        yield from [(X, TARGETS)] * 12
        raise OSError("the disk is gone")

    model = stack()
    with pytest.raises(OSError if ON_JAX else tf.errors.OpError, match="the disk is gone"):
        shared_cluster.fit(model, batches(), verbose=0)
    assert (model.optimizer.iterations, most_ahead() > 0) == (12, True)


@pytest.mark.parametrize(
    "delay", [0.013, *(pytest.param(it, marks=pytest.mark.full) for it in (0.1, 0.31))]
)
def test_after_ctrl_c_on_a_slow_link_the_model_has_the_last_finished_step(shared_cluster, delay):
    def note(batch, logs):
        finished.append(batch)
        # Python drops an interrupt that lands in a finaliser, and a user then presses again.
        if batch % 500 == 10:
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()

    data, finished = tf.data.Dataset.from_tensors((X, LABELS)).repeat(), []
    with (
        closing(SlowLink(shared_cluster.operator.address.rpartition(":")[2])) as slow,
        tensor_operator.connect("demo", gateway=f"127.0.0.1:{slow.port}") as cluster,
        pytest.raises(KeyboardInterrupt),
    ):
        callbacks = [LambdaCallback(on_train_batch_end=note)]
        cluster.fit(model := noisy(), data, steps_per_epoch=10**6, verbose=0, callbacks=callbacks)
    steps = int(model.optimizer.iterations)
    assert steps - len(finished) in (0, 1)
    shared_cluster.fit(calm := noisy(), data, steps_per_epoch=steps, verbose=0)
    assert bytes_of(model) == bytes_of(calm)


def test_closing_while_a_worker_is_being_dialed_prints_no_error(operator):
    # gRPC logs such an error only once a minute, so this needs a process of its own.
    program = """
import sys, time, tensor_operator
from tensor_operator._transport.registry import TaskRegistry

def close(registry, close=TaskRegistry.close):
    with registry.changed:
        registry.follow("worker")
        print(registry.awaits_any("worker"))
    time.sleep(0.02)  # This falls within the handshake, which takes the link 0.06 s or more.
    close(registry)

TaskRegistry.close = close
tensor_operator.connect("demo", gateway=sys.argv[1]).close()
"""
    operator.add("worker", 0)
    with closing(SlowLink(operator.address.rpartition(":")[2])) as slow:
        command = [sys.executable, "-c", program, f"127.0.0.1:{slow.port}"]
        ended = run(*command, cwd=ROOT / "python")
    assert ended.stdout == "True\n"
    assert "handshake" not in ended.stderr


def test_ctrl_c_before_the_first_step_needs_no_worker(operator):
    def interrupt():
        wait_until(lambda: operator.load()["pendingTasks"]["worker"] == 2)
        signal.raise_signal(signal.SIGINT)

    model = noisy()
    before = model.get_weights()
    with connect(operator) as cluster, pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        # It asks for 4 workers, and for 2 once it has traced a step for so many rows.
        cluster.fit(model, X[:2], LABELS[:2], verbose=0)
    assert_alike(model.get_weights(), before)


def test_workers_without_our_service_run_items_and_refuse_a_training(operator, monkeypatch):
    monkeypatch.setattr(channel, "_SESSIONS", "/tensor.Unknown/")
    operator.add("worker", 0)
    with connect(operator) as cluster:
        assert cluster.submit(tf.function(tf.square), 3).result() == 9
        with pytest.raises(tensor_operator.ClusterError, match="`kubectl tensor restart demo`"):
            cluster.fit(noisy(), X, LABELS, verbose=0)


def test_a_long_transfer_shows_its_progress(shared_cluster, capfd):
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input([700]), layers.Dense(8000), layers.Dense(2)])
    model.compile("sgd", "mse")
    with (
        closing(SlowLink(shared_cluster.operator.address.rpartition(":")[2])) as slow,
        tensor_operator.connect("demo", gateway=f"127.0.0.1:{slow.port}") as cluster,
    ):
        cluster.fit(model, WIDE_X[:8], WIDE_X[:8, :2], verbose=2)
    said = capfd.readouterr().err
    assert all(
        re.search(f"{it} the model: 100%.* 22.5M/22.5M", said) for it in ("sending", "fetching")
    )


def test_a_slow_worker_is_left_out(operator, caplog, monkeypatch):
    def throttle():
        while not done.is_set():
            slow.send_signal(signal.SIGSTOP)
            time.sleep(0.095)
            slow.send_signal(signal.SIGCONT)
            time.sleep(0.005)

    def stop_once_left_out(epoch, logs):
        requests.append(operator.workers["worker", 0].metric("tensor_worker_requests_total"))
        model.stop_training = (
            "worker-0 is much slower" in caplog.text and len({*requests[-2:]}) == 1
        )

    monkeypatch.setattr(pipeline, "_SNAPSHOT_SECONDS", 1)
    slow, _ = (operator.add("worker", it).process for it in (0, 1))
    done, requests, fit = (
        threading.Event(),
        [],
        {"x": X, "y": LABELS, "batch_size": 8, "verbose": 0},
    )
    with connect(operator) as cluster:
        callbacks = [
            LambdaCallback(
                on_train_begin=lambda _: threading.Thread(target=throttle).start(),
                on_epoch_end=stop_once_left_out,
            )
        ]
        try:
            epochs = len(
                cluster.fit(model := classifier(), **fit, epochs=1000, callbacks=callbacks).epoch
            )
        finally:
            done.set()
        cluster.fit(calm := classifier(), **fit, epochs=epochs)
    assert epochs < 1000 and bytes_of(model) == bytes_of(calm)
    assert "worker-1 is much slower" not in caplog.text
    wait_until(lambda: operator.workers["worker", 0].metric("tensor_worker_inflight_requests") == 0)
