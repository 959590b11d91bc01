"""What the tests of elastic clients do to a cluster, and to their client programs."""

import http.client
import json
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

ROOT = Path(__file__).parents[2]


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.1)
    return value


class Demo:
    """The TensorCluster `demo`, with one ps and a pool of workers that the test sizes."""

    def __init__(self, namespace, workers, **spec):
        self.namespace = namespace
        spec = {"jobs": [{"name": "ps"}, {"name": "worker"}], **spec}
        tensor_operator.create("demo", spec, namespace=namespace)
        self.scale(workers)
        self.settle()

    def kubectl(self, *args):
        command = ["kubectl", "--namespace", self.namespace, *args]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def connect(self):
        return tensor_operator.connect("demo", namespace=self.namespace)

    def scale(self, workers):
        tensor_operator.scale("demo", workers, namespace=self.namespace)

    def settle(self):
        tensor_operator.wait("demo", namespace=self.namespace, timeout=120)

    def workers(self):
        pods = self.kubectl("get", "pods", "-l", "tensor-operator.dev/job=worker", "-o", "json")
        return {pod["metadata"]["uid"] for pod in json.loads(pods)["items"]}

    def roll(self):
        """Returns once every worker has been replaced."""
        old = self.workers()
        template = {"metadata": {"annotations": {"rolled": str(time.time())}}}
        patch = [{"op": "add", "path": "/spec/jobs/1/template", "value": template}]
        self.kubectl("patch", "tc/demo", "--type", "json", "--patch", json.dumps(patch))
        self.settle()
        assert not old & self.workers()

    def delete_pod(self, task):
        self.kubectl("delete", "pod", f"demo-{task}", "--force", "--wait=false")

    def kill_process(self, task):
        os.kill(process_of(f"{task}.demo.{self.namespace}.svc"), signal.SIGKILL)

    @contextmanager
    def port_forward(self):
        command = ["kubectl", "-n", self.namespace, "port-forward", "service/demo-gateway", ":8080"]
        with Program(*command) as forward:
            yield int(forward.expect(r"Forwarding from 127.0.0.1:(\d+)")[1])


def gateway_metrics(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as gateway:
        gateway.request("GET", "/metrics")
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
    """Kills the kubectl that a client's link process runs."""

    def child(parent, pattern):
        return int(subprocess.check_output(["pgrep", "-P", str(parent), "-f", pattern]))

    os.kill(child(child(client_pid, "tensor_operator._link"), "port-forward"), signal.SIGKILL)


class Program:
    """A child process whose lines of output can be awaited."""

    def __init__(self, *command, **options):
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
                print(line, end="")
                self.lines.append(line)
                self._unread.put(line)
        self._unread.put(None)
