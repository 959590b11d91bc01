"""What `kubectl apply` refuses. Every supported version of Kubernetes runs these."""

import pytest
from support import Kube, cluster
from support.kube import KUBERNETES_VERSION, call
from support.schema_cases import ACCEPTED, REFUSED


def test_the_server_has_the_version_that_was_asked_for():
    assert call("GET", "/version")[1]["gitVersion"].startswith(f"v{KUBERNETES_VERSION}.")


def test_every_spelling_of_a_quantity_or_a_percentage_is_taken(module_namespace):
    for manifest in ACCEPTED:
        status, reply = call("POST", Kube(module_namespace).path("tc") + "?dryRun=All", manifest)
        assert status == 201, reply


@pytest.mark.parametrize(("manifest", "field"), REFUSED, ids=[field for _, field in REFUSED])
def test_a_mistake_is_refused_by_name(module_namespace, manifest, field):
    result = Kube(module_namespace).apply(manifest, check=False)
    assert result.returncode != 0
    # Before 1.34, the server prints a duplicate key with its Go type.
    message = result.stderr.replace("map[string]interface {}", "")
    assert field in message.rpartition("Error from server")[2]


def test_the_smallest_cluster_gets_the_defaults_and_keeps_its_port(kube):
    manifest = cluster({}) | {"spec": {"jobs": [{"name": "worker"}], "suspend": True}}
    kube.apply(manifest)
    spec = kube.get("tc", "demo")["spec"]
    assert spec["gateway"] == {"enabled": True, "maxConnections": 1024, "queueLengthLimit": 50}
    assert (spec["port"], spec["jobs"][0]["rollout"]["maxUnavailable"]) == (2222, "25%")
    manifest["spec"]["port"] = 3333
    assert "port is immutable" in kube.apply(manifest, check=False).stderr
    assert "Pins the size" in kube.kubectl("explain", "tc.spec.jobs.replicas").stdout
