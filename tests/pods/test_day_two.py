"""Deleting, restoring and restarting clusters that are in use."""

import pytest
from support import PLAIN, busybox, cluster, eventually
from support.cli import tensor
from support.kube import CHILDREN, LABEL, call


def ours(kube):
    found = [each for kind in CHILDREN for each in kube.list(kind, f"{LABEL}/cluster=demo")]
    return {each["metadata"]["uid"]: each["metadata"] for each in found}


@pytest.mark.parametrize(
    ("orphaned", "first"),
    [(["tc/demo"], {}), (["tc/demo", "tp/demo-worker", "tp/demo-fixed"], {"tls": PLAIN})],
    ids=["an encrypted cluster", "a plain one, pools too"],
)
def test_orphans_are_adopted_without_a_restart(kube, orphaned, first):
    manifest = cluster({"replicas": 2}, {"name": "fixed", "replicas": 2, **busybox()}, gateway=True)
    kube.apply(manifest | {"spec": manifest["spec"] | first})
    kube.settle(2)
    tasks, pods = kube.identities(), {pod["metadata"]["uid"] for pod in kube.list("pod")}
    for name in orphaned:
        kube.kubectl("delete", name, "--cascade=orphan")
    kube.apply(manifest)
    kube.settle(2)
    kube.settle(2, "demo-fixed")
    kube.wait("Encrypted", str(not first))
    assert [each["name"] for each in ours(kube).values() if not each.get("ownerReferences")] == []
    assert ({pod["metadata"]["uid"] for pod in kube.list("pod")}, kube.identities()) == (
        pods,
        tasks,
    )
    kube.delete("tc", "demo")
    eventually(lambda: not ours(kube), "end of the adopted objects")


def test_plain_orphans_are_replaced_in_a_cluster_that_asks_for_tls(kube):
    kube.apply(cluster({"drainSeconds": 0}, tls=PLAIN))
    kube.settle(1)
    kube.kubectl("delete", "tc/demo", "--cascade=orphan")
    kube.apply(cluster({"drainSeconds": 0}, tls={"enabled": True}))
    eventually(lambda: "grpc+tls" in str(kube.pods()[0]["spec"]), "an encrypted worker")
    kube.settle(1)


def test_applying_the_same_manifest_after_a_restart_rolls_nothing(kube):
    manifest = cluster({"drainSeconds": 0})
    kube.apply(manifest)
    kube.settle(1)
    first = kube.identities()
    tensor("restart", "demo", "-n", kube.namespace)
    tensor("rollout", "status", "demo", "-n", kube.namespace)
    restarted = kube.identities()
    kube.apply(manifest)
    kube.settle(1)
    assert first != restarted == kube.identities()
    assert len(kube.list("controllerrevision")) == 2


def test_a_cluster_without_status_has_not_been_observed(kube):
    """Flux would otherwise take it for healthy."""
    path = kube.path("tc") + "?dryRun=All"
    assert call("POST", path, cluster({}))[1]["status"] == {"observedGeneration": -1}
