"""One stuck thing must not stop the rest, and must show in Degraded with its object and cause."""

import json

from support import INPUTS, busybox, cluster, condition, eventually
from support.admission import await_denial, installed, only_in, policy, rule
from support.kube import is_ready

ELASTIC = {"elastic": True, "drainSeconds": 1, **busybox()}
READY = {"type": "Ready", "status": "True"}
PROMPTLY = 10


def degraded(kube, reason, **which):
    return kube.wait("Degraded", reason=reason, timeout=PROMPTLY, **which)["message"]


def test_a_chief_starts_although_an_elastic_worker_cannot_be_scheduled(kube):
    kube.kubectl("apply", "-f", INPUTS / "unschedulable-worker.yaml")
    message = degraded(kube, "Unschedulable", of="tc/short")
    assert "short-worker-0" in message and "selector" in message
    eventually(lambda: is_ready(kube.pods("chief")[0]), "running chief", timeout=60)


def test_a_pod_that_may_not_be_deleted_does_not_stop_the_others_replacement(kube):
    kube.apply(cluster(ELASTIC))
    eventually(lambda: kube.get("tp", "demo-worker"))
    kube.scale("demo-worker", 4)
    kube.settle(4)
    first = kube.identities()[0]
    with policy(kube, "DELETE", "pods", "request.name != 'demo-worker-3'"):
        await_denial("DELETE", kube.path("pod", "demo-worker-3"))
        kube.scale("demo-worker", 2)
        message = degraded(kube, "Refused")
        assert "to delete the Pod demo-worker-3" in message and "company forbids" in message
        kube.delete("pod", "demo-worker-0")
        eventually(lambda: kube.identities()[0] != first and sorted(kube.pods()) == [0, 1, 3])
    kube.settle(2)
    kube.wait("Degraded", "False")


def test_a_webhook_that_fails_is_named_for_a_new_template_and_for_a_new_task(kube):
    webhook = {
        "name": "down.example.com",
        "clientConfig": {"url": "https://127.0.0.1:1/"},
        "rules": [rule("CREATE", "pods")],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        **only_in(kube),
    }
    probe = {"metadata": {"name": "probe"}, **busybox()["template"]}
    steps = {1: lambda: kube.apply(cluster(ELASTIC)), 2: lambda: kube.scale("demo-worker", 2)}
    for size, step in steps.items():
        with installed(kube, validatingwebhookconfigurations={"webhooks": [webhook]}):
            await_denial("POST", kube.path("pod"), probe)
            step()
            message = degraded(kube, "Refused")
            assert f"Pod demo-worker-{size - 1}" in message and "down.example.com" in message
        kube.settle(size)
        kube.wait("Degraded", "False")


def test_no_task_starts_while_its_network_policy_is_refused(kube):
    with policy(kube, "CREATE", "networkpolicies", "false"):
        probe = {"metadata": {"name": "probe"}, "spec": {"podSelector": {}}}
        await_denial("POST", kube.path("networkpolicy"), probe)
        kube.apply(cluster({}))
        message = degraded(kube, "Refused")
        assert "NetworkPolicy demo" in message and "company forbids" in message
        waiting = eventually(lambda: condition(kube.get("tp", "demo-worker"), "Progressing"))
        assert "NetworkPolicy demo" in waiting["message"]
        assert kube.pods() == {}
    kube.settle(1)


def test_a_job_can_leave_evictions_to_the_users_own_disruption_budget(kube):
    kube.apply(cluster(ELASTIC))
    kube.settle(1)
    before = kube.identities()
    assert kube.get("pdb", "demo-worker")
    kube.apply(cluster(ELASTIC | {"disruptionBudget": {"enabled": False}}))
    eventually(lambda: not kube.get("pdb", "demo-worker"), "removal of the budget")
    kube.settle(1)
    assert kube.identities() == before


def test_a_removed_custom_job_stays_custom_and_keeps_its_force_deletion(kube):
    # No kubelet runs on this node, so nobody confirms the pod's end.
    side = {"name": "side", "forceDeleteAfterSeconds": 1, **ELASTIC}
    side["template"] = {"spec": side["template"]["spec"] | {"nodeName": "lost"}}
    kube.apply(cluster({"replicas": 0}, side))
    eventually(lambda: kube.pods("side"), "pod on the lost node")
    kube.patch("pod", "demo-side-0/status", {"status": {"conditions": [READY]}})
    eventually(lambda: kube.get("tp", "demo-side")["status"]["readyReplicas"] == 1)
    with kube.record("configmap") as states:
        kube.apply(cluster({"replicas": 0}))
        eventually(lambda: kube.events("ForceDeleted"), "forced deletion", timeout=PROMPTLY)
        eventually(lambda: not kube.get("tp", "demo-side"), "end of the pool")
    jobs = [
        json.loads(it["demo-membership"]["data"]["membership.json"])["jobs"] for _, it in states
    ]
    draining = [each["side"] for each in jobs if "Draining" in str(each)]
    assert {job["runtime"] for job in draining} == {"Custom"}
