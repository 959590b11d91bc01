"""One namespace's objects as plain JSON, with each failure turned into one line."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import urllib3
from kubernetes import client, config

from .._arguments import check_names
from .._errors import ClusterError
from .connection import open_api

GROUP, VERSION = "tensor-operator.dev", "v1alpha1"
CLUSTERS, POOLS = "tensorclusters", "tensorpools"
REQUEST_SECONDS = 30
_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.25, 2
# Kubernetes' objects have more fields than we would want to declare.
Object: TypeAlias = dict[str, Any]


class Api:
    """A client for one namespace. A `kind` is a plural of ours, or a core kind such as `pod`."""

    def __init__(self, connection: client.ApiClient, namespace: str) -> None:
        self.connection, self.namespace = connection, namespace

    def get(self, kind: str, name: str) -> Object:
        return self.call("get" if kind in (CLUSTERS, POOLS) else "read", kind, name=name)

    def find(self, kind: str, name: str) -> Object | None:
        try:
            return self.get(kind, name)
        except client.ApiException as error:
            if error.status != 404:
                raise
        return None

    def select(self, kind: str, selector: str) -> list[Object]:
        return list(self.call("list", kind, label_selector=selector)["items"])

    def call(self, verb: str, kind: str, part: str = "", **options: object) -> Object:
        if kind in (CLUSTERS, POOLS):
            group = client.CustomObjectsApi(self.connection)
            options |= {"group": GROUP, "version": VERSION, "plural": kind}
            kind = "custom_object"
        else:
            group = client.CoreV1Api(self.connection)
        method = getattr(group, "_".join(filter(None, [verb, "namespaced", kind, part])))
        response = method(
            namespace=self.namespace,
            _request_timeout=REQUEST_SECONDS,
            _preload_content=False,
            **options,
        )
        return dict(json.loads(response.data))


@contextmanager
def opened(action: str, namespace: str | None, context: str | None) -> Iterator[Api]:
    """Yields an Api, and turns its failures into a ClusterError that names the `action`."""
    check_names(namespace=namespace)
    try:
        connection, default_namespace = open_api(context)
        with connection:
            yield Api(connection, namespace or default_namespace)
    except client.ApiException as error:
        raise ClusterError(f"cannot {action}: {_message_of(error)}") from error
    except (config.ConfigException, urllib3.exceptions.HTTPError) as error:
        raise ClusterError(f"cannot {action}: {error}") from error


def is_transient(error: ClusterError) -> bool:
    """Whether the way to the API server failed, as it does while a laptop sleeps."""
    cause = error.__cause__
    if isinstance(cause, client.ApiException):
        return not cause.status or cause.status >= 500 or cause.status == 429
    return isinstance(cause, urllib3.exceptions.HTTPError | OSError)


def until(timeout: float) -> Iterator[None]:
    """Yields at once, and then at growing intervals until the timeout, to pace a polling loop."""
    began = time.monotonic()
    yield
    while (waited := time.monotonic() - began) < timeout:
        time.sleep(min(max(_POLL_SECONDS, waited / 40), _LONGEST_POLL_SECONDS, timeout - waited))
        yield


def conditions_of(resource: Object) -> dict[str, dict[str, str]]:
    return {each["type"]: each for each in resource.get("status", {}).get("conditions", [])}


def _message_of(error: client.ApiException) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (TypeError, ValueError, KeyError):
        hint = "; is the operator installed?" if error.status == 404 else ""
        return f"{error.status} {error.reason}{hint}"
