"""The manual's health checks for Argo CD and Flux, on real clusters in each state."""

import json
import re

import pytest
from support import ROOT, Kube, busybox, cluster, run
from support.admission import await_denial, policy
from support.kube import call

PAGE = (ROOT / "docs/gitops.md").read_text()
STATES = {  # Each has its manifest, its condition, and what Argo CD and Flux should make of it.
    "ready": (cluster({"replicas": 0}), "Ready", "Healthy", "current"),
    "starting": (
        cluster({"template": {"spec": {"schedulerName": "no"}}}),
        "Progressing",
        "Progressing",
        "",
    ),
    "stuck": (cluster({"template": {"spec": {"containers": 1}}}), "Degraded", "Degraded", "failed"),
    "done": (cluster(busybox("true"), runPolicy={}), "Succeeded", "Healthy", "current"),
    "failed": (
        cluster(busybox("false"), runPolicy={"backoffLimit": 0}),
        "Failed",
        "Degraded",
        "failed",
    ),
}


def script(language):
    return re.search(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S)[1]


@pytest.fixture(scope="module")
def kube(module_namespace):
    kube = Kube(module_namespace)
    for name, (manifest, *_) in STATES.items():
        kube.apply(manifest | {"metadata": {"name": name}})
    for name, (_, condition, *_) in STATES.items():
        kube.wait(condition, of=f"tc/{name}")
    return kube


def as_lua(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"[ [[{key}]] ]={as_lua(it)}" for key, it in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(as_lua, value)) + "}"
    return f"[==[{value}]==]" if isinstance(value, str) else json.dumps(value)


def argo_health(resource):
    program = f"obj = {as_lua(resource)}\nprint((function()\n{script('lua')}end)().status)"
    return run("lua5.1", "-", input=program).stdout.strip()


def test_argo_cd(kube):
    for name, (*_, health, _) in STATES.items():
        assert argo_health(kube.get("tc", name)) == health, name
    edited = kube.get("tc", "ready")
    edited["metadata"]["generation"] += 1
    assert argo_health(edited) == "Progressing"
    assert argo_health(cluster({}, suspend=True)) == "Suspended"


def test_flux(kube):
    """The API server evaluates the CEL here, as the message of a policy that denies everything."""
    checks = [line.split(": ", 1) for line in script("cel").splitlines()]
    verdict = " + ".join(
        f"({it.replace('status.', 'oldObject.status.')} ? '{name}' : '')" for name, it in checks
    )
    with policy(
        kube, "DELETE", "tensorclusters", "false", messageExpression=f"'<' + {verdict} + '>'"
    ):
        await_denial("DELETE", kube.path("tc", "ready"))
        for name, (*_, expected) in STATES.items():
            assert (
                f"<{expected}>"
                in call("DELETE", kube.path("tc", name) + "?dryRun=All")[1]["message"]
            )
