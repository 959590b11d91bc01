"""What the tests of elastic clients do to a cluster, and to their client programs."""

import http.client
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import tensor_operator

from support import ROOT, Kube, eventually
from support.kube import PROGRAMS, call
from support.manifests import version


class Demo(Kube):
    """The TensorCluster `demo`, with one ps and a pool of workers that the test sizes."""

    def __init__(self, namespace, workers, **spec):
        super().__init__(namespace)
        spec = {"jobs": [{"name": "ps"}, {"name": "worker"}], **spec}
        tensor_operator.create("demo", spec, namespace=namespace)
        self.resize(workers)

    def connect(self):
        return tensor_operator.connect("demo", namespace=self.namespace)

    def resize(self, workers):
        tensor_operator.scale("demo", workers, namespace=self.namespace)
        tensor_operator.wait("demo", namespace=self.namespace, timeout=120)
        assert len(self.pods()) == workers

    def roll(self, timeout=120):
        """Returns once every worker has been replaced."""
        old = {uid for uid, _ in self.identities().values()}
        patch = [{"op": "add", "path": "/spec/jobs/1/template", "value": version(time.time())}]
        self.patch("tc", "demo", patch)
        eventually(
            lambda: not old & {uid for uid, _ in self.identities().values()}, "new pods", timeout
        )
        self.settle(len(old))

    def delete_pod(self, task):
        status, _ = call("DELETE", self.path("pod", f"demo-{task}"), {"gracePeriodSeconds": 0})
        assert status == 200

    def kill_process(self, task):
        os.kill(process_of(f"{task}.demo.{self.namespace}.svc"), signal.SIGKILL)


@contextmanager
def port_forward(kube):
    """Yields a local port that leads to the gateway of the cluster `demo`."""
    eventually(lambda: kube.get("deployment", "demo-gateway")["status"]["readyReplicas"], "gateway")
    command = ["kubectl", "-n", kube.namespace, "port-forward", "service/demo-gateway", ":8080"]
    with Program(*command) as forward:
        yield int(forward.expect(r"Forwarding from 127.0.0.1:(\d+)")[1])


@contextmanager
def tensor_forward(kube):
    """As `port_forward`, but it adds TLS for a stock client."""
    command = [PROGRAMS / "kubectl-tensor", "-n", kube.namespace, "forward", "demo", "--port=0"]
    with Program(*command) as forward:
        yield int(forward.expect(r"grpc_proxy=\S+:(\d+)")[1])


def gateway_metrics(kube):
    return str(call("GET", kube.path("service", "demo-gateway") + ":9090/proxy/metrics")[1])


def gateway_get(port, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as gateway:
        gateway.request("GET", path)
        return gateway.getresponse().read().decode()


def process_of(address):
    """The id of the tensor-worker that serves this address."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "comm").read_text() == "tensor-worker\n" and address.encode() in (
                process / "environ"
            ).read_bytes():
                return int(process.name)
    raise AssertionError(f"no process serves {address}")


def cut_port_forward(client_pid):
    """Kills the kubectl that a client's helper process runs."""

    def child(parent, pattern):
        return int(subprocess.check_output(["pgrep", "-P", str(parent), "-f", pattern]))

    os.kill(child(child(client_pid, "tensor_operator._gateway"), "port-forward"), signal.SIGKILL)


class Program:
    """A child process whose lines of output can be awaited."""

    def __init__(self, *command, **options):
        # A shell's background job ignores SIGINT, and would hand that down.
        command = ("env", "--default-signal=INT", *command)
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        self.lines = []
        self._unread = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @staticmethod
    def python(*args, env=None, **options):
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "python"), **(env or {})}
        return Program(sys.executable, *args, env=environment, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def expect(self, pattern, seconds=90):
        deadline = time.monotonic() + seconds
        while (line := self._unread.get(timeout=max(0, deadline - time.monotonic()))) is not None:
            if match := re.search(pattern, line):
                return match
        raise AssertionError(f"ended with status {self.process.wait()} before {pattern!r}")

    def expect_next(self, pattern):
        """Like `expect`, for a line that has not been printed yet."""
        while not self._unread.empty():
            assert self._unread.get() is not None, f"ended with status {self.process.wait()}"
        return self.expect(pattern)

    def finish(self):
        assert self.process.wait(120) == 0
        self._reader.join()
        return "".join(self.lines)

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                if not line.startswith("Handling connection"):
                    print(line, end="")
                self.lines.append(line)
                self._unread.put(line)
        self._unread.put(None)
