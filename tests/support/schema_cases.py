"""Manifests that the schema must take or refuse, and a way to make many more."""

import copy

from support import PLAIN, busybox, cluster, scaler
from support.manifests import pods_metric, resource_metric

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

ROLLOUT = {"type": "OnDelete", "maxUnavailable": 1, "partition": 1, "minReadySeconds": 1}
ROLLOUT |= {"progressDeadlineSeconds": 9, "autoRollback": False, "revisionHistoryLimit": 1}
ROLLOUT |= {"maxSurge": "25%"}
POLICY = {"successPolicy": "AllWorkers", "backoffLimit": 1, "activeDeadlineSeconds": 1}
POLICY |= {"cleanPodPolicy": "All", "ttlSecondsAfterFinished": 0, "waitForEvaluator": True}
ODD_VALUES = [None, -1, 0, 0.5, 4001, 2**31, "", "0", "100%", "500m", "Min", True, [], {}]


def full_manifest():
    """One that sets every field."""
    autoscaling = scaler(PENDING, least=0, up=(1, 5))
    autoscaling["metrics"] += [CPU, pods_metric("inflight_requests", "1500m")]
    autoscaling["behavior"]["scaleUp"] |= {"selectPolicy": "Max", "tolerance": 0.05}
    native = {"runtime": "Native", "autoscaling": autoscaling, "rollout": ROLLOUT}
    native |= {"drainSeconds": 1, "forceDeleteAfterSeconds": 1}
    native |= {"disruptionBudget": {"enabled": False}}
    custom = {"name": "chief", "replicas": 1, "elastic": False, "restartPolicy": "Never", "port": 2}
    manifest = cluster(native, custom | busybox(), port=1, suspend=True, runPolicy=POLICY)
    manifest["spec"]["gateway"] = {"enabled": True, "maxConnections": 1, "queueLengthLimit": 0}
    manifest["spec"]["gateway"]["template"] = {}
    manifest["spec"]["restartedAt"] = {"worker": "now"}
    manifest["spec"]["networkPolicy"] = {"enabled": True, "allowFrom": [{}]}
    manifest["spec"]["tls"] = {"enabled": True, "secretName": "a"}
    federation = {"name": "a", "address": "a:1", "serviceType": "NodePort", "overflow": True}
    manifest["spec"]["federation"] = federation
    scheduling = {"podGroup": "Volcano", "queue": "a", "schedulerName": "b", "minAvailable": 1}
    manifest["spec"]["scheduling"] = scheduling | {"priorityClassName": "c", "minResources": {}}
    manifest["metadata"] |= {"labels": {"a.b/c": "d"}, "annotations": {"e": "f g"}}
    return copy.deepcopy(manifest)


def mutations(value):
    """Yields after each single change of `value` in place, and undoes it."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        original = value[key]
        if key in ("template", "kind", "apiVersion"):
            continue
        for odd in ODD_VALUES:
            value[key] = odd
            yield f"{key}={odd!r}"
        value[key] = original
        if isinstance(value, dict):
            value[key + "?"] = value.pop(key)
            yield f"{key} misspelt"
            value[key] = value.pop(key + "?")
        if isinstance(original, dict | list):
            yield from (f"{key}.{change}" for change in mutations(original))
