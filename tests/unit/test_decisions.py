"""The package's pure decisions."""

import random
import sys
from functools import partial
from pathlib import Path

import pytest
from tensor_operator import ClusterError
from tensor_operator._gateway import Route
from tensor_operator._gateway.membership import Membership, Task
from tensor_operator._gateway.tunnels import Replay
from tensor_operator._kube.manage import unmet_conditions
from tensor_operator._transport import spool
from tensor_operator._transport.eager.resolver import ready_addresses
from tensor_operator._transport.kinds import Kinds
from tensor_operator._transport.stragglers import QUICK, THOROUGH, StragglerDetector, too_slow

PS = Task("ps", 0, "p-0", "10.0.0.1:2222", "ps-0")
W0, W1, W2 = (Task("worker", at, "w-0", f"10.0.1.{at}:2222", f"worker-{at}") for at in range(3))
POD = {"KUBERNETES_SERVICE_HOST": "10.96.0.1"}


@pytest.mark.parametrize(
    ("states", "joined", "busy", "wanted"),
    [
        ({W0: "Ready", W1: "Starting", W2: "Draining"}, set(), set(), {W0}),
        ({W0: "Starting"}, {W0}, set(), {W0}),
        ({W0: "Draining", W1: "Draining"}, {W0, W1}, {W1}, {W1}),
        ({}, {W0}, {W0}, set()),
        ({PS: "Draining", W0: "Ready"}, {PS, W0}, {W0}, {PS, W0}),
        ({PS: "Draining", W0: "Ready"}, {PS, W0}, set(), {W0}),
    ],
)
def test_which_tasks_tensorflow_should_know(states, joined, busy, wanted):
    assert Membership({}, states).wanted(joined, busy) == wanted


@pytest.mark.parametrize(
    ("replicas", "state", "joined", "can_start"),
    [
        (0, None, set(), True),
        (1, "Ready", {PS}, True),
        (1, "Starting", {PS}, True),
        (1, "Ready", set(), False),
        (2, "Ready", {PS}, False),
        (0, "Draining", {PS}, False),
        (1, None, {PS}, False),
    ],
)
def test_work_waits_for_every_ps(replicas, state, joined, can_start):
    membership = Membership({"ps": replicas}, {PS: state} if state else {})
    assert membership.has_every_ps(joined) == can_start


def test_custom_jobs_are_not_joined():
    row = {"index": 0, "incarnation": "c", "endpoint": "a:1", "address": "b:1", "state": "Ready"}
    document = {"jobs": {"chief": {"runtime": "Custom", "replicas": 1, "tasks": [row]}}}
    assert Membership.parse(document) == Membership({}, {})


def test_a_snapshot_has_no_gaps():
    membership = Membership({"ps": 1, "worker": 3}, dict.fromkeys([PS, W0, W2], "Ready"))
    assert ready_addresses(membership, None) is None
    assert ready_addresses(membership, 2) is None
    assert ready_addresses(membership, 1) == {"ps": ["ps-0"], "worker": ["worker-0"]}


def test_a_pod_dials_the_service_and_a_laptop_forwards(tmp_path):
    assert Route.choose("demo", "ml", None, None, POD).gateway == "demo-gateway.ml.svc:8080"
    assert Route.choose("demo", None, None, None, POD).gateway == "demo-gateway:8080"
    with pytest.raises(ClusterError, match="kubectl is not on PATH"):
        Route.choose("demo", "ml", None, None, {"PATH": str(tmp_path)})
    (tmp_path / "kubectl").symlink_to(Path(sys.executable))
    route = Route.choose("demo", "ml", "-far away", None, {**POD, "PATH": str(tmp_path)})
    assert route.command("get")[1:] == ["get", "--namespace=ml", "--context=-far away"]


@pytest.mark.parametrize(
    ("name", "namespace", "gateway", "field"),
    [
        ("--all", None, None, "name"),
        ("demo\n", None, None, "name"),
        ("demo", "a/b", None, "namespace"),
        ("demo", None, "http://host:8080", "gateway"),
        ("demo", None, "host:99999", "gateway"),
    ],
)
def test_a_bad_argument_is_named(name, namespace, gateway, field):
    with pytest.raises(ValueError, match=f"^{field} must"):
        Route.choose(name, namespace, None, gateway, POD)


@pytest.mark.parametrize("seed", range(10))
def test_a_replay_keeps_the_tail_and_little_more(seed):
    chance, replay, stream = random.Random(seed), Replay(20), b""
    for _ in range(30):
        chunk = chance.randbytes(chance.randint(1, 15))
        replay.append(chunk)
        stream += chunk
        assert replay.since(len(stream) + 1) is None
        for offset in range(len(stream) + 1):
            if len(stream) - offset <= 20:
                assert replay.since(offset) == stream[offset:]
            elif len(stream) - offset >= 35:
                assert replay.since(offset) is None


def test_readiness_of_an_older_generation_does_not_count():
    def pool(seen, ready):
        conditions = [
            {"type": "Ready", "status": ready, "observedGeneration": seen, "message": "1 of 2"},
            {"type": "Progressing", "status": "False"},
        ]
        return {"metadata": {"name": "p", "generation": 2}, "status": {"conditions": conditions}}

    assert unmet_conditions(pool(2, "True")) == []
    assert unmet_conditions(pool(2, "False")) == ["p: 1 of 2"]
    assert "not yet seen" in unmet_conditions(pool(1, "True"))[0]


@pytest.mark.parametrize(
    ("seconds", "shards", "spare", "slow"),
    [
        ([0.2, 0.2, 0.2, 2], 4, 0, {3}),
        ([0.2, 0.2, 2, 2], 4, 0, {2, 3}),
        ([1, 2.9], 4, 0, set()),  # The other would take twice as long alone.
        ([1, 2.9], 4, 1, {1}),
        ([0.01, 0.2], 4, 0, set()),  # That may be the way to another site.
        ([5, 5], 4, 0, set()),
        ([5], 4, 0, set()),
    ],
)
def test_which_workers_are_too_slow(seconds, shards, spare, slow):
    assert too_slow(dict(enumerate(seconds)), THOROUGH, shards, spare) == slow


def test_workers_are_timed_at_first_when_steps_slow_down_and_now_and_then():
    detector = StragglerDetector()
    trials = map(detector.trials_for, [3, 1, 1.4, 1.6, *[1.6] * 13])
    assert {at: it[0] for at, it in enumerate(trials) if it} == {0: QUICK, 3: THOROUGH, 15: QUICK}


@pytest.mark.parametrize("disk", ["has room", "is full", "is missing"])
def test_a_spool_gives_back_what_it_was_given(monkeypatch, disk):
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 100)
    if disk != "has room":
        path = "/dev/full" if disk == "is full" else "/no/such/file"
        monkeypatch.setattr(spool.tempfile, "TemporaryFile", partial(open, path, "r+b"))
    kept, values = spool.Spool(), [bytes([it]) * 60 for it in range(5)]
    assert [it() for it in reversed([kept.put(it) for it in values])] == values[::-1]


def test_a_worker_that_reports_no_kind_is_named_as_one_of_an_earlier_release(caplog):
    new, old = (Task("worker", index, "a", "", "") for index in (0, 1))
    Kinds().meet({new: {"CPU": "Zen 3"}, old: {}})
    assert "does what: an earlier release, of unknown kind, is on worker-1. To" in caplog.text
