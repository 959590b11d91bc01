"""`fit` while tasks come and go, which must not change one bit of the result."""

import itertools
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from keras import layers
from support.disturbances import FIT, Disturb, events, start
from support.loopback import wait_until
from support.models import LABELS, ON_JAX, X, adversaries, bytes_of, classifier, noisy, state_of
from tensor_operator._gateway import Route

REQUESTS = "tensor_worker_requests_total"


def connect(operator):
    return tensor_operator.connect("demo", gateway=operator.address, timeout=60)


SCHEDULES = [
    pytest.param(seed, make, marks=[pytest.mark.full] * (seed not in quick))
    for make, quick in [(noisy, (1,)), (adversaries, (2,))]
    for seed in range(20)
]


@pytest.mark.usefixtures("fine_slices")
@pytest.mark.parametrize(("seed", "make"), SCHEDULES)
def test_any_schedule_of_events_gives_the_weights_of_one_worker(operator, seed, make):
    chance, steps, ps = random.Random(seed), [1, 3, 1][seed % 3], seed % 3 != 2
    actions = [events(operator)["grow"]] * 2 + chance.sample(list(events(operator).values()), 8)
    options = FIT | {"epochs": len(actions), "validation_split": 0.2}
    options |= {"y": None} if make is adversaries else {}
    start(operator, 1, ps)
    # The processes that the thread starts die with it, so it outlasts the connection.
    with ThreadPoolExecutor(1) as beside, connect(operator) as cluster:
        alone = make(steps_per_execution=steps)
        expected = cluster.fit(alone, **options).history
        operator.drain("worker", 0)

        def wake():
            wait_until(lambda: operator.load()["pendingTasks"].get("worker") == 4)
            operator.add("worker", 0)

        woken = beside.submit(wake)
        model = make(steps_per_execution=steps)
        found = cluster.fit(model, **options, callbacks=[Disturb(actions, beside, chance)]).history
        woken.result()
    assert (found, bytes_of(model)) == (expected, bytes_of(alone))


def after_step(actions):
    """Acts after some steps, while later ones are on their way."""
    steps = itertools.count(1)

    def act(batch, logs):
        actions.get(next(steps), lambda: None)()

    return [keras.callbacks.LambdaCallback(on_train_batch_end=act)]


def drawing():
    """It has a recurrent layer, and on TensorFlow draws from tf.random, also within a loop."""

    def shake(x):
        return x + tf.map_fn(lambda it: tf.random.normal(tf.shape(it)), x) * tf.random.uniform([])

    return classifier(
        lambda: layers.GaussianNoise(1) if ON_JAX else layers.Lambda(shake, output_shape=(8,)),
        lambda: layers.Reshape([4, 2]),
        lambda: layers.GRU(3),
        layers.BatchNormalization,
    )


def test_steps_that_only_the_workers_have_are_taken_again_after_any_loss(operator):
    start(operator, 1)
    every = events(operator)
    kinds = ["grow", "grow", "kill a worker", "kill every task", "restart the gateway", "shrink"]
    with connect(operator) as cluster:
        alone = drawing()
        expected = cluster.fit(alone, **FIT, epochs=4).history
        model = drawing()
        callbacks = after_step({2 + 3 * at: every[it] for at, it in enumerate(kinds)})
        assert cluster.fit(model, **FIT, epochs=4, callbacks=callbacks).history == expected
    assert bytes_of(model) == bytes_of(alone)
    assert len(operator.workers) == 3


def test_predict_loses_no_batch_with_a_worker(operator):
    def batches():
        for at in range(40):
            if at in (12, 25):
                beside.submit(operator.replace, "worker", at % 2).result()
            yield (X + at,)

    start(operator, 2)
    model = wide()
    with ThreadPoolExecutor(1) as beside, connect(operator) as cluster:
        found = cluster.predict(model, batches(), verbose=0)
    expected = model.predict(np.concatenate([X + at for at in range(40)]), verbose=0)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_large_batches_from_a_pod_and_from_a_laptop_give_the_same_bits(operator):
    start(operator, 2)
    found = []
    options = {
        "x": X.repeat(1200, 0),
        "y": LABELS.repeat(1200),
        "batch_size": 25_000,
        "shuffle": False,
        "verbose": 0,
    }
    for in_pod in (False, True):
        route = Route("demo", gateway=operator.address, direct=in_pod)
        with tensor_operator.Cluster(route, timeout=60) as cluster:
            model = classifier()
            cluster.fit(model, **options, epochs=3, shards=2)
        found.append(bytes_of(model))
    assert found[0] == found[1]
    local = classifier()
    local.fit(**options, epochs=3)
    for ours, theirs in zip(state_of(model), state_of(local), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("index", [0, 1], ids=["the one with the weights", "another"])
def test_a_training_goes_on_without_a_frozen_worker(operator, index):
    start(operator, 2)
    frozen = operator.workers["worker", index].process

    def between_epochs(epoch, logs):
        # Only the end of the second epoch thaws it, so the other worker has taken that one alone.
        frozen.send_signal(signal.SIGCONT if epoch else signal.SIGSTOP)

    with connect(operator) as cluster:
        calm = classifier()
        cluster.fit(calm, **FIT, epochs=3)
        model, freeze = classifier(), keras.callbacks.LambdaCallback(on_epoch_end=between_epochs)
        cluster.fit(model, **FIT, epochs=3, callbacks=[freeze])
        assert bytes_of(model) == bytes_of(calm)
        for it in operator.workers.values():
            wait_until(lambda it=it: it.metric("tensor_worker_inflight_requests") == 0)


def test_a_lost_peer_leaves_no_request_behind_to_hold_up_a_drain(operator):
    start(operator, 3, ps=False)
    with connect(operator) as cluster:
        kills = {2: operator.workers["worker", 2].kill, 4: operator.workers["worker", 0].kill}
        cluster.fit(noisy(), **FIT, callbacks=after_step(kills))
        left = operator.workers["worker", 1]
        wait_until(lambda: left.metric("tensor_worker_inflight_requests") == 0)


@pytest.mark.parametrize("how", ["cluster.fit", "model.fit"])
def test_a_model_is_an_ordinary_one_afterwards(operator, tmp_path, how):
    start(operator, 1)
    before = noisy()
    with connect(operator) as cluster:
        models = [before, noisy()]
        for model in models:
            (cluster.fit if how == "cluster.fit" else keras.Model.fit)(model, **FIT)
    for model in models:
        model.save(tmp_path / "model.keras")
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        np.testing.assert_array_equal(loaded.predict(X, verbose=0), model.predict(X, verbose=0))
        model.fit(**FIT)
        assert model.optimizer.iterations == 12


def wide(**compiled):
    return classifier(*[lambda: layers.Dense(500, "tanh")] * 2, **compiled)


@pytest.mark.parametrize("ps", [True, False])
def test_predict_sends_the_weights_once_and_uses_every_worker(operator, ps):
    start(operator, 2, ps)
    model, workers = wide(), [operator.workers["worker", it] for it in (0, 1)]
    with connect(operator) as cluster:
        before = operator.forward.carried(), [it.metric(REQUESTS) for it in workers]
        cluster.predict(model, X.repeat(4, 0), batch_size=2, verbose=0)
        assert round((operator.forward.carried() - before[0]) / (4 * model.count_params())) == 1
    assert all(
        it.metric(REQUESTS) - count > 30 for it, count in zip(workers, before[1], strict=True)
    )
