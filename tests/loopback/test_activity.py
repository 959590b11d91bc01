"""What the gateway knows of its clients, how they share its workers, and how one is sent away."""

import getpass
import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import keras
import pytest
import tensor_operator
import tensorflow as tf
from support.loopback import wait_until
from support.models import LABELS, X, classifier
from tensor_operator import ClusterError


def ask(operator, method, path):
    with closing(http.client.HTTPConnection(operator.address, timeout=10)) as gateway:
        gateway.request(method, path)
        answer = gateway.getresponse()
        return answer.status, answer.read().decode()


def clients(operator):
    return json.loads(ask(operator, "GET", "/page/state")[1])["clients"]


def connect(operator, timeout=30):
    return tensor_operator.connect("demo", gateway=operator.address, timeout=timeout)


def train(cluster, model, stop, **options):
    def look(*_):
        model.stop_training = stop.is_set()

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=look)]
    options |= {"batch_size": 8, "epochs": 10**6, "verbose": 0, "callbacks": callbacks}
    return cluster.fit(model, X, LABELS, validation_split=0.2, **options)


def test_two_clients_are_listed_share_the_workers_and_one_is_disconnected(operator, caplog):
    for index in range(2):
        operator.add("worker", index)
    models, stop = [classifier(), classifier()], threading.Event()
    with ThreadPoolExecutor() as threads, connect(operator) as ours, connect(operator) as theirs:
        try:
            fits = [
                threads.submit(train, *it, stop, shards=1)
                for it in zip((ours, theirs), models, strict=True)
            ]

            def claimed():
                return sorted(
                    it.index for c in (ours, theirs) for it in c._connection._registry.claims()
                )

            wait_until(lambda: claimed() == [0, 1], 60)

            def both_under_way():
                listed = {
                    it["trainings"][0]["model"]: it for it in clients(operator) if it["trainings"]
                }
                speeds = [it["trainings"][0].get("secondsLeft") for it in listed.values()]
                return len(speeds) == 2 and all(speeds) and listed

            client = wait_until(both_under_way)[models[1].name]
            (training,) = client["trainings"]
            assert client["claims"]["user"] == getpass.getuser() and client["state"] == "connected"
            assert (training["epochs"], training["steps"], training["state"]) == (
                10**6,
                5,
                "running",
            )
            assert {"loss", "accuracy"} <= training["logs"].keys() and training["losses"]
            labels = f'{{client="{client["name"]}",training="1",model="{models[1].name}"}}'
            assert operator.gateway_metric(f"tensor_gateway_training_epochs{labels}") == 10**6

            assert ask(operator, "DELETE", "/v1/activity/nobody")[0] == 404
            assert ask(operator, "DELETE", f"/v1/activity/{client['name']}")[0] == 200
            message = (
                "^this client was disconnected from cluster 'demo' by `kubectl tensor disconnect`$"
            )
            with pytest.raises(ClusterError, match=message):
                fits[1].result()
            with pytest.raises(ClusterError, match=message):
                theirs.submit(tf.function(tf.square), 2)
            assert models[1].optimizer.iterations >= 5 * (training["epoch"] - 1) + training["step"]
            assert operator.load()["pendingTasks"] == {"worker": 1} and not fits[0].done()
        finally:
            stop.set()
        assert fits[0].result().epoch
    assert caplog.messages == []
    ends = {it["state"]: it["trainings"][0]["state"] for it in clients(operator)}
    assert ends == {"disconnected": "disconnected", "left": "stopped early"}


def test_a_disconnected_clients_items_fail_with_that_cause(operator):
    with connect(operator) as cluster:
        waiting = cluster.submit(tf.function(tf.square), 2)
        assert ask(operator, "DELETE", f"/v1/activity/{clients(operator)[0]['name']}")[0] == 200
        assert "disconnected" in str(waiting.exception(30))


def test_a_client_of_a_suspended_cluster_is_told_just_that(operator, caplog):
    operator.suspended = True
    operator.publish()
    message = "^cluster 'demo' is suspended, and has not been resumed within 2 s$"
    with connect(operator, timeout=2) as cluster, pytest.raises(ClusterError, match=message):
        cluster.submit(tf.function(tf.square), 2).result()
    assert caplog.messages == ["cluster 'demo' is suspended; waiting for `kubectl tensor resume`"]
