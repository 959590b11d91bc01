"""spec.scheduling, with no gang scheduler and with the real ones."""

import json
from contextlib import ExitStack

import pytest
from support import busybox, cluster, eventually, run
from support.manifests import template
from support.schedulers import scheduler_plugins, volcano

KINDS = {"Volcano": "scheduling.volcano.sh", "SchedulerPlugins": "scheduling.x-k8s.io"}
SLOT = "example.com/slot"


def offer_slots(count):
    slots = json.dumps({"status": {"capacity": {SLOT: count}, "allocatable": {SLOT: count}}})
    run("kubectl", "patch", "node/node", "--subresource=status", "--type=merge", "-p", slots)


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_kind_degrades_its_own_cluster_alone(kube, kind):
    kube.apply(cluster({"name": "ps"}, scheduling={"podGroup": kind}))
    kube.apply(cluster({"replicas": 0}, name="other"))
    assert KINDS[kind] in kube.wait("Degraded", reason="SchedulerMissing")["message"]
    kube.wait(of="tc/other")
    assert "podGroup is immutable" in kube.apply(cluster({"name": "ps"}), check=False).stderr


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "scheduler", "own"),
    [
        ("Volcano", volcano, {"queue": "research"}),
        ("SchedulerPlugins", scheduler_plugins, {"scheduleTimeoutSeconds": 5}),
    ],
)
def test_a_gang_starts_all_together_or_not_at_all(kube, tmp_path, kind, scheduler, own):
    def gang(name, size):
        job = busybox(resources={"limits": {SLOT: 1}})
        scheduling = {"podGroup": kind, "minResources": {"cpu": "1m"}, **own}
        jobs = {"name": "ps", **job}, {"replicas": size, **job}
        return cluster(*jobs, name=name, scheduling=scheduling)

    def group(name):
        found = kube.kubectl("get", f"podgroups.{KINDS[kind]}", name, "-o", "json", check=False)
        return json.loads(found.stdout or "{}")

    def placed(pods):
        return {name.split("-")[0] for name, pod in pods.items() if "nodeName" in pod["spec"]}

    offer_slots(4)
    with scheduler(tmp_path):
        kube.apply(gang("first", 2))
        kube.wait(of="tc/first")
        # The server would have dropped a field that its schema lacks.
        wanted = {"minMember": 3, "minResources": {"cpu": "1m"}, **own}
        wanted |= {"minTaskMember": {"ps": 1, "worker": 2}} if kind == "Volcano" else {}
        assert group("first")["spec"].items() >= wanted.items()
        with kube.record("pod") as states:
            kube.apply(gang("second", 2))
            eventually(
                lambda: (
                    "Unschedulable"
                    in kube.wait("Progressing", reason="Queued", of="tc/second")["message"]
                )
            )
            kube.wait("Degraded", "False", of="tc/second")
        assert {frozenset(placed(pods)) for _, pods in states} == {frozenset(["first"])}
        kube.delete("tc", "first")
        kube.wait(of="tc/second")
        kube.apply(gang("second", 3))
        eventually(lambda: group("second")["spec"]["minMember"] == 4, "a new minimum")
        kube.settle(3, "second-worker")
        kube.delete("tc", "second")
        eventually(lambda: not group("first") and not group("second") and not kube.list("pod"))


@pytest.mark.full
def test_volcano_preempts_no_ps_and_keeps_the_queue_that_it_assigned(kube, tmp_path):
    job = {"template": template(resources={"limits": {SLOT: 1}, "requests": {"cpu": "10m"}})}
    scheduling = {"podGroup": "Volcano"}
    group = ["podgroups.scheduling.volcano.sh", "demo"]

    def servers():
        return [kube.get("pod", f"demo-ps-{at}")["metadata"]["uid"] for at in range(6)]

    def apply(count):
        jobs = {"name": "ps", "replicas": count, **job}, {"replicas": 2, **job}
        kube.apply(cluster(*jobs, scheduling=scheduling))
        kube.settle(count, "demo-ps")

    offer_slots(8)
    with volcano(tmp_path, "enqueue, allocate, preempt"), ExitStack() as stack:
        run("kubectl", "create", "priorityclass", "urgent", "--value=100")
        stack.callback(run, "kubectl", "delete", "priorityclass", "urgent")
        apply(1)
        # Volcano's webhook does this to a new group, by its namespace's annotation.
        kube.kubectl("patch", *group, "--type=merge", "-p", '{"spec": {"queue": "research"}}')
        apply(6)
        spec = json.loads(kube.kubectl("get", *group, "-o", "json").stdout)["spec"]
        assert (spec["minMember"], spec["queue"]) == (6, "research")
        ps = servers()
        # Left to itself, Volcano takes any two of the eight.
        urgent = scheduling | {"queue": "research", "priorityClassName": "urgent"}
        kube.apply(cluster(job | {"name": "ps", "replicas": 2}, name="urgent", scheduling=urgent))
        kube.wait(of="tc/urgent")
        assert servers() == ps
        kube.kubectl("delete", "tc", "--all", "--cascade=foreground")
