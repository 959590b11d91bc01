"""Reaches a run's volume from the user's machine, through the run's pod or through a reader's.

It all goes by `exec`, so neither pod listens on any port.
"""

import inspect
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO

from kubernetes import client
from tqdm import tqdm

from .._errors import ClusterError, ClusterTimeoutError
from .._kube.api import CLUSTERS, POOLS, Api, Object, until
from .._kube.execution import Execution
from . import manifests, volume
from .status import Status, is_running, state_of, status_of, wait_of

_READER_SECONDS = 300
_CHUNK_BYTES = 256 * 1024


@dataclass(frozen=True)
class ObservedRun:
    """A run's objects at one moment."""

    api: Api
    run: Object
    pool: Object | None
    pod: Object | None

    @staticmethod
    def read(api: Api, name: str, uid: str | None = None) -> "ObservedRun":
        """Reads a run's objects. With a `uid`, another run that has taken the name is not it."""
        run = api.find(CLUSTERS, name)
        if not run or uid not in (None, run["metadata"]["uid"]):
            raise ClusterError(f"there is no run {name!r} in namespace {api.namespace!r}")
        if manifests.BESIDE_LABEL not in run["metadata"].get("labels", {}):
            raise ClusterError(f"{name!r} is a cluster, and no run that `start` made")
        pool = _if_owned(api.find(POOLS, f"{name}-{manifests.JOB}"), run)
        pod = pool and _if_owned(api.find("pod", f"{name}-{manifests.JOB}-0"), pool)
        return ObservedRun(api, run, pool, pod)

    @cached_property
    def status(self) -> Status:
        return status_of(self.run, self.pool, self.pod)

    @property
    def is_running(self) -> bool:
        return bool(self.pod and is_running(self.pod))

    @property
    def may_have_files(self) -> bool:
        """Whether the run has had a pod. If not, its volume may be out of reach as well."""
        return self.status.phase != "Pending" or self.status.restarts > 0

    def final_progress(self) -> Object | None:
        """What a pod that succeeded has left in its status. It is empty if there was no `fit`."""
        ended = state_of(self.pod or {}).get("terminated", {})
        with suppress(ValueError):
            return json.loads(ended.get("message") or "{}") if ended.get("exitCode") == 0 else None
        return None

    def events(self, offset: int | None, *, follows: bool = False) -> Iterator[Object]:
        """What `volume.watch` prints. Without an `offset`, the log is left out."""
        start = "" if offset is None else str(offset)
        with self.execute("watch", start, "yes" * follows) as execution:
            yield from map(json.loads, io.BufferedReader(execution))

    def upload(self, file: IO[bytes], size: int) -> None:
        with self.execute("put", str(size)) as execution, transfer("shipping", size) as bar:
            while chunk := file.read(_CHUNK_BYTES):
                execution.send(chunk)
                bar.update(len(chunk))
            execution.readall()

    @contextmanager
    def execute(self, *arguments: str) -> Iterator[Execution]:
        source = inspect.getsource(volume).encode()
        command = ["python3", "-ISc", f"import sys; exec(sys.stdin.buffer.read({len(source)}))"]
        with (
            self._pod_with_volume() as pod,
            Execution(self.api, pod, manifests.CONTAINER, [*command, *arguments]) as execution,
        ):
            execution.send(source)
            yield execution

    @contextmanager
    def _pod_with_volume(self) -> Iterator[str]:
        if self.pod and self.is_running:
            yield self.pod["metadata"]["name"]
            return
        name = self._reader()
        try:
            yield self._await(name)
        finally:
            # On another node, it would keep the volume from the run's own pod.
            if not self.status.has_ended:
                self._delete(name)

    def _reader(self) -> str:
        """The name of a reader pod. It reuses one, as a volume can take a minute to attach."""
        selector = f"{manifests.READER_LABEL}={self.run['metadata']['uid']}"
        for pod in self.api.select("pod", selector):
            if pod["status"]["phase"] not in ("Pending", "Running"):
                self._delete(pod["metadata"]["name"])
            elif "deletionTimestamp" not in pod["metadata"]:
                return str(pod["metadata"]["name"])
        pod = manifests.reader_pod(self.run, ["python3", "-ISc", inspect.getsource(volume), "idle"])
        return str(self.api.call("create", "pod", body=pod)["metadata"]["name"])

    def _await(self, name: str) -> str:
        for _ in until(_READER_SECONDS):
            pod = self.api.find("pod", name)
            if not pod or pod["status"]["phase"] in ("Succeeded", "Failed"):
                cause = state_of(pod or {}).get("terminated", {}).get("message", "")
                raise ConnectionError(f"the pod {name} has ended: {cause}".strip(": "))
            if is_running(pod):
                return name
            if "Image" in state_of(pod).get("waiting", {}).get("reason", ""):
                self._delete(name)
                raise ClusterError(f"the pod {name} cannot start: {wait_of(pod)}")
        self._delete(name)
        raise ClusterTimeoutError(
            f"waited {_READER_SECONDS} s for the pod {name} to get the run's volume:"
            f" {wait_of(pod or {})}"
        )

    def _delete(self, pod: str) -> None:
        with suppress(client.ApiException):  # It ends by itself, and goes with the run.
            self.api.call("delete", "pod", name=pod)


def transfer(what: str, size: int) -> tqdm:
    """A progress bar for a transfer, which shows on a terminal once that has taken a while."""
    return tqdm(desc=what, total=size, unit="B", unit_scale=True, delay=2, disable=None)


def _if_owned(child: Object | None, owner: Object) -> Object | None:
    """The child, unless an earlier run of the same name has left it behind."""
    owners = child["metadata"].get("ownerReferences", []) if child else []
    return child if owner["metadata"]["uid"] in (it["uid"] for it in owners) else None
