"""Draining, rolling, rolling back and healing."""

import pytest
from support import PLAIN, busybox, cluster, condition, eventually
from support.checks import fewest_serving, seconds
from support.clients import computing
from support.kube import LABEL, call
from support.manifests import template, version


def revisions(kube, job="worker"):
    return [
        pod["metadata"]["labels"][f"{LABEL}/revision"] for _, pod in sorted(kube.pods(job).items())
    ]


@pytest.mark.parametrize("removal", ["scaled away", "rolled", "deleted"])
def test_a_long_call_returns_its_result(kube, removal):
    kube.apply(cluster({"replicas": 2}, gateway=removal == "rolled", tls=PLAIN))
    kube.settle(2)
    old = kube.identities()[1]
    with computing(kube, kube.pods()[1], seconds=10) as client:
        if removal == "deleted":
            kube.delete("pod", "demo-worker-1")
        else:
            job = (
                {"replicas": 1}
                if removal == "scaled away"
                else {"replicas": 2, "template": version(2)}
            )
            kube.apply(cluster(job, gateway=removal == "rolled", tls=PLAIN))
            eventually(lambda: "demo-worker-1 to drain" in kube.wait("Progressing")["message"])
        eventually(
            lambda: (
                "worker-1" not in kube.get("configmap", "demo-membership")["data"]["cluster.json"]
            )
        )
        assert client.poll() is None
        assert client.communicate(timeout=60)[0] == "100\n"
    eventually(lambda: kube.identities().get(1) != old, "end of the old pod")
    assert not kube.events("DrainDeadline")


def test_a_busy_pod_goes_at_its_deadline(kube):
    kube.apply(cluster({"drainSeconds": 3}, tls=PLAIN))
    kube.settle(1)
    with computing(kube, kube.pods()[0], seconds=600), kube.record("pod") as states:
        kube.apply(cluster({"drainSeconds": 3}, suspend=True, tls=PLAIN))
        eventually(lambda: not states[-1][1], "end of the pod")
    deleted_at, pod = next(
        (time, pod)
        for time, pods in states
        for pod in pods.values()
        if "deletionTimestamp" in pod["metadata"]
    )
    assert deleted_at >= seconds(pod["metadata"]["annotations"][f"{LABEL}/drain-deadline"])
    assert pod["metadata"]["deletionGracePeriodSeconds"] == 1
    eventually(lambda: kube.events("DrainDeadline"))


def test_partition_min_ready_on_delete_and_history(kube):
    def apply(number, **rollout):
        rollout |= {"maxUnavailable": 1, "revisionHistoryLimit": 0}
        worker = {"replicas": 3, "template": version(number), "rollout": rollout}
        kube.apply(cluster(worker, {"name": "ps", "template": version(number)}))

    apply(1)
    kube.settle(3)
    old, ps = revisions(kube)[0], kube.identities("ps")

    apply(2, partition=2)
    assert (
        "partition" in kube.wait("Progressing", "False", "Partitioned", "tp/demo-worker")["message"]
    )
    new = revisions(kube)[2]
    assert revisions(kube) == [old, old, new] and new != old
    lost = kube.identities()[0]
    kube.delete("pod", "demo-worker-0")
    eventually(lambda: kube.identities()[0] != lost)
    kube.settle(3)
    assert revisions(kube) == [old, old, new]

    with kube.record("pod", f"{LABEL}/job=worker") as states:
        apply(2, minReadySeconds=3)
        eventually(lambda: "minReadySeconds" in kube.wait("Progressing")["message"])
        kube.settle(3)
    assert revisions(kube) == [new] * 3 and fewest_serving(states) == 2
    made = [seconds(kube.pods()[index]["metadata"]["creationTimestamp"]) for index in (1, 0)]
    assert made[1] - made[0] >= 3
    eventually(lambda: len(kube.list("controllerrevision", f"{LABEL}/job=worker")) == 1)

    assert "demo-ps-0" in kube.wait("Progressing", "False", "OnDelete")["message"]
    assert kube.identities("ps") == ps
    kube.delete("pod", "demo-ps-0")
    kube.wait("Progressing", "False", "Complete")


BROKEN = {
    "missing": (template(image="localhost/absent:1", imagePullPolicy="Never"), "ErrImageNeverPull"),
    "crashing": (busybox("echo out of luck; exit 3")["template"], "code 3: out of luck"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_bad_revision_is_rolled_back(kube, fault):
    bad, error = BROKEN[fault]
    job = {"replicas": 2, "rollout": {"progressDeadlineSeconds": 12}}
    kube.apply(cluster(job))
    kube.settle(2)
    good, untouched = revisions(kube), kube.identities()[0]

    kube.apply(cluster({**job, "template": bad}))
    for resource in ("tc/demo", "tp/demo-worker"):
        assert error in kube.wait("Degraded", reason="RolledBack", of=resource)["message"]
    kube.settle(2)
    assert revisions(kube) == good and kube.identities()[0] == untouched
    stored = kube.get("tc", "demo")
    assert stored["spec"]["jobs"][0]["template"] == bad
    assert condition(stored, "Degraded")["reason"] == "RolledBack"

    kube.apply(cluster(job))
    kube.wait("Degraded", "False")


def test_without_rollback_a_corrected_template_applies_by_itself(kube):
    job = {"replicas": 2, "rollout": {"progressDeadlineSeconds": 3, "autoRollback": False}}
    kube.apply(cluster(job))
    kube.settle(2)
    kube.apply(cluster({**job, "template": BROKEN["missing"][0]}))
    kube.wait("Degraded", reason="ProgressDeadlineExceeded")
    with kube.record("pod") as states:
        kube.apply(cluster({**job, "template": version(2)}))
        kube.wait()
    assert revisions(kube) == [kube.get("tp", "demo-worker")["status"]["updateRevision"]] * 2
    assert fewest_serving(states) == 1


def test_a_failed_pod_is_replaced_with_backoff(kube):
    job = busybox("exit 1") | {"elastic": True}
    job["template"]["spec"]["restartPolicy"] = "Never"
    with kube.record("pod") as states:
        kube.apply(cluster(job))

        def births():
            pods = [pods["demo-worker-0"]["metadata"] for _, pods in states if pods]
            return sorted({pod["uid"]: seconds(pod["creationTimestamp"]) for pod in pods}.values())

        eventually(lambda: len(births()) >= 5, "fifth pod")
    assert births()[4] - births()[3] >= 4
    assert "code 1" in kube.wait("Degraded", reason="PodFailing")["message"]


def test_a_pod_on_a_lost_node_is_reported_and_then_forced(kube):
    node = f"lost-{kube.namespace}"
    call("POST", "/api/v1/nodes", {"metadata": {"name": node}, "spec": {"unschedulable": True}})
    try:
        job = {"drainSeconds": 1, "template": {"spec": {"nodeName": node}}}
        kube.apply(cluster(job))
        stuck = eventually(lambda: kube.identities()[0])
        kube.delete("pod", "demo-worker-0")
        assert node in kube.wait("Degraded", reason="PodStuck")["message"]
        assert kube.identities()[0] == stuck
        kube.apply(cluster({**job, "forceDeleteAfterSeconds": 5}))
        eventually(lambda: kube.identities()[0] != stuck, "replacement")
    finally:
        call("DELETE", f"/api/v1/nodes/{node}")


def test_evictions_keep_to_max_unavailable(kube):
    slow_to_stop = busybox("sleep inf") | {"elastic": True}
    kube.apply(cluster({"replicas": 3, **slow_to_stop}))
    eventually(lambda: kube.get("pdb", "demo-worker")["status"]["disruptionsAllowed"] == 1)

    def evict(name):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return call("POST", kube.path("pod", name) + "/eviction", body)[0]

    assert [evict("demo-worker-0"), evict("demo-worker-1")] == [201, 429]
