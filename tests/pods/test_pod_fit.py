"""What the operator adds to a pod must fit the user's pod, and the namespace's rules."""

import pytest
from support import INPUTS, busybox, cluster, eventually
from support.admission import await_denial, policy
from support.kube import LABEL
from support.manifests import template


def gateway_pods(kube):
    return kube.list("pod", f"{LABEL}/component=gateway")


def test_a_limit_range_with_a_floor(kube):
    kube.kubectl("apply", "-f", INPUTS / "limit-range.yaml")
    kube.wait(of="tc/floor")
    assert len(gateway_pods(kube)) == 1


def test_a_limit_range_with_a_ceiling_and_a_ratio(kube):
    most = {"cpu": "200m", "memory": "300Mi"}
    limits = [{"type": "Container", "max": most, "maxLimitRequestRatio": {"cpu": 3, "memory": 1}}]
    kube.apply(
        {
            "apiVersion": "v1",
            "kind": "LimitRange",
            "metadata": {"name": "a"},
            "spec": {"limits": limits},
        }
    )
    kube.apply(cluster({"replicas": 2, **busybox()}, {"name": "ps"}, gateway=True))
    kube.wait()
    assert gateway_pods(kube)[0]["spec"]["containers"][0]["resources"]["limits"] == most


@pytest.mark.parametrize(
    "context",
    [
        {"runAsUser": 0},
        {"runAsUser": 0, "runAsNonRoot": True},
        {"runAsNonRoot": False},
        {"runAsUser": 7, "fsGroup": 9},
    ],
    ids=str,
)
def test_await_peers_starts_under_any_security_context(kube, context):
    job = {"replicas": 2, **busybox(securityContext={"runAsUser": 1000})}
    job["template"]["spec"]["securityContext"] = context
    kube.apply(cluster(job))
    kube.settle(2)
    assert kube.pods()[0]["spec"]["initContainers"][0]["name"] == "await-peers"


def test_a_namespace_that_assigns_user_ids_gets_none_from_us(kube):
    unset = "!has(c.securityContext) || !has(c.securityContext.runAsUser)"
    every = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
    probe = {"metadata": {"name": "probe"}, **busybox(securityContext={"runAsUser": 1})["template"]}
    own_image = template(image="localhost/tensor-worker:dev")
    with policy(kube, "CREATE", "pods", f"{every}.all(c, {unset})"):
        await_denial("POST", kube.path("pod"), probe)
        kube.apply(cluster({"template": own_image}, {"name": "chief", **busybox()}, gateway=True))
        kube.wait()


def test_a_gateway_that_cannot_be_scheduled_says_so_and_follows_its_template(kube):
    manifest = cluster({"replicas": 0}, gateway=True)
    pod = {"nodeSelector": {"pool": "none"}, "tolerations": [{"key": "team", "operator": "Exists"}]}
    manifest["spec"]["gateway"]["template"] = {"spec": pod}
    kube.apply(manifest)
    message = kube.wait("Degraded", reason="Unschedulable", timeout=10)["message"]
    assert "demo-gateway" in message and "selector" in message
    pod["nodeSelector"] = {"kubernetes.io/hostname": "node"}
    kube.apply(manifest)
    kube.wait()
    eventually(lambda: len(gateway_pods(kube)) == 1)
    assert pod["tolerations"][0] in gateway_pods(kube)[0]["spec"]["tolerations"]

    pod["containers"] = "none"
    kube.apply(manifest)
    assert "gateway.template.spec.containers" in kube.wait("Degraded")["message"]
