"""The worker, the gateway and the Python package, each beside what it stands in for.

Clients run in the pods' network, and are warmed up by one measurement that is not counted.
"""

import contextlib
import itertools
import json
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from results import Row, alternate
from rig import Program, post_all, wait_for_quiet, watching
from support import PLAIN, ROOT, eventually, run, scaler
from support.kube import LOCAL_CLUSTER, call, is_ready
from support.loopback import IMAGE_VARIABLES
from support.steering import Demo, process_of
from support.steering import Program as Output

IN_PODS_NETWORK = [str(LOCAL_CLUSTER), "client"]
# Where two sides differ by less than samples do, each gets this many times the repeats.
CLOSE_RACE = 3
SOCAT_PORT = 23457
PYTHON_SERVER = """
import sys, tensorflow as tf
server = tf.distribute.Server({"worker": ["localhost:23456"]}, job_name="worker", task_index=0)
print("serving", file=sys.stderr, flush=True)
server.join()
"""
Client = Callable[[str], float]
# By namespace, this is where a client in the pods' network finds its certificate, as a pod would.
certificates: dict[str, str] = {}


@contextlib.contextmanager
def started(command: list[str], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def program(
    name: str, kind: str, argument: str, **others: str
) -> contextlib.AbstractContextManager["subprocess.Popen[str]"]:
    """It runs as on a laptop if it is given a KUBECONFIG, and otherwise in the pods' network."""
    outside = {name: os.environ[name] for name in ("HOME", "PATH")}
    variables = {
        **(outside if "KUBECONFIG" in others else {"KUBERNETES_SERVICE_HOST": "10.96.0.1"}),
        "NO_GCE_CHECK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "PYTHONPATH": str(ROOT / "python"),
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE": "false",
        **others,
    }
    if argument in certificates and "KUBECONFIG" not in others:
        variables["TENSOR_TLS_DIR"] = certificates[argument]
    environment = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
    command = [sys.executable, str(ROOT / "tests/bench/programs" / name), kind, argument]
    network = [] if "KUBECONFIG" in others or kind == "local" else IN_PODS_NETWORK
    return started(
        [*network, *environment, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )


@contextlib.contextmanager
def client(kind: str, argument: str, proxy: str = "", **others: str) -> Iterator[Client]:
    others |= {"grpc_proxy": proxy} if proxy else {}
    others = ({"KUBECONFIG": os.environ["KUBECONFIG"]} if kind == "laptop" else {}) | others
    with program("client.py", kind, argument, **others) as process:

        def measure(what: str) -> float:
            assert process.stdout is not None
            print(what, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield measure


@contextlib.contextmanager
def demo_cluster(workers: int, **spec: Any) -> Iterator[Any]:
    name = f"bench-{time.time_ns()}"
    run("kubectl", "create", "namespace", name)
    try:
        demo = Demo(name, workers, **spec)
        eventually(lambda: demo.get("deployment", "demo-gateway")["status"]["readyReplicas"])
        with tempfile.TemporaryDirectory() as folder:
            if demo.get("secret", "demo-tls"):
                certificates[name] = str(demo.save_secret(Path(folder)))
            yield demo
    finally:
        run("kubectl", "delete", "namespace", name)


def endpoints(demo: Any, job: str) -> list[str]:
    return [f"{pod['status']['podIP']}:2222" for _, pod in sorted(demo.pods(job).items())]


def server_def(address: str) -> str:
    job = {"name": "worker", "tasks": {"0": address}}
    return json.dumps({"cluster": {"job": [job]}, "jobName": "worker"})


def make_stateful_set(demo: Any, address: str) -> None:
    """One pod of the same worker, behind a headless Service like ours."""
    labels = {"app": "plain"}
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels}
    container = {
        "name": "tensorflow",
        "image": demo.pods()[0]["spec"]["containers"][0]["image"],
        "env": [{"name": "TENSOR_SERVER_DEF", "value": server_def(address)}],
    }
    stateful_set = {
        "serviceName": "plain",
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
    }
    for version, kind, spec in [
        ("v1", "Service", service),
        ("apps/v1", "StatefulSet", stateful_set),
    ]:
        demo.apply(
            {"apiVersion": version, "kind": kind, "metadata": {"name": "plain"}, "spec": spec}
        )
    eventually(lambda: is_ready(demo.get("pod", "plain-0")))


def replacement(repeats: int) -> list[Row]:
    with demo_cluster(workers=1) as demo:
        address = f"plain-0.plain.{demo.namespace}.svc:2222"
        make_stateful_set(demo, address)

        def replace(user: Client, pod: str, served: str) -> float:
            user("work")
            process = process_of(served)
            start = time.monotonic()
            os.kill(process, signal.SIGKILL)
            call("DELETE", demo.path("pod", pod), {"gracePeriodSeconds": 0})
            user("work")
            return time.monotonic() - start

        with (
            client("package", demo.namespace) as ours,
            client("stock", json.dumps({"worker": [address]})) as stock,
        ):
            runs = {
                "ours": partial(replace, ours, "demo-worker-0", f"worker-0.demo.{demo.namespace}."),
                "stock": partial(replace, stock, "plain-0", address),
            }
            seconds = alternate(repeats, runs)
    measure = "A killed worker, until its replacement does work"
    baseline = "a StatefulSet by DNS name"
    return [Row(measure, "s", seconds["ours"], baseline, seconds["stock"], at_most=0.1)]


def bare_pod_seconds(demo: Any, spec: Any) -> float:
    """From a pod's POST until it is Ready."""
    ready: queue.Queue[float] = queue.Queue()

    def on_event(event: Any) -> None:
        if event["object"]["metadata"]["name"] == "bare" and is_ready(event["object"]):
            ready.put(time.monotonic())

    with watching(demo.path("pod"), on_event, whole=True):
        start = time.monotonic()
        post_all([(demo.path("pod"), {"metadata": {"name": "bare"}, "spec": spec})], 1)
        seconds = ready.get(timeout=60) - start
    call("DELETE", demo.path("pod", "bare"))
    return seconds


def wake(repeats: int) -> list[Row]:
    target = {"type": "AverageValue", "averageValue": 1}
    pending = {
        "type": "External",
        "external": {"metric": {"name": "pending_tasks"}, "target": target},
    }
    with demo_cluster(workers=1) as demo, client("package", demo.namespace) as user:
        user("first")
        spec = demo.pods()[0]["spec"]
        del spec["nodeName"]
        autoscaling = {"op": "add", "path": "/spec/jobs/1/autoscaling", "value": scaler(pending, 0)}
        demo.patch("tc", "demo", [autoscaling])
        # The calls are spread evenly over the second between two reads of the gateway.
        phases = itertools.cycle(n / 10 for n in (0, 5, 2, 7, 4, 9, 1, 6, 3, 8))

        def settle() -> None:
            eventually(lambda: not demo.pods() and not demo.get("pod", "bare"), "end of the pods")
            wait_for_quiet()
            time.sleep(next(phases))

        def ours() -> float:
            settle()
            return user("first")

        def bare() -> float:
            settle()
            return bare_pod_seconds(demo, spec)

        seconds = alternate(CLOSE_RACE * repeats, {"ours": ours, "bare": bare})
    measure = "A pool at zero, until `map`'s first result"
    return [Row(measure, "s", seconds["ours"], "a bare pod, until Ready", seconds["bare"], 1.3)]


def worker_start(repeats: int) -> list[Row]:
    variables = {
        "NO_GCE_CHECK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "TENSOR_SERVER_DEF": server_def("worker-0.demo.ml.svc:23456"),
        "TENSOR_JOBS": "ps,worker",
        **IMAGE_VARIABLES,
    }

    def start(command: list[str]) -> tuple[float, float]:
        began = time.monotonic()
        with started(command, env=variables, stderr=subprocess.PIPE) as process:
            if not any("serving" in line for line in process.stderr or ()):
                raise RuntimeError(f"{command[0]} did not start")
            seconds = time.monotonic() - began
            status = Path(f"/proc/{process.pid}/status").read_text()
            return seconds, int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024

    runs = {
        "ours": partial(start, [str(ROOT / "build/bin/tensor-worker"), "--metrics-port=0"]),
        "python": partial(start, [sys.executable, "-c", PYTHON_SERVER]),
    }
    alternate(1, runs)
    samples = alternate(repeats, runs)
    return [
        Row(
            measure,
            unit,
            [sample[at] for sample in samples["ours"]],
            "tf.distribute.Server",
            [sample[at] for sample in samples["python"]],
            at_most=bound,
        )
        for at, (measure, unit, bound) in enumerate(
            [("Worker start until it serves", "s", 0.1), ("Its memory then", "MiB", 0.4)]
        )
    ]


def socat_beside(demo: Any, gateway: int, target: str) -> contextlib.AbstractContextManager[Any]:
    """In the gateway's pod and behind a Service, so that its packets take the same path."""
    selector = demo.get("service", "demo-gateway")["spec"]["selector"]
    spec = {"selector": selector, "ports": [{"port": SOCAT_PORT}]}
    demo.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "socat"}, "spec": spec})
    listen = f"TCP-LISTEN:{SOCAT_PORT},fork,reuseaddr,nodelay"
    socat = ["socat", "-b262144", listen, f"TCP:{target},nodelay"]  # The gateway's buffer size.
    return started(["nsenter", "--net", f"--target={gateway}", *socat])


def gateway_process(demo: Any) -> int:
    return int(run("pgrep", "-f", f"^/usr/local/bin/tensor-gateway .*={demo.namespace} ").stdout)


@contextlib.contextmanager
def wrapped_in_socat(demo: Any, secured: str) -> Iterator[str]:
    """Yields a local address whose way to a plain gateway is in mutual TLS, as far as its pod."""
    with contextlib.ExitStack() as stack:
        folder = certificates[secured]
        tls = (
            f"cert=tls.crt,key=tls.key,cafile=ca.crt,commonname=demo-gateway.{secured}.svc,nodelay"
        )
        pod = ["nsenter", "--net", f"--target={gateway_process(demo)}"]
        far = [f"OPENSSL-LISTEN:{SOCAT_PORT},fork,reuseaddr,{tls}", "TCP:127.0.0.1:8080,nodelay"]
        stack.enter_context(started([*pod, "socat", "-b262144", *far], cwd=folder))
        target = ["deploy/demo-gateway", f":{SOCAT_PORT}"]
        forward = stack.enter_context(
            Output("kubectl", "-n", demo.namespace, "port-forward", *target)
        )
        port = forward.expect(r"127.0.0.1:(\d+)")[1]
        near = f"TCP-LISTEN:{SOCAT_PORT},bind=127.0.0.1,fork,reuseaddr,nodelay"
        socat = ["socat", "-b262144", near, f"OPENSSL:127.0.0.1:{port},{tls}"]
        stack.enter_context(started(socat, cwd=folder))
        yield f"127.0.0.1:{SOCAT_PORT}"


def encryption(repeats: int) -> list[Row]:
    with contextlib.ExitStack() as stack:
        plain = stack.enter_context(demo_cluster(workers=1, tls=PLAIN))
        secured = stack.enter_context(demo_cluster(workers=1))
        socat = stack.enter_context(wrapped_in_socat(plain, secured.namespace))
        ways = {
            "tls": {"namespace": secured.namespace},
            "the plain path in socat's TLS": {"gateway": socat},
            "plain": {"namespace": plain.namespace},
        }
        runs = {
            way: partial(stack.enter_context(client("laptop", json.dumps(options))), "large")
            for way, options in ways.items()
        }
        alternate(1, runs)
        rates = alternate(CLOSE_RACE * repeats, runs)
    measure = "A 64 MB tensor there and back, from a laptop with TLS"
    return [
        Row(measure, "MB/s", rates["tls"], way, rates[way], at_least=bound)
        for way, bound in zip(list(ways)[1:], [1.0, 0.7], strict=True)
    ]


def relay(repeats: int) -> list[Row]:
    """This is stock TensorFlow's way, which needs a plain cluster."""
    with demo_cluster(workers=1, tls=PLAIN) as demo, contextlib.ExitStack() as stack:
        (worker,) = endpoints(demo, "worker")
        gateway = gateway_process(demo)
        stack.enter_context(socat_beside(demo, gateway, worker))
        ways = {
            "gateway": (worker, f"http://demo-gateway.{demo.namespace}.svc:8080"),
            "direct": (worker, ""),
            "socat": (f"socat.{demo.namespace}.svc:{SOCAT_PORT}", ""),
        }
        users = {
            way: stack.enter_context(client("stock", json.dumps({"worker": [address]}), proxy))
            for way, (address, proxy) in ways.items()
        }
        rows = []
        for what, measure, unit in [
            ("large", "A 64 MB tensor there and back, through the gateway", "MB/s"),
            ("small", "Small ops through the gateway", "ops/s"),
        ]:
            runs = {way: partial(user, what) for way, user in users.items()}
            alternate(1, runs)
            rates = alternate(CLOSE_RACE * repeats, runs)
            rows += [
                Row(measure, unit, rates["gateway"], way, rates[way], at_least=bound)
                for way, bound in [("direct", 0.8), ("socat", 1.0)]
            ]
        return [
            *rows,
            Row("The gateway's peak memory in that", "MiB", [Program(gateway).peak_mib()]),
        ]


def small_tasks(repeats: int) -> list[Row]:
    kinds = {
        "tasks": "that add to a variable",
        "busier": "that first sum 10,000 numbers",
        "pure": "without state",
    }
    with demo_cluster(workers=2) as demo, demo_cluster(workers=2, tls=PLAIN) as plain:
        spec = json.dumps({job: endpoints(plain, job) for job in ("ps", "worker")})
        with client("package", demo.namespace) as ours, client("coordinator", spec) as stock:
            runs = {what: partial(ours, what) for what in (*kinds, "one", "twenty")}
            runs |= {f"stock {what}": partial(stock, what) for what in kinds}
            alternate(1, runs)
            rates = alternate(CLOSE_RACE * repeats, runs)
    return [
        *(
            Row(
                f"`cluster.map` on small tasks {kind}",
                "tasks/s",
                rates[what],
                "ClusterCoordinator",
                rates[f"stock {what}"],
                at_least=None if what == "busier" else 3,
            )
            for what, kind in kinds.items()
        ),
        Row(
            "Items of twenty scalars, one by one",
            "items/s",
            rates["twenty"],
            "of one scalar",
            rates["one"],
            at_least=0.5,
        ),
    ]


MEASURES: dict[str, Callable[[int], list[Row]]] = {
    "replacement": replacement,
    "wake": wake,
    "worker-start": worker_start,
    "relay": relay,
    "tls": encryption,
    "map": small_tasks,
}
