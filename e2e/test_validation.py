"""What `kubectl apply` refuses. Every supported version of Kubernetes runs these."""

import json
import os

import pytest
from harness import PLAIN, Kube, busybox, cluster, scaler
from harness.kube import call
from harness.manifests import pods_metric, resource_metric

CPU = resource_metric("cpu", averageUtilization=70)
PENDING = {
    "type": "External",
    "external": {"metric": {"name": "pending_tasks"}, "target": {"type": "Value", "value": 5}},
}


def scaled(*arguments, **options):
    return {"autoscaling": scaler(*arguments, **options)}


REFUSED = [
    (cluster(scaled(CPU, least=3, most=2)), "autoscaling.maxReplicas"),
    (cluster(scaled(CPU, up=(0, 10))), "policies[0].value"),
    (cluster(scaled(CPU, up=(1, 0))), "policies[0].periodSeconds"),
    (cluster(scaled(CPU, down=(1, 1801))), "policies[0].periodSeconds"),
    (cluster({"replicas": 1, **scaled(CPU)}), "jobs[0].replicas"),
    (cluster({"name": "ps", **scaled(CPU)}), "jobs[0].autoscaling"),
    (cluster({}, {}), 'spec.jobs[1]: Duplicate value: {"name":"worker"}'),
    (cluster({}, name="1st"), "metadata.name"),
    (cluster({}, name="a.b"), "metadata.name"),
    (cluster({}, name="a" * 56), "metadata.name"),
    (cluster({}, name="a-gateway"), "metadata.name"),
    (cluster({"name": "Work_er"}), "jobs[0].name"),
    (cluster({"name": "client"}), "jobs[0].name"),
    (cluster({"rollout": {"maxUnavailable": "ten"}}), "rollout.maxUnavailable"),
    (cluster({"rollout": {"maxUnavailable": "101%"}}), "rollout.maxUnavailable"),
    (cluster({"rollout": {"maxUnavailable": -1}}), "rollout.maxUnavailable"),
    (cluster({"rollout": {"minReadySeconds": 600}}), "rollout.progressDeadlineSeconds"),
    (cluster({"replicas": 4000}, {"name": "ps"}), "replicas and maxReplicas add up"),
    (cluster({"replicas": 4001}), "jobs[0].replicas"),
    (cluster({"port": 3333}), "jobs[0].port"),
    (cluster({}, port=9090), "spec.port"),
    (cluster(scaled(CPU, least=0)), "autoscaling.minReplicas"),
    (cluster(scaled(PENDING)), "spec.gateway.enabled"),
    (cluster(scaled(pods_metric("mine", 1))), "autoscaling.metrics"),
    *(
        (cluster(scaled(resource_metric("cpu", averageValue=quantity))), "target.averageValue")
        for quantity in (
            "0m",
            0,
            "0.0",
            "-1",
            "Ki",
            "1K",
            "1e",
            "1.2.3",
            "1 ",
            -0.5,
            True,
            [],
            {},
            [1],
        )
    ),
    (cluster({"runtime": "Custom"}), "jobs[0].template"),
    (cluster({}, runPolicy={}), "spec.runPolicy"),
    (cluster({"restartPolicy": "Never", **busybox()}), "restartPolicy needs spec.runPolicy"),
    (cluster({"replica": 1}), "jobs[0].replica"),
    (cluster({}, gateway=True, tls=PLAIN, federation={"name": "a"}), "federation needs tls"),
    (cluster({}, tls={"enabled": True}, federation={"name": "a"}), "federation needs the gateway"),
    (cluster(busybox() | {"rollout": {"maxSurge": 1}}), "cannot surge"),
    (cluster({"rollout": {"maxSurge": "101%"}}), "rollout.maxSurge"),
    (cluster({}, scheduling={"podGroup": "SchedulerPlugins", "queue": "a"}), "scheduling.queue"),
    (cluster({}, scheduling={"podGroup": "Volcano", "scheduleTimeoutSeconds": 1}), "this timeout"),
    (cluster({}, tls=PLAIN | {"secretName": "a"}), "tls.enabled"),
    (cluster({}, federation={"name": "a", "address": "host:65536"}), "federation.address"),
]
ACCEPTED = [
    cluster({}, tls={"secretName": "a"}),
    cluster({}, gateway=True, federation={"name": "a"}),
    *(cluster({"rollout": {"maxUnavailable": count}}) for count in (0, 7, "0%", "100%")),
    *(
        cluster(scaled(resource_metric("cpu", averageValue=quantity)))
        for quantity in (1, 0.5, "10", "+2", "1.", ".5", "0.01m", "1n", "1.5Gi", "1E", "1e-3")
    ),
]


def test_the_server_has_the_version_that_was_asked_for():
    asked = os.environ.get("KUBERNETES_VERSION", "1.34")
    assert call("GET", "/version")[1]["gitVersion"].startswith(f"v{asked}.")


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


@pytest.mark.parametrize(
    ("job", "first", "encrypted"),
    [({}, {}, True), ({}, {"tls": PLAIN}, False), (busybox(), {}, False)],
    ids=["default", "plain", "custom"],
)
def test_a_running_cluster_takes_only_the_tls_that_it_has(kube, job, first, encrypted):
    def takes(**spec):
        manifest = cluster(job | {"replicas": 0}, gateway=True, **spec)
        command = ["apply", "--dry-run=server", "-f", "-"]
        refusal = kube.kubectl(*command, input=json.dumps(manifest), check=False).stderr
        assert not refusal or "tls is immutable" in refusal
        return not refusal

    kube.apply(cluster(job | {"replicas": 0}, **first))
    kube.wait("Encrypted", str(encrypted))
    assert takes() and takes(tls={"enabled": encrypted})
    assert not takes(tls={"enabled": not encrypted}) and not takes(tls={"secretName": "a"})
    assert takes(federation={"name": "a"}) == encrypted
