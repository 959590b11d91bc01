"""`start`, `attach` and `runs`, and the Run that they return."""

import io
import logging
import math
import secrets
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import TypeVar

from ._arguments import check_names, seconds
from ._errors import ClusterError, ClusterTimeoutError
from ._kube.api import CLUSTERS, POOLS, Api, Object, is_transient, opened, until
from ._kube.manage import plain
from ._progress import own_names
from ._runs import folder, launch, manifests, results
from ._runs.display import Display
from ._runs.launch import PathLike
from ._runs.remote import ObservedRun, transfer
from ._runs.settings import Settings
from ._runs.status import Status, status_of, with_progress

T = TypeVar("T")
_ATTEMPTS = 8
_RETRY_SECONDS = 0.5
_STOP_SECONDS = 60
_LOGIN_SECONDS = 300  # A long wait logs in anew this often, as credentials expire.
_LAST_LINES, _LAST_BYTES = 40, 16 * 1024

log = logging.getLogger("tensor_operator")


def start(
    cluster: str,
    script: PathLike,
    args: Iterable[object] = (),
    *,
    name: str | None = None,
    requirements: PathLike | Iterable[str] | None = None,
    image: str | None = None,
    env: Mapping[str, object] | None = None,
    resources: Mapping[str, object] | None = None,
    storage: str = "10Gi",
    storage_class: str | None = None,
    namespace: str | None = None,
    context: str | None = None,
) -> "Run":
    """Ships a script's folder, and has it run in a pod beside the cluster.

    It returns as soon as this machine is no longer needed.

    Args:
        name: Defaults to the script's, with a random ending.
        requirements: What pip installs first: a list, or a requirements file in that folder.
        image: Defaults to the chart's `driverImage`. Another needs `python3` and this package.
        env: The script's environment variables, which are kept in a Secret. It gets this
            machine's KERAS_BACKEND and keras.json by itself.
        resources: Those of the pod's container, as in Kubernetes.
        storage: The size of the volume for the folder, its snapshots and its results.
        storage_class: That volume's. Defaults to the Kubernetes cluster's default.

    Raises:
        ValueError: The folder is too large; the message names its largest files.
        ClusterError: There is no such cluster, or no storage, or the name is taken.
    """
    path = launch.script_at(script)
    name = launch.name_for(path) if name is None else name
    check_names(cluster=cluster, name=name)
    arguments, variables = launch.words("args", args), launch.variables(env)
    packages, needed = launch.pip_arguments(requirements, path.parent)
    size, paths = launch.bytes_in(storage), folder.files_to_ship(path, needed)
    with opened(f"start run {name!r}", namespace, context) as api:
        target, notes = launch.cluster_to_use(api, cluster)
        if not (image := image or notes.get(manifests.IMAGE)):
            raise ClusterError("the operator names no image for runs; upgrade it, or pass `image`")
        parts = f"{name}-{secrets.token_hex(3)}"  # A deleted namesake's may linger.
        launch.expect_storage(api, claim := manifests.claim(parts, storage, storage_class))
        settings = Settings(
            name=name,
            cluster=cluster,
            namespace=api.namespace,
            script=path.name,
            args=arguments,
            requirements=packages,
            env=variables,
            who=own_names(),
            storage_bytes=size,
            seed=secrets.randbits(128),
            keras_config=launch.keras_config(),
        )
        amounts = None if resources is None else plain(resources)
        pod = manifests.Pod(parts, image, notes.get(manifests.PULL_SECRET), amounts)
        run = manifests.run_object(settings, target, pod)
        return Run(launch.launch(api, run, claim, settings, path.parent, paths), context)


def attach(name: str, *, namespace: str | None = None, context: str | None = None) -> "Run":
    """Finds a run that any machine has started."""
    check_names(name=name)
    with opened(f"find run {name!r}", namespace, context) as api:
        return Run(ObservedRun.read(api, name).run, context)


def runs(*, namespace: str | None = None, context: str | None = None) -> list["Run"]:
    """The namespace's runs, the oldest first."""
    return [run for run, _ in overview(namespace, context)]


def overview(namespace: str | None, context: str | None) -> list[tuple["Run", Status]]:
    """Each run with its phase, from two requests however many there are."""
    with opened("list runs", namespace, context) as api:
        found = api.select(CLUSTERS, manifests.BESIDE_LABEL)
        listed = api.select(POOLS, f"{manifests.JOB_LABEL}={manifests.JOB}")
    pools = {it["spec"]["cluster"]: it for it in listed}
    found.sort(key=lambda it: it["metadata"]["creationTimestamp"])
    return [(Run(it, context), status_of(it, pools.get(it["metadata"]["name"]))) for it in found]


class Run:
    """A script that runs, or has run, beside a cluster. It holds no connection."""

    def __init__(self, run: Object, context: str | None) -> None:
        metadata, notes = run["metadata"], run["metadata"].get("annotations", {})
        self.name: str = metadata["name"]
        self.namespace: str = metadata["namespace"]
        self.cluster: str = metadata["labels"][manifests.BESIDE_LABEL]
        self.script: str = notes.get(manifests.SCRIPT, "")
        self.user: str = notes.get(manifests.USER, "")  # As its starter gave it, unverified.
        self.started: str = metadata["creationTimestamp"]
        self._uid, self._context = metadata["uid"], context

    def status(self) -> Status:
        """The run's phase, with the progress of its latest `fit` unless it waits for a pod."""

        def read(observed: ObservedRun) -> Status:
            progress = observed.final_progress()
            if progress is None and (observed.is_running or observed.status.has_ended):
                *_, last = observed.events(None)
                progress = last["progress"]
            return with_progress(observed.status, progress)

        return self._with_files("read the status of", read)

    def logs(self, follow: bool = False) -> Iterator[str]:
        """Yields the lines of the script's output, without their ends, from the first pod's on.

        Args:
            follow: Whether to go on until the run ends, through any loss of a pod or of the link.
        """
        if follow:
            return (it for it in self._follow(0) if isinstance(it, str))
        return iter(self._lines(0))

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> None:
        """Waits until the script has succeeded.

        Args:
            progress: Whether to show a progress bar when standard error is a terminal.

        Raises:
            ClusterError: It has failed, and this has the end of its log; or it was cancelled.
            ClusterTimeoutError: The run goes on.
        """
        timeout = seconds(timeout)
        with closing(Display(is_wanted=progress)) as display:
            status = self._watch(display, None, timeout)
        if not status.has_ended:
            detail = f": {status.message}" if status.message else ""
            raise ClusterTimeoutError(
                f"waited {timeout:g} s for run {self.name!r}, which is {status.phase}{detail}"
            )
        if status.phase == "Cancelled":
            raise ClusterError(f"run {self.name!r} was cancelled")
        if status.phase == "Failed":
            lines: list[str] = []
            with suppress(ClusterError):  # The operator has kept the last few.
                lines = self._lines(-_LAST_BYTES)[-_LAST_LINES:]
            raise ClusterError(
                f"run {self.name!r} failed:\n" + ("\n".join(lines) or status.message)
            )

    def follow(self) -> Status:
        """Prints the log under a progress bar until the run ends, and returns how it did."""
        with closing(Display(is_wanted=True)) as display:
            return self._watch(display, 0, math.inf)

    def download(self, folder: PathLike) -> list[Path]:
        """Copies what the script has written under its folder so far, and returns those files."""

        def fetch(observed: ObservedRun) -> list[Path]:
            if not observed.may_have_files:
                raise ClusterError(f"run {self.name!r} has not begun: {observed.status.message}")
            with observed.execute("results") as execution:
                stream = io.BufferedReader(execution)
                try:
                    with transfer("downloading", int(stream.readline())) as bar:
                        written = results.unpack(stream, Path(folder).expanduser(), bar.update)
                except tarfile.ReadError as error:
                    raise ConnectionError(error) from None
                stream.read()  # Only the end says whether the pod sent it all.
                return written

        return self._with_files("download from", fetch)

    def cancel(self) -> None:
        """Stops the script, and keeps its log and files. A run that has ended stays as it is."""
        with self._api("cancel") as api:
            if not self._observe(api).status.has_ended:
                api.call(
                    "patch", CLUSTERS, name=self.name, body=manifests.hold(manifests.CANCELLED)
                )
                for _ in until(_STOP_SECONDS):
                    if not (pod := self._observe(api).pod) or pod["status"]["phase"] != "Running":
                        return

    def delete(self) -> None:
        """Stops the script, and removes the run with its log and its results."""
        with self._api("delete") as api:
            self._observe(api)
            api.call("delete", CLUSTERS, name=self.name, body={"preconditions": {"uid": self._uid}})

    def __repr__(self) -> str:
        return f"<tensor_operator.Run {self.name}>"

    def _api(self, action: str) -> AbstractContextManager[Api]:
        return opened(f"{action} run {self.name!r}", self.namespace, self._context)

    def _observe(self, api: Api) -> ObservedRun:
        return ObservedRun.read(api, self.name, self._uid)

    def _with_files(self, action: str, use: Callable[[ObservedRun], T]) -> T:
        """Calls `use` on the run, and again if the pod that has the volume goes meanwhile."""
        with self._api(action) as api:
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    return use(self._observe(api))
                except ConnectionError as error:
                    failure = error
                time.sleep(_RETRY_SECONDS * attempt)
        raise ClusterError(f"cannot {action} run {self.name!r}: {failure}") from failure

    def _lines(self, offset: int) -> list[str]:
        def read(observed: ObservedRun) -> list[str]:
            events = observed.events(offset) if observed.may_have_files else ()
            return [line for it in events for line in it.get("lines", ())]

        return self._with_files("read the log of", read)

    def _watch(self, display: Display, offset: int | None, timeout: float) -> Status:
        deadline, status = time.monotonic() + timeout, Status("Pending")
        for update in self._follow(offset, wants_progress=display.is_shown):
            if isinstance(update, str):
                display.print(update)
            else:
                display.show(status := update)
                if time.monotonic() > deadline:
                    break
        return status

    def _follow(
        self, offset: int | None, *, wants_progress: bool = False
    ) -> Iterator[str | Status]:
        """Yields the lines from `offset` on, and every few seconds the status, until it ends."""
        has_all = offset is None
        for observed in self._observations():
            if observed is None:
                yield Status("Unknown", "the API server does not answer")
                continue
            status = observed.status
            if status.has_ended:
                yield from () if has_all or offset is None else self._lines(offset)
                yield with_progress(status, observed.final_progress())
                return
            if observed.is_running and (wants_progress or not has_all):
                with suppress(ConnectionError):  # The next look shows what became of the pod.
                    for event in observed.events(offset, follows=True):
                        offset = event.get("offset", offset)
                        has_all |= event.get("ended", False)
                        yield from event.get("lines", ())
                        if "progress" in event:
                            yield with_progress(status, event["progress"])
            yield status

    def _observations(self) -> Iterator[ObservedRun | None]:
        """Polls the run's objects without end. It yields None while the API server is away."""
        has_warned = False
        for _ in until(math.inf):
            try:
                with self._api("follow") as api:
                    for _ in until(_LOGIN_SECONDS):
                        yield self._observe(api)
                        has_warned = False
            except ClusterError as error:
                if not is_transient(error):
                    raise
                if not has_warned:
                    log.warning("%s; trying again, while the run goes on", error)
                has_warned = True
                yield None
