"""Asks kubectl about a cluster, and passes on whatever a credential plugin says to the user."""

import json
import re
import subprocess
import sys
import threading
import time
from io import BufferedReader
from typing import Any, cast

from .._arguments import for_threads
from .._errors import ClusterError, ClusterTimeoutError
from .route import KEYED_PORT, Route
from .versions import mismatch

_RETRY_SECONDS = 0.25
_LOG_LINE = re.compile(r"[EWI]\d{4} ")
_OWN_ERROR = re.compile(r"error: |Error |Unable to |The connection to ")


class KubectlError(ClusterError):
    """kubectl has failed. The message is what it, and any plugin, said last."""


def pass_on(line: str) -> None:
    """Shows a line of standard error unless it is kubectl's own. It may be a prompt to log in."""
    if not (_LOG_LINE.match(line) or _OWN_ERROR.match(line)):
        print(line, end="", file=sys.stderr, flush=True)


def get(route: Route, what: str, timeout: float, *options: str) -> Any:
    """Runs `kubectl get`, and returns the object, or None if there is none."""
    command = [*route.command("get", what, "--ignore-not-found", "--output=json"), *options]
    kubectl = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    errors: list[str] = []
    output: list[bytes] = []

    def listen() -> None:
        with cast(BufferedReader, kubectl.stderr) as pipe:
            while chunk := pipe.read1():  # A prompt need not end its line.
                for line in chunk.decode(errors="replace").splitlines(keepends=True):
                    pass_on(line)
                    if line.strip() and not _LOG_LINE.match(line):
                        errors.append(line.strip())

    def read() -> None:
        with cast(BufferedReader, kubectl.stdout) as pipe:
            output.append(pipe.read())

    readers = [threading.Thread(target=it, daemon=True) for it in (listen, read)]
    for reader in readers:
        reader.start()
    try:
        status = kubectl.wait(for_threads(timeout))
    except subprocess.TimeoutExpired:
        cause = f"waited {timeout:g} s for kubectl to find {route}: {' '.join(errors[-2:])}"
        raise ClusterTimeoutError(cause.strip(": ")) from None
    finally:
        kubectl.kill()
        kubectl.wait()
    for reader in readers:
        reader.join(1)  # A browser that a plugin opened may hold on to the pipes.
    if status != 0:
        raise KubectlError(" ".join(errors[-2:]) or f"kubectl ended with status {status}")
    return json.loads(output[0]) if output and output[0] else None


def find_key(route: Route, timeout: float) -> str:
    """The cluster's UID, which its gateway asks of whoever comes through our port-forward."""
    deadline = time.monotonic() + timeout
    try:
        while not (key := _key_in(route, get(route, f"service/{route.name}-gateway", timeout))):
            _expect_gateway(route, timeout)
            if time.monotonic() > deadline:
                raise ClusterTimeoutError(
                    f"waited {timeout:g} s for the gateway of {route}: the operator has not made"
                    f" its Service; see `kubectl describe tensorcluster {route.name}`"
                )
            time.sleep(_RETRY_SECONDS)
    except KubectlError as error:
        raise ClusterError(f"cannot reach {route}: {error}") from None
    return key


def _key_in(route: Route, service: Any) -> str | None:
    for owner in service["metadata"].get("ownerReferences", []) if service else ():
        if owner["kind"] == "TensorCluster":
            if KEYED_PORT not in (it["port"] for it in service["spec"]["ports"]):
                raise ClusterError(mismatch(route, None))
            return str(owner["uid"])
    return None


def _expect_gateway(route: Route, timeout: float) -> None:
    """Raises unless the cluster may yet get a gateway, as a new one will."""
    try:
        cluster = get(route, f"tensorclusters.tensor-operator.dev/{route.name}", timeout)
    except KubectlError as error:
        if "Forbidden" in str(error):
            return
        raise
    if cluster is None:
        where = "" if route.namespace else " in the namespace of the kubeconfig's context"
        raise ClusterError(f"there is no {route}{where}; see `kubectl get tensorclusters -A`")
    if not cluster["spec"]["gateway"]["enabled"]:
        raise ClusterError(f"{route} has no gateway; see spec.gateway.enabled")
