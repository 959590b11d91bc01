"""How soon the autoscaler answers a step in load, and what a large pool costs it."""

import asyncio
import contextlib
import itertools
import queue
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from control_plane import brought_up, sets_path, stateful_set
from results import Row, alternate
from rig import (
    UNSCHEDULED,
    Json,
    namespace,
    new_pods,
    operator,
    post_all,
    running,
    stateful_set_controller,
    wait_for_quiet,
    watching,
)
from support import ROOT, busybox, cluster, eventually, releases, run, scaler
from support.kube import LOCAL_CLUSTER, call
from support.manifests import pods_metric

HPA_PERIOD = 15


class Gauge:
    """One value, served as every task's own metrics and kept in a file for the metrics API."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.reads = 0
        self.set(10)
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self.answer, "127.0.0.1", 0))
        self.port = server.sockets[0].getsockname()[1]
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def set(self, value: int) -> None:
        self.text = f"queue {value}\n"
        self.file.with_suffix(".new").write_text(self.text)
        self.file.with_suffix(".new").replace(self.file)

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            await reader.readuntil(b"\r\n\r\n")
            self.reads += 1
            head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(self.text)}\r\n\r\n"
            writer.write((head + self.text).encode())

    def job(self, least: int, most: int) -> Json:
        job: Json = busybox(ports=[{"name": "metrics", "containerPort": self.port}])
        job["template"]["spec"] |= UNSCHEDULED
        return job | {"autoscaling": scaler(pods_metric("queue", 10), least, most)}


@contextlib.contextmanager
def metrics_api(gauge: Gauge) -> Iterator[None]:
    pem = gauge.file.with_suffix(".pem")
    run("openssl", "req", "-x509", "-nodes", "-subj", "/CN=bench", "-keyout", pem, "-out", pem)
    group, port = "external.metrics.k8s.io", 8443
    services = "/apis/apiregistration.k8s.io/v1/apiservices"
    command = [LOCAL_CLUSTER, "client", sys.executable]
    command += [ROOT / "tests/bench/external_metrics.py", port, pem, gauge.file]
    with namespace() as kube, running([str(word) for word in command], "listening"):
        alias = {"type": "ExternalName", "externalName": "localhost"}
        spec = {"group": group, "version": "v1beta1", "insecureSkipTLSVerify": True}
        spec |= {"groupPriorityMinimum": 100, "versionPriority": 100}
        spec["service"] = {"namespace": kube.namespace, "name": "metrics", "port": port}
        post_all([(kube.path("service"), {"metadata": {"name": "metrics"}, "spec": alias})])
        post_all([(services, {"metadata": {"name": f"v1beta1.{group}"}, "spec": spec})])
        try:
            eventually(lambda: call("GET", f"/apis/{group}/v1beta1")[0] == 200, "metrics API")
            yield
        finally:
            call("DELETE", f"{services}/v1beta1.{group}")


def start_hpa(kube: Any, gauge: Gauge) -> str:
    metric = {"metric": {"name": "queue"}, "target": {"type": "Value", "value": 10}}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "demo"},
        "maxReplicas": 4,
        "metrics": [{"type": "External", "external": metric}],
    }
    with brought_up(kube, stateful_set(gauge.job(1, 4)["template"]["spec"], kube, "demo", 1)):
        path = f"/apis/autoscaling/v2/namespaces/{kube.namespace}/horizontalpodautoscalers"
        post_all([(path, {"metadata": {"name": "demo"}, "spec": spec})])
    eventually(lambda: call("GET", f"{path}/demo")[1]["status"]["currentMetrics"][0]["external"])
    return sets_path(kube)


def start_ours(kube: Any, gauge: Gauge) -> str:
    with new_pods(kube, mark_ready=True, on_loopback=True):
        post_all([(kube.path("tc"), cluster(gauge.job(1, 4)))])
        kube.wait("ScalingActive", of="tp/demo-worker")
    return str(kube.path("tp"))


def step_response(repeats: int) -> list[Row]:
    def measure(start: Callable[[Any, Gauge], str], period: float) -> Callable[[], float]:
        # The steps are spread evenly over each controller's period.
        phases = itertools.cycle((n + 0.5) / repeats for n in range(repeats))

        def once() -> float:
            gauge.set(10)
            raised: queue.Queue[float] = queue.Queue()

            def on_event(event: Json) -> None:
                if event["object"]["spec"]["replicas"] > 1:
                    raised.put(time.monotonic())

            with namespace() as kube, watching(start(kube, gauge), on_event, whole=True):
                time.sleep(period * next(phases))
                stepped = time.monotonic()
                gauge.set(30)
                return raised.get(timeout=60) - stepped

        return once

    with tempfile.TemporaryDirectory() as folder:
        gauge = Gauge(Path(folder) / "gauge")
        with metrics_api(gauge), stateful_set_controller(True), operator("--probe=direct"):
            runs = {"ours": measure(start_ours, 1), "hpa": measure(start_hpa, HPA_PERIOD)}
            samples = alternate(repeats, runs)
    what = "A step in a gauge, until the size is raised"
    return [Row(what, "s", samples["ours"], "the HPA, as shipped", samples["hpa"], 1 / 5)]


def large_pool(repeats: int) -> list[Row]:
    """The first release makes the pool and goes first, as a downgrade is not promised."""
    first = min(releases.RELEASES)
    cores: dict[str, list[float]] = {first: [], "ours": []}
    rates: dict[str, list[float]] = {first: [], "ours": []}
    with tempfile.TemporaryDirectory() as folder, namespace() as kube:
        gauge = Gauge(Path(folder) / "gauge")
        objects = [(kube.path("tc"), cluster(gauge.job(1000, 2000)))]
        for side, source in [(first, releases.build(first)), ("ours", ROOT)]:
            with operator("--probe=direct", source=source) as program:
                if side == first:
                    with brought_up(kube, objects, on_loopback=True):
                        pass
                warm = gauge.reads + 4500
                eventually(lambda warm=warm: gauge.reads > warm, "reads")
                wait_for_quiet()
                for _ in range(repeats):
                    cpu, reads, start = program.cpu_seconds(), gauge.reads, time.monotonic()
                    time.sleep(15)  # This is how long it takes to read each task of a steady pool.
                    cores[side].append((program.cpu_seconds() - cpu) / (time.monotonic() - start))
                    rates[side].append((gauge.reads - reads) / (time.monotonic() - start))
                if side != first:
                    peak, delays = program.peak_mib(), [large_step(kube, gauge)]
    what, baseline = "Autoscaling 1,000 tasks", f"release {first}"
    return [
        Row(f"{what}: CPU", "cores", cores["ours"], baseline, cores[first], 1 / 5),
        Row(f"{what}: reads", "a second", rates["ours"], baseline, rates[first]),
        Row(f"{what}: peak memory", "MiB", [peak]),
        Row(f"{what}: a step, until the size is raised", "s", delays),
    ]


def large_step(kube: Any, gauge: Gauge) -> float:
    start = time.monotonic()
    gauge.set(12)
    eventually(lambda: kube.get("tp", "demo-worker")["spec"]["replicas"] == 1200, "new size")
    return time.monotonic() - start


MEASURES: dict[str, Callable[[int], list[Row]]] = {
    "step": step_response,
    "large-pool": large_pool,
}
