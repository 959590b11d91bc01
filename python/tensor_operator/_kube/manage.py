"""Making, sizing and deleting clusters, for notebooks, on the official Kubernetes client."""

import json
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from http import HTTPStatus
from os import PathLike, fspath
from typing import cast

from kubernetes import client

from .._arguments import check_names, count, seconds
from .._errors import ClusterError, ClusterTimeoutError
from .api import (
    CLUSTERS,
    GROUP,
    POOLS,
    REQUEST_SECONDS,
    VERSION,
    Api,
    Object,
    conditions_of,
    opened,
    until,
)


def create(
    name: str,
    spec: Mapping[str, object] | None = None,
    *,
    namespace: str | None = None,
    context: str | None = None,
) -> None:
    """Creates a TensorCluster, and returns at once.

    Args:
        spec: The manifest's `spec`. Defaults to one job named `worker`.
    """
    body = {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "TensorCluster",
        "metadata": {"name": name},
        "spec": {"jobs": [{"name": "worker"}]} if spec is None else plain(spec),
    }
    with _api("create", name, namespace, context) as api:
        api.call("create", CLUSTERS, body=body, field_validation="Strict")


def scale(
    name: str,
    replicas: int,
    *,
    job: str = "worker",
    namespace: str | None = None,
    context: str | None = None,
) -> None:
    """Sets a job's size, and returns at once. An autoscaler may change it again."""
    check_names(job=job)
    replicas = count("replicas", replicas, 0)
    with _api("scale", name, namespace, context) as api:
        cluster = api.get(CLUSTERS, name)
        jobs = {entry["name"]: entry for entry in cluster["spec"]["jobs"]}
        if job not in jobs:
            raise ValueError(f"cluster {name!r} has no job {job!r}, only {sorted(jobs)}")
        if "replicas" in jobs[job]:  # A pinned pool refuses /scale.
            _pin(api, cluster, job, replicas)
            return
        # Just after `create`, the operator has yet to make the pool.
        for _ in until(REQUEST_SECONDS):
            if any(pool["metadata"]["name"] == f"{name}-{job}" for pool in _pools(api, name)):
                break
        patch = {"spec": {"replicas": replicas}}
        api.call("patch", POOLS, "scale", name=f"{name}-{job}", body=patch)


def wait(
    name: str,
    *,
    namespace: str | None = None,
    context: str | None = None,
    timeout: float | None = 300,
) -> None:
    """Waits until the cluster is Ready, with every job at its latest size.

    Raises:
        ClusterError: At once, if it is a run that has ended.
        ClusterTimeoutError: With what the cluster's conditions say.
    """
    timeout = seconds(timeout)
    with _api("wait for", name, namespace, context) as api:
        for _ in until(timeout):
            objects = [api.get(CLUSTERS, name), *_pools(api, name)]
            for each in conditions_of(objects[0]).values():
                if each["type"] in ("Failed", "Succeeded") and each["status"] == "True":
                    raise ClusterError(
                        f"the run {name!r} has ended as {each['type']}: {each['message']}"
                    )
            if not (unmet := [text for each in objects for text in unmet_conditions(each)]):
                return
    raise ClusterTimeoutError(f"waited {timeout:g} s for cluster {name!r}: {'; '.join(unmet)}")


def delete(name: str, *, namespace: str | None = None, context: str | None = None) -> None:
    """Deletes a TensorCluster, and returns at once. Kubernetes then removes its pods."""
    with _api("delete", name, namespace, context) as api:
        api.call("delete", CLUSTERS, name=name)


def print_secret(context: str, namespace: str, name: str) -> None:
    """Prints a Secret's data as JSON, or why it cannot. `connect` runs this as a process."""
    try:
        with _api("read the Secret of the", "tls", namespace, context or None) as api:
            print(json.dumps(api.get("secret", name).get("data", {})))
    except ClusterError as error:
        print(str(error).partition(": ")[2])
        sys.exit(1)


def print_absence(name: str, namespace: str) -> None:
    """Prints a line if the API server says that there is no such cluster. It too is a process."""
    try:
        with _api("find", name, namespace or None, None) as api:
            api.get(CLUSTERS, name)
    except ClusterError as error:
        if getattr(error.__cause__, "status", None) == HTTPStatus.NOT_FOUND:
            print("absent")


def unmet_conditions(resource: Object) -> list[str]:
    """Why a cluster or a pool is not yet what its spec asks for."""
    name = resource["metadata"]["name"]
    conditions = conditions_of(resource)
    ready = conditions.get("Ready", {})
    if ready.get("observedGeneration") != resource["metadata"]["generation"]:
        return [f"the operator has not yet seen the latest change to {name}"]
    wanted = {"Ready": "True", "Progressing": "False"}
    unmet = [kind for kind in wanted if conditions.get(kind, {}).get("status") != wanted[kind]]
    if unmet and conditions.get("Degraded", {}).get("status") == "True":
        unmet.append("Degraded")
    return [f"{name}: {conditions.get(kind, {}).get('message', kind)}" for kind in unmet]


def plain(spec: Mapping[str, object]) -> Object:
    """Turns NumPy's numbers and arrays, and paths, into what JSON has."""

    def convert(value: object) -> object:
        if isinstance(value, Mapping | PathLike):
            return dict(value) if isinstance(value, Mapping) else fspath(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        return client.ApiClient().sanitize_for_serialization(value)  # It knows its own models.

    return cast(Object, json.loads(json.dumps(spec, default=convert)))


def _pools(api: Api, cluster: str) -> list[Object]:
    return api.select(POOLS, f"{GROUP}/cluster={cluster}")


def _pin(api: Api, cluster: Object, job: str, replicas: int) -> None:
    """Sets a job's `replicas` in the cluster's spec, and starts over after a conflict."""
    name = cluster["metadata"]["name"]
    while True:
        for entry in cluster["spec"]["jobs"]:
            if entry["name"] == job:
                entry["replicas"] = replicas
        try:
            api.call("replace", CLUSTERS, name=name, body=cluster)
            return
        except client.ApiException as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
        cluster = api.get(CLUSTERS, name)


def _api(
    action: str, name: str, namespace: str | None, context: str | None
) -> AbstractContextManager[Api]:
    check_names(name=name)
    return opened(f"{action} cluster {name!r}", namespace, context)
