"""Making, sizing and deleting clusters, for notebooks, on the official Kubernetes client."""

import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from os import PathLike, fspath
from typing import Any

import urllib3
from kubernetes import client, config

from .._arguments import check_names, count, seconds
from .._errors import ClusterError, ClusterTimeoutError
from .connection import open_api

_GROUP = "tensor-operator.dev"
_VERSION = "v1alpha1"
_CLUSTERS = "tensorclusters"
_POOLS = "tensorpools"
_POLL_SECONDS = 0.25
_REQUEST_SECONDS = 30


def create(
    name: str,
    spec: Mapping[str, Any] | None = None,
    *,
    namespace: str | None = None,
    context: str | None = None,
) -> None:
    """Creates a TensorCluster, and returns at once.

    Args:
        spec: The manifest's `spec`. Defaults to one job named `worker`.
    """
    body = {
        "apiVersion": f"{_GROUP}/{_VERSION}",
        "kind": "TensorCluster",
        "metadata": {"name": name},
        "spec": {"jobs": [{"name": "worker"}]} if spec is None else _plain(spec),
    }
    with _api("create", name, namespace, context) as api:
        api.call("create_namespaced_custom_object", _CLUSTERS, body, field_validation="Strict")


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
        cluster = api.get(_CLUSTERS, name)
        jobs = {entry["name"]: entry for entry in cluster["spec"]["jobs"]}
        if job not in jobs:
            raise ValueError(f"cluster {name!r} has no job {job!r}, only {sorted(jobs)}")
        if "replicas" in jobs[job]:  # A pinned pool refuses /scale.
            api.pin(cluster, job, replicas)
            return
        # Just after `create`, the operator has yet to make the pool.
        for _ in _until(_REQUEST_SECONDS):
            if any(pool["metadata"]["name"] == f"{name}-{job}" for pool in api.pools(name)):
                break
        patch = {"spec": {"replicas": replicas}}
        api.call("patch_namespaced_custom_object_scale", _POOLS, f"{name}-{job}", patch)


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
        for _ in _until(timeout):
            objects = [api.get(_CLUSTERS, name), *api.pools(name)]
            for each in objects[0].get("status", {}).get("conditions", []):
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
        api.call("delete_namespaced_custom_object", _CLUSTERS, name)


def print_secret(context: str, namespace: str, name: str) -> None:
    """A program of its own, for `connect`: prints a Secret's data as JSON, or why it cannot."""
    try:
        with _api("read the Secret of the", "tls", namespace, context or None) as api:
            print(json.dumps(api.secret(name)))
    except ClusterError as error:
        print(str(error).partition(": ")[2])
        sys.exit(1)


def print_absence(name: str, namespace: str) -> None:
    """Another such program: prints a line if the pod's account can see that there is no cluster."""
    try:
        with _api("find", name, namespace or None, None) as api:
            api.get(_CLUSTERS, name)
    except ClusterError as error:
        if getattr(error.__cause__, "status", None) == HTTPStatus.NOT_FOUND:
            print("absent")


def unmet_conditions(resource: Mapping[str, Any]) -> list[str]:
    """Why a cluster or a pool is not yet what its spec asks for."""
    name = resource["metadata"]["name"]
    conditions = {each["type"]: each for each in resource.get("status", {}).get("conditions", [])}
    ready = conditions.get("Ready", {})
    if ready.get("observedGeneration") != resource["metadata"]["generation"]:
        return [f"the operator has not yet seen the latest change to {name}"]
    wanted = {"Ready": "True", "Progressing": "False"}
    unmet = [kind for kind in wanted if conditions.get(kind, {}).get("status") != wanted[kind]]
    if unmet and conditions.get("Degraded", {}).get("status") == "True":
        unmet.append("Degraded")
    return [f"{name}: {conditions.get(kind, {}).get('message', kind)}" for kind in unmet]


def _plain(spec: Mapping[str, Any]) -> Any:
    """Turns NumPy's numbers and arrays, and paths, into what JSON has."""

    def convert(value: Any) -> object:
        if isinstance(value, Mapping | PathLike):
            return dict(value) if isinstance(value, Mapping) else fspath(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        return client.ApiClient().sanitize_for_serialization(value)  # It knows its own models.

    return json.loads(json.dumps(spec, default=convert))


def _until(timeout: float) -> Iterator[None]:
    deadline = time.monotonic() + timeout
    yield
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        yield


class _Api:
    def __init__(self, connection: Any, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace

    def call(self, method: str, *args: Any, **options: Any) -> Any:
        return getattr(client.CustomObjectsApi(self._connection), method)(
            _GROUP, _VERSION, self._namespace, *args, _request_timeout=_REQUEST_SECONDS, **options
        )

    def get(self, plural: str, name: str) -> Any:
        return self.call("get_namespaced_custom_object", plural, name)

    def secret(self, name: str) -> dict[str, str]:
        secret = client.CoreV1Api(self._connection).read_namespaced_secret(
            name, self._namespace, _request_timeout=_REQUEST_SECONDS
        )
        return dict(secret.data or {})

    def pin(self, cluster: Any, job: str, replicas: int) -> None:
        """Writes the whole list of jobs, so it starts over if the cluster changed meanwhile."""
        name = cluster["metadata"]["name"]
        while True:
            for entry in cluster["spec"]["jobs"]:
                if entry["name"] == job:
                    entry["replicas"] = replicas
            try:
                self.call("replace_namespaced_custom_object", _CLUSTERS, name, cluster)
                return
            except client.ApiException as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
            cluster = self.get(_CLUSTERS, name)

    def pools(self, cluster: str) -> Any:
        selector = f"{_GROUP}/cluster={cluster}"
        return self.call("list_namespaced_custom_object", _POOLS, label_selector=selector)["items"]


@contextmanager
def _api(action: str, name: str, namespace: str | None, context: str | None) -> Iterator[_Api]:
    """Turns each failure into one line."""
    check_names(name=name, namespace=namespace)
    failure = f"cannot {action} cluster {name!r}"
    try:
        connection, default_namespace = open_api(context)
        with connection:
            yield _Api(connection, namespace or default_namespace)
    except client.ApiException as error:
        raise ClusterError(f"{failure}: {_message_of(error)}") from error
    except (config.ConfigException, urllib3.exceptions.HTTPError) as error:
        raise ClusterError(f"{failure}: {error}") from error


def _message_of(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (TypeError, ValueError, KeyError):
        hint = "; is the operator installed?" if error.status == 404 else ""
        return f"{error.status} {error.reason}{hint}"
