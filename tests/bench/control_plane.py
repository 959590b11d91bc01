"""The operator against plain requests and the StatefulSet controller, on the real API server."""

import contextlib
import json
import statistics
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from results import Row, alternate
from rig import (
    UNSCHEDULED,
    Json,
    namespace,
    new_pods,
    operator,
    post_all,
    stateful_set_controller,
    wait_for_quiet,
    watching,
)
from support import PLAIN, ROOT, cluster, run
from support.kube import call

METRICS_PORT = 16449
POSTS = "8 threads of POSTs, under a Service"
LIFTED = "StatefulSets, rate limit lifted"
Objects = list[tuple[str, Json]]


def ours(kube: Any, name: str, size: int, tls: Json | None = None) -> Objects:
    job = {"replicas": size, "template": {"spec": UNSCHEDULED}}
    return [(kube.path("tc"), cluster(job, name=name, tls=tls or {}))]


def our_pod() -> Json:
    """The spec that the operator gives a task, so that baselines make the same pods."""
    manifest = json.dumps(cluster({"template": {"spec": UNSCHEDULED}}))
    command = [ROOT / "build/bin/kubectl-tensor", "render", "-f", "-", "-o", "json"]
    rendered = json.loads(run(*command, input=manifest).stdout)["items"]
    spec: Json = next(each for each in rendered if each["kind"] == "Pod")["spec"]
    return spec


def headless_service(kube: Any, name: str) -> tuple[str, Json]:
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "ports": [{"port": 2222}]}
    service = {"metadata": {"name": name}, "spec": spec | {"selector": {"app": name}}}
    return kube.path("service"), service


def stateful_set(pod: Json, kube: Any, name: str, size: int) -> Objects:
    labels = {"app": name}
    spec = {
        "replicas": size,
        "serviceName": name,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return [
        headless_service(kube, name),
        (sets_path(kube), {"metadata": {"name": name}, "spec": spec}),
    ]


def sets_path(kube: Any) -> str:
    return f"/apis/apps/v1/namespaces/{kube.namespace}/statefulsets"


def plain_pods(pod: Json, kube: Any, name: str, size: int) -> Objects:
    return [
        (kube.path("pod"), {"metadata": {"name": f"{name}-{index}"}, "spec": pod})
        for index in range(size)
    ]


def pods_with_service(pod: Json, kube: Any, name: str, size: int) -> Objects:
    """Tasks need DNS names, so a fair floor includes the work of the endpoint controllers."""
    pods = plain_pods(pod, kube, name, size)
    for _, each in pods:
        each["metadata"]["labels"] = {"app": name}
    return [headless_service(kube, name), *pods]


def time_to_exist(
    controller: Callable[[], contextlib.AbstractContextManager[Any]],
    make: Callable[[Any, str, int], Objects],
    size: int,
) -> float:
    with namespace() as kube, controller(), new_pods(kube) as appeared:
        objects = make(kube, "demo", size)
        start = time.monotonic()
        post_all(objects)
        return [appeared.get(timeout=120) for _ in range(size)][-1] - start


def creation(repeats: int) -> list[Row]:
    pod = our_pod()
    alone, lifted = contextlib.nullcontext, partial(stateful_set_controller, False)
    rows = []
    for size in (300, 3000):
        runs = {
            "ours": partial(time_to_exist, operator, ours, size),
            POSTS: partial(time_to_exist, alone, partial(pods_with_service, pod), size),
            LIFTED: partial(time_to_exist, lifted, partial(stateful_set, pod), size),
        }
        if size == 300:  # At its 20 requests a second, 3,000 would take minutes each time.
            shipped = partial(stateful_set_controller, True)
            runs["StatefulSets, as shipped"] = partial(
                time_to_exist, shipped, partial(stateful_set, pod), size
            )
        samples = alternate(repeats, runs)
        measure, mine = f"Apply until {size:,} pods exist", samples.pop("ours")
        rows += [
            Row(measure, "s", mine, name, theirs, 1.1 if name == POSTS else None)
            for name, theirs in samples.items()
        ]
    return rows


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float
    kib_written: float


def is_ready(resource: Json) -> bool:
    status = resource.get("status", {})
    if resource["kind"] == "StatefulSet":
        return bool(status.get("readyReplicas") == resource["spec"]["replicas"])
    return bool(status.get("summary") == "Ready")


@contextlib.contextmanager
def brought_up(kube: Any, objects: Objects, on_loopback: bool = False) -> Iterator[float]:
    """Yields how long it took until each cluster or StatefulSet among these was ready."""
    path = objects[-1][0]
    waiting = {body["metadata"]["name"] for _, body in objects}
    done = threading.Event()

    def on_event(event: Json) -> None:
        if is_ready(event["object"]):
            waiting.discard(event["object"]["metadata"]["name"])
        if not waiting:
            done.set()

    with new_pods(kube, True, on_loopback), watching(path, on_event, whole=True):
        start = time.monotonic()
        post_all(objects)
        if not done.wait(600):
            raise TimeoutError(f"{len(waiting)} never became ready")
        yield time.monotonic() - start


def kib_written() -> float:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{METRICS_PORT}/metrics") as reply:
        text = reply.read().decode()
    return float(text.split("\ntensor_operator_api_sent_bytes_total ")[1].split()[0]) / 1024


def cost(clusters: int, size: int, pod: Json | None = None, tls: Json | None = None) -> Cost:
    """Ours, or with `pod`, that of StatefulSets. Starting the controller is not counted."""
    make = partial(stateful_set, pod) if pod else partial(ours, tls=tls)
    controller = (
        stateful_set_controller(False) if pod else operator(f"--metrics-port={METRICS_PORT}")
    )
    with namespace() as kube, controller as program:
        before = program.cpu_seconds()
        objects = [each for n in range(clusters) for each in make(kube, f"c{n}", size)]
        with brought_up(kube, objects) as seconds:
            cpu = program.cpu_seconds() - before
            return Cost(seconds, cpu, program.peak_mib(), 0 if pod else kib_written())


def column(costs: list[Cost], name: str) -> list[float]:
    return [getattr(each, name) for each in costs]


def compare_costs(repeats: int, clusters: int, size: int, tenth: tuple[int, int]) -> list[Row]:
    pod = our_pod()
    runs = {
        "ours": lambda: cost(clusters, size),
        "theirs": lambda: cost(clusters, size, pod),
        "tenth": lambda: cost(*tenth),
    }
    samples = alternate(repeats, runs)
    what = f"{clusters} clusters of {size}" if clusters > 1 else f"{size:,} pods"

    def row(measure: str, unit: str, field: str, against: str, bound: float | None) -> Row:
        name = LIFTED if against == "theirs" else "ourselves at a tenth"
        mine, theirs = (column(samples[side], field) for side in ("ours", against))
        return Row(f"{what}: {measure}", unit, mine, name, theirs, bound)

    return [
        row("until Ready", "s", "seconds", "theirs", 1.2 if clusters > 1 else None),
        row("peak memory", "MiB", "peak_mib", "theirs", None if clusters > 1 else 0.25),
        row("CPU time", "s", "cpu_seconds", "theirs", 0.5),
        row("CPU time", "s", "cpu_seconds", "tenth", 11),
        row("bytes written", "KiB", "kib_written", "tenth", 11),
    ]


def many_encrypted(repeats: int) -> list[Row]:
    runs = {"ours": partial(cost, 200, 5), "plain": partial(cost, 200, 5, tls=PLAIN)}
    mine, plain = (column(it, "seconds") for it in alternate(repeats, runs).values())
    return [Row("200 clusters of 5: until Ready", "s", mine, "without TLS", plain, 1.1)]


def foreign_pods(repeats: int) -> list[Row]:
    """In two blocks rather than in turn, because making 10,000 pods takes long."""
    alone = [cost(1, 200).peak_mib for _ in range(repeats)]
    with namespace() as kube:
        pod = {"containers": [{"name": "a", "image": "a"}], **UNSCHEDULED}
        post_all(plain_pods(pod, kube, "foreign", 10_000))
        beside = [cost(1, 200).peak_mib for _ in range(repeats)]
    measure = "200 pods beside 10,000 foreign ones: peak memory"
    return [Row(measure, "MiB", beside, "without them", alone, 1.05)]


def replace(kube: Any, name: str, *, mark_ready: bool) -> float:
    """Milliseconds from deleting a pod until its successor exists, as the median of three."""
    samples = []
    with new_pods(kube, mark_ready) as appeared:
        for index in range(3):
            wait_for_quiet()
            start = time.monotonic()
            call("DELETE", kube.path("pod", f"{name}-worker-{index}"))
            samples.append(1000 * (appeared.get(timeout=60) - start))
    return statistics.median(samples)


def reaction(repeats: int) -> list[Row]:
    with namespace() as kube, operator():
        with brought_up(kube, ours(kube, "large", 3000) + ours(kube, "small", 30)):
            wait_for_quiet()

        runs = {name: partial(replace, kube, name, mark_ready=True) for name in ("large", "small")}
        samples = alternate(repeats, runs)
    measure = "One pod's deletion in 3,000, until its successor exists"
    return [Row(measure, "ms", samples["large"], "in 30", samples["small"], 3)]


MEASURES: dict[str, Callable[[int], list[Row]]] = {
    "creation": creation,
    "many-clusters": lambda repeats: compare_costs(repeats, 200, 5, tenth=(20, 5)),
    "many-encrypted": many_encrypted,
    "many-pods": lambda repeats: compare_costs(repeats, 1, 2000, tenth=(1, 200)),
    "reaction": reaction,
    "foreign-pods": foreign_pods,
}
