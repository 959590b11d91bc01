"""`fit` while tasks come and go, which must not change one bit of the result."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensor_operator
from keras import layers
from loopback import wait_until
from models import LABELS, X, bytes_of, classifier, noisy, state_of
from tensor_operator._gateway import Route

FIT = {"x": X, "y": LABELS, "batch_size": 8, "verbose": 0}


def connect(operator):
    return tensor_operator.connect("demo", gateway=operator.address, timeout=60)


def start(operator, workers, ps=True):
    for job, index in [("ps", 0)] * ps + [("worker", index) for index in range(workers)]:
        operator.add(job, index)


def events(operator):
    def count():
        return sum(job == "worker" for job, _ in operator.workers)

    def roll():
        for index in reversed(range(count())):
            operator.drain("worker", index)
            operator.add("worker", index)

    return {
        "grow": lambda: count() < 3 and operator.add("worker", count()),
        "shrink": lambda: count() > 1 and operator.drain("worker", count() - 1),
        "roll": roll,
        "kill a worker": lambda: operator.replace("worker", 0),
        "kill ps": lambda: ("ps", 0) in operator.workers and operator.replace("ps", 0),
        "cut the port-forward": operator.reopen_forward,
        "restart the gateway": operator.restart_gateway,
    }


class Disturb(keras.callbacks.Callback):
    """Starts one event in each epoch, beside the training, which waits for it only at its end."""

    def __init__(self, actions, beside, chance):
        super().__init__()
        self.actions, self.beside, self.chance = list(actions), beside, chance

    def on_epoch_begin(self, epoch, logs=None):
        action, delay = self.actions.pop(0), self.chance.uniform(0, 0.15)
        self.happening = self.beside.submit(lambda: time.sleep(delay) or action())

    def on_epoch_end(self, epoch, logs=None):
        self.happening.result()


SCHEDULES = [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 3)) for seed in range(20)]


@pytest.mark.parametrize("seed", SCHEDULES)
def test_any_schedule_of_events_gives_the_weights_of_one_worker(operator, seed):
    """The client applies the steps with a ps and without one, or else the ps applies them."""
    chance, steps, ps = random.Random(seed), [1, 3, 1][seed % 3], seed % 3 != 2
    actions = [events(operator)["grow"]] * 2 + chance.sample(list(events(operator).values()), 7)
    options = FIT | {"epochs": len(actions), "validation_split": 0.2}
    start(operator, 1, ps)
    with connect(operator) as cluster, ThreadPoolExecutor(1) as beside:
        alone = noisy(steps_per_execution=steps)
        expected = cluster.fit(alone, **options).history
        operator.drain("worker", 0)

        def wake():
            wait_until(lambda: operator.load()["pendingTasks"].get("worker") == 4)
            operator.add("worker", 0)

        woken = beside.submit(wake)
        model = noisy(steps_per_execution=steps)
        found = cluster.fit(model, **options, callbacks=[Disturb(actions, beside, chance)]).history
        woken.result()
    assert (found, bytes_of(model)) == (expected, bytes_of(alone))


def test_large_batches_and_a_pods_shortcut_past_ps_change_no_bit(operator):
    start(operator, 2)
    ps, found = operator.workers["ps", 0], {}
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
            model, asked = classifier(), []
            count = keras.callbacks.LambdaCallback(
                on_epoch_end=lambda *_, to=asked: to.append(
                    ps.metric("tensor_worker_requests_total")
                )
            )
            cluster.devices(at_least=2)
            cluster.fit(model, **options, epochs=3, shards=2, callbacks=[count])
        found[in_pod] = bytes_of(model), asked[2] - asked[1]
    assert found[True][0] == found[False][0]
    assert found[True][1] < found[False][1] / 2
    local = classifier()
    local.fit(**options, epochs=3)
    for ours, theirs in zip(state_of(model), state_of(local), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_frozen_workers_shard_runs_on_an_idle_one(operator):
    start(operator, 2)
    frozen = operator.workers["worker", 1].process
    waited_for = []

    def between_epochs(epoch, logs):
        waited_for.append([task.index for task in cluster._reconciler.scheduler.busy()])
        frozen.send_signal(signal.SIGCONT if epoch else signal.SIGSTOP)

    with connect(operator) as cluster:
        cluster.devices(at_least=2)
        freeze = keras.callbacks.LambdaCallback(on_epoch_end=between_epochs)
        cluster.fit(classifier(), **FIT, epochs=2, callbacks=[freeze])
    # Its call had not been given up, so only a second run of its shard can have ended the epoch.
    assert waited_for[1] == [1]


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


@pytest.mark.parametrize(("steps", "most"), [(1, 2.2), (20, 0.22)])
def test_with_a_ps_the_weights_cross_the_clients_link_once_each_way(operator, steps, most):
    start(operator, 3)
    model, moved = wide(steps_per_execution=steps), []
    count = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: moved.append(operator.forward.carried())
    )
    with connect(operator) as cluster:
        cluster.devices(at_least=3)
        cluster.fit(
            model,
            X[:40].repeat(2, 0),
            LABELS[:40].repeat(2),
            batch_size=4,
            epochs=3,
            verbose=0,
            callbacks=[count],
        )
    ratio = (moved[2] - moved[0]) / 40 / (4 * model.count_params())
    print(f"a step moved {ratio:.3f} times the weights")
    assert most / 2 < ratio < most


@pytest.mark.parametrize(("ps", "copies"), [(True, 1), (False, 2)])
def test_predict_sends_the_weights_once(operator, ps, copies):
    start(operator, 2, ps)
    model = wide()
    with connect(operator) as cluster:
        cluster.devices(at_least=2)
        before = operator.forward.carried()
        cluster.predict(model, X, batch_size=2, verbose=0)
        assert round((operator.forward.carried() - before) / (4 * model.count_params())) == copies
