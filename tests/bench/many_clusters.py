"""Many small clusters: how soon their pods exist, and what waits for that meanwhile."""

import contextlib
import itertools
import json
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from control_plane import Objects, brought_up, ours
from results import Row, alternate
from rig import Json, namespace, new_pods, operator, post_all, wait_for_quiet, watching
from support import PLAIN, ROOT, Kube, eventually, run
from support.kube import KINDS, call

CLUSTERS, SIZE = 60, 5
STREAM_CLUSTERS_A_SECOND, STREAM_SECONDS = 8, 20
STATUS_BOUND_SECONDS = 10
Make = Callable[[Kube, str], Objects]


class Start(NamedTuple):
    seconds: float
    writes_each: float


def plain_cluster(kube: Kube, name: str) -> Objects:
    return ours(kube, name, SIZE, PLAIN)


def rendered() -> str:
    """One cluster and its children, in JSON, where the cluster is named `placeholder`."""
    ((_, manifest),) = plain_cluster(Kube("any"), "placeholder")
    command = [ROOT / "build/bin/kubectl-tensor", "render", "-f", "-", "-o", "json"]
    children = json.loads(run(*command, input=json.dumps(manifest)).stdout)["items"]
    for each in children:
        each["metadata"].pop("namespace", None)
    return json.dumps([manifest, *children])


def by_hand(text: str, kinds: dict[str, str], kube: Kube, name: str) -> Objects:
    """Those of a cluster's objects that are of these kinds, for plain POSTs."""
    every = json.loads(text.replace("placeholder", name))
    objects = [
        (kube.path(it), each)
        for kind, it in kinds.items()
        for each in every
        if each["kind"] == kind
    ]
    assert len(objects) == len(kinds) - 1 + SIZE
    return objects


def start(controller: Callable[[], contextlib.AbstractContextManager[object]], make: Make) -> Start:
    """Every stored write, of whatever kind and by whomever, takes the next resourceVersion."""
    with namespace() as kube, controller(), new_pods(kube) as appeared:
        objects = [each for at in range(CLUSTERS) for each in make(kube, f"c{at}")]
        before = int(call("GET", KINDS["lease"])[1]["metadata"]["resourceVersion"])
        began = time.monotonic()
        post_all(objects)
        ended = [appeared.get(timeout=120) for _ in range(CLUSTERS * SIZE)][-1]
        last = max(int(it["metadata"]["resourceVersion"]) for it in kube.list("pod"))
        return Start(ended - began, (last - before) / CLUSTERS)


def burst(repeats: int) -> list[Row]:
    text, alone = rendered(), contextlib.nullcontext
    needed = {"Service": "service", "NetworkPolicy": "networkpolicy", "Pod": "pod"}
    stored = {"TensorCluster": "tc", "TensorPool": "tp", "ControllerRevision": "controllerrevision"}
    runs = {
        "ours": partial(start, operator, plain_cluster),
        "posts": partial(start, alone, partial(by_hand, text, needed)),
        "floor": partial(start, alone, partial(by_hand, text, stored | needed)),
    }
    samples = alternate(repeats, runs)
    mine, posts, floor = ([it.seconds for it in samples[name]] for name in runs)
    measure, writes = f"{CLUSTERS} clusters of {SIZE}", [it.writes_each for it in samples["ours"]]
    until = f"{measure}: until all pods exist"
    return [
        Row(until, "s", mine, "POSTs of the Services, NetworkPolicies and pods", posts, 1.3),
        Row(until, "s", mine, "POSTs of the clusters, pools and revisions too", floor),
        Row(f"{measure}: stored until then, for each", "writes", writes, "the target", [13], 1),
    ]


@contextlib.contextmanager
def stream(kube: Kube) -> Iterator[list[float]]:
    """Applies clusters at a steady rate. Yields how long each has had to wait for a status."""
    applied: dict[str, float] = {}
    waits: list[float] = []
    ended = threading.Event()

    def apply() -> None:
        began = time.monotonic()
        for at in itertools.count():
            if ended.wait(began + at / STREAM_CLUSTERS_A_SECOND - time.monotonic()):
                return
            applied[f"c{at}"] = time.monotonic()
            post_all(plain_cluster(kube, f"c{at}"), threads=1)

    def on_event(event: Json) -> None:
        name = event["object"]["metadata"]["name"]
        if event["object"].get("status", {}).get("conditions") and name in applied:
            waits.append(time.monotonic() - applied.pop(name))

    with watching(kube.path("tc"), on_event, whole=True):
        (thread := threading.Thread(target=apply)).start()
        try:
            yield waits
        finally:
            ended.set()
            thread.join()
        eventually(lambda: not applied, "a status for every cluster")


def replacement(kube: Kube) -> float:
    """Seconds from deleting a running cluster's pod until its successor is published as ready."""

    def task() -> list[object]:
        text = kube.get("configmap", "running-membership")["data"]["membership.json"]
        row: list[object] = json.loads(text)["jobs"]["worker"]["tasks"][0]
        return row

    old, began = task(), time.monotonic()
    kube.delete("pod", "running-worker-0")
    eventually(lambda: (it := task())[:3:2] == [0, "Ready"] and it != old, "its successor")
    return time.monotonic() - began


def under_a_stream(repeats: int) -> list[Row]:
    def replacements(seconds: float) -> list[float]:
        samples, deadline = [], time.monotonic() + seconds
        while time.monotonic() < deadline:
            samples.append(replacement(kube))
            time.sleep(1)  # This is the pace of the losses.
        return samples

    idle, busy, latest = [], [], []
    for _ in range(repeats):
        with namespace() as kube, namespace() as others, operator():
            with brought_up(kube, plain_cluster(kube, "running")):
                wait_for_quiet()
            with new_pods(kube, mark_ready=True):
                idle.append(statistics.median(replacements(3)))
                with stream(others) as waits:
                    busy.append(max(replacements(STREAM_SECONDS)))
            latest.append(max(waits))
    measure = f"Beside {STREAM_CLUSTERS_A_SECOND} new clusters a second"
    allowed = [it + 1 for it in idle]
    return [
        Row(
            f"{measure}: the slowest replacement of a worker",
            "s",
            busy,
            "idle, and a second",
            allowed,
            1,
        ),
        Row(
            f"{measure}: the latest first status",
            "s",
            latest,
            "the bound",
            [STATUS_BOUND_SECONDS],
            1,
        ),
    ]


MEASURES: dict[str, Callable[[int], list[Row]]] = {"burst": burst, "stream": under_a_stream}
