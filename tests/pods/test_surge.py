"""rollout.maxSurge, and pods behind a scheduling gate, with no queue installed."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import tensorflow as tf
from support import cluster, condition, eventually, scaler
from support.kube import LABEL, is_serving
from support.manifests import resource_metric, template, version
from support.steering import Demo
from tensorflow.python.data.experimental.ops.testing import sleep

SURGE = {"maxSurge": "25%", "maxUnavailable": 0}


@pytest.mark.parametrize("size", [1, *(pytest.param(it, marks=pytest.mark.full) for it in (4, 30))])
def test_a_surge_under_map_never_dips_and_runs_each_item_once(namespace, size):
    demo = Demo(namespace, size, jobs=[{"name": "ps"}, {"name": "worker", "rollout": SURGE}])
    with (
        demo.connect() as connection,
        demo.record("pod", f"{LABEL}/job=worker") as states,
        ThreadPoolExecutor(1) as beside,
    ):
        runs, done = tf.Variable(tf.zeros(100_000, tf.int32)), 0

        @tf.function
        def count(item):
            runs.scatter_add(tf.IndexedSlices(1, item), use_locking=True)
            return tf.data.Dataset.from_tensors(item).apply(sleep(100_000)).get_single_element()

        rolling = beside.submit(demo.roll, timeout=600)
        while not rolling.done():
            items = range(done, done + 2 * size)
            assert [int(it) for it in connection.map(count, items)] == list(items)
            done = items.stop
        rolling.result()
        assert set(runs.numpy()[:done]) == {1}
    assert min(sum(map(is_serving, pods.values())) for _, pods in states) == size
    assert max(len(pods) for _, pods in states) == size + (size + 3) // 4
    assert sorted(demo.pods()) == list(range(size))


def test_a_quota_that_refuses_the_extra_pod_takes_nothing_down(kube):
    kube.kubectl("create", "quota", "few", "--hard=pods=2")
    kube.apply(cluster({"replicas": 2, "rollout": SURGE}))
    kube.settle(2)
    before = kube.identities()
    kube.apply(cluster({"replicas": 2, "rollout": SURGE, "template": version(2)}))
    assert "demo-worker-2" in kube.wait("Degraded", reason="QuotaExceeded")["message"]
    assert kube.identities() == before
    rollout = SURGE | {"maxUnavailable": 1}
    kube.apply(cluster({"replicas": 2, "rollout": rollout, "template": version(2)}))
    eventually(lambda: not set(before.values()) & set(kube.identities().values()), "new pods")
    kube.settle(2)
    kube.wait("Degraded", "False")


@pytest.mark.full
def test_a_gated_pod_rolls_nothing_back_and_the_pool_asks_for_no_more(kube):
    busy = {"autoscaling": scaler(resource_metric("memory", averageValue="50Mi"), most=40)}
    rollout = {"progressDeadlineSeconds": 1, **SURGE}
    kube.apply(cluster({"rollout": rollout}))
    kube.settle(1)
    gated = template()
    gated["spec"]["schedulingGates"] = [{"name": "example.com/later"}]
    kube.apply(cluster({"rollout": rollout, "template": gated, **busy}))
    # The one task that runs is well over its target, so the pool asks once, for its share.
    eventually(lambda: "scheduling gate example.com/later" in kube.wait("Progressing")["message"])
    eventually(lambda: kube.get("tp", "demo-worker")["spec"]["replicas"] > 1, "growth")
    with kube.record("tp") as states:
        first = kube.pods()[1]["metadata"]["creationTimestamp"]
        eventually(lambda: age(first) > 20, "the end of a policy's period")
    pools = [pools["demo-worker"] for _, pools in states]
    assert max(pool["spec"]["replicas"] for pool in pools) <= 4
    assert {condition(pool, "Degraded").get("status") for pool in pools} <= {"False", None}


def age(timestamp):
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()
