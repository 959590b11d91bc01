"""The controllers under measurement, and pods that no kubelet runs."""

import contextlib
import ipaddress
import itertools
import json
import os
import queue
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from support import ROOT, Kube, eventually, run
from support.kube import LOCAL_CLUSTER, call, connect

Json = dict[str, Any]
UNSCHEDULED = {"schedulerName": "nobody"}
serial = itertools.count()


class Program:
    """A process, and what it has cost."""

    def __init__(self, pid: int) -> None:
        self.pid, self.folder = pid, Path(f"/proc/{pid}")

    def cpu_seconds(self) -> float:
        # This is the id that Linux gives a process's CPU clock, which is finer than /proc's ticks.
        return time.clock_gettime(~self.pid << 3 | 2)

    def status(self, field: str) -> int:
        return int((self.folder / "status").read_text().split(f"\n{field}:")[1].split()[0])

    def peak_mib(self) -> float:
        return self.status("VmHWM") / 1024


@contextlib.contextmanager
def running(command: list[str], ready: str) -> Iterator[Program]:
    """Yields once the program has logged `ready`."""
    log = ROOT / "build/logs/bench-controller.log"
    log.parent.mkdir(exist_ok=True)
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            eventually(lambda: ready in log.read_text(), f"start of {command[0]}")
            yield Program(process.pid)
        finally:
            process.kill()


def operator(*flags: str, source: Path = ROOT) -> contextlib.AbstractContextManager[Program]:
    program = str(source / "build/bin/tensor-operator")
    return running([program, "--leader-elect=false", *flags], "the controllers run")


def stateful_set_controller(throttled: bool) -> contextlib.AbstractContextManager[Program]:
    """kube-controller-manager with that controller alone: as shipped, or with no rate limit."""
    flags = ["--controllers=statefulset-controller", "--leader-elect=false", "--secure-port=0"]
    flags += [] if throttled else ["--kube-api-qps=10000", "--kube-api-burst=10000"]
    command = ["kube-controller-manager", "--kubeconfig", os.environ["KUBECONFIG"], *flags]
    return running(command, "Caches are synced")


@contextlib.contextmanager
def built_in_controllers_stopped() -> Iterator[None]:
    run(LOCAL_CLUSTER, "stop", "kube-controller-manager")
    try:
        yield
    finally:
        run(LOCAL_CLUSTER, "start", "kube-controller-manager")


@contextlib.contextmanager
def namespace() -> Iterator[Any]:
    """Emptied straight in etcd afterwards, since deleting takes far longer than any measure.

    The built-in controllers are restarted then, or their backlog would burden the next sample.
    """
    name = f"bench-{os.getpid()}-{next(serial)}"
    call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    kube = Kube(name)
    eventually(lambda: kube.get("serviceaccount", "default"))
    wait_for_quiet()
    try:
        yield kube
    finally:
        with built_in_controllers_stopped():
            etcdctl = [LOCAL_CLUSTER, "client", shutil.which("etcdctl")]
            keys = run(*etcdctl, "get", "/registry/", "--prefix", "--keys-only").stdout.split()
            folders = {key.rpartition("/")[0] + "/" for key in keys if f"/{name}/" in key}
            script = "\n" + "".join(f"del {folder} --prefix\n" for folder in folders) + "\n\n"
            run(*etcdctl, "txn", input=script)
            # Controllers first list from the API server's cache, which lags by seconds. The garbage
            # collector would spend many minutes on the pods that it found there.
            cached = kube.path("pod") + "?resourceVersion=0"
            eventually(lambda: not call("GET", cached)[1]["items"], "empty cache of pods")


def wait_for_quiet() -> None:
    """Until the other controllers have digested what happened, which can take minutes."""

    def idle_seconds() -> float:
        return int(Path("/proc/stat").read_text().split()[4]) / os.sysconf("SC_CLK_TCK")

    for _ in range(1200):
        before = idle_seconds()
        time.sleep(0.5)
        if idle_seconds() - before > 0.5 * 0.7 * (os.cpu_count() or 1):
            return
    raise TimeoutError("the machine has been busy for ten minutes; the benchmark needs it idle")


class Writers:
    """Threads that each keep a connection to the API server."""

    def __init__(self, threads: int) -> None:
        self.requests: queue.Queue[tuple[str, str, Json] | None] = queue.Queue()
        self.refusals: list[bytes] = []
        self.threads = [threading.Thread(target=self.work, daemon=True) for _ in range(threads)]
        for thread in self.threads:
            thread.start()

    def work(self) -> None:
        with contextlib.closing(connect()) as connection:
            while request := self.requests.get():
                method, path, body = request
                kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
                connection.request(method, path, json.dumps(body), {"Content-Type": kind})
                reply = connection.getresponse()
                text = reply.read()
                if reply.status >= 400 and reply.status != 404:
                    self.refusals.append(text)

    def finish(self) -> None:
        for _ in self.threads:
            self.requests.put(None)
        for thread in self.threads:
            thread.join()
        if self.refusals:
            raise RuntimeError(self.refusals[0])


def post_all(objects: list[tuple[str, Json]], threads: int = 8) -> None:
    writers = Writers(threads)
    for path, body in objects:
        writers.requests.put(("POST", path, body))
    writers.finish()


@contextlib.contextmanager
def watching(path: str, on_event: Callable[[Json], None], whole: bool = False) -> Iterator[None]:
    """Of metadata alone unless `whole`, to leave the CPU to what is measured."""
    version = call("GET", path + "?limit=1")[1]["metadata"]["resourceVersion"]
    partial = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
    connection, ended = connect(), threading.Event()
    headers = {} if whole else {"Accept": partial}

    def open_watch() -> Any:
        connection.request("GET", f"{path}?watch=true&resourceVersion={version}", headers=headers)
        return connection.getresponse()

    def follow(reply: Any) -> None:
        nonlocal version
        with contextlib.suppress(Exception):
            while True:
                for line in reply:
                    event = json.loads(line)
                    version = event["object"]["metadata"]["resourceVersion"]
                    on_event(event)
                if ended.is_set():
                    return
                reply = open_watch()  # The server ends a watch that has fallen behind.

    thread = threading.Thread(target=follow, args=[open_watch()], daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        connection.sock.shutdown(2)
        thread.join()
        connection.close()


@contextlib.contextmanager
def new_pods(
    kube: Any, mark_ready: bool = False, on_loopback: bool = False
) -> Iterator["queue.Queue[float]"]:
    """Yields the time at which each pod appears. It can also stand in for the kubelet.

    Pods that the operator will read must be `on_loopback`. Others get addresses that
    EndpointSlices accept, from the range set aside for benchmarks.
    """
    times: queue.Queue[float] = queue.Queue()
    writers = Writers(4 if mark_ready else 0)
    conditions = [{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]
    addresses = map(str, ipaddress.ip_network("198.18.0.0/15").hosts())

    def on_event(event: Json) -> None:
        if event["type"] == "ADDED":
            times.put(time.monotonic())
            if mark_ready:
                path = kube.path("pod", event["object"]["metadata"]["name"] + "/status")
                ip = "127.0.0.1" if on_loopback else next(addresses)
                status = {"phase": "Running", "podIP": ip, "conditions": conditions}
                writers.requests.put(("PATCH", path, {"status": status}))

    with watching(kube.path("pod"), on_event):
        yield times
    writers.finish()
