"""A cluster without Kubernetes: real workers and the real gateway, as processes on loopback."""

import itertools
import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

BIN = Path(__file__).parents[2] / "build" / "bin"
# `make test-full` points this at a sanitizer build.
GATEWAY = Path(os.environ.get("PROGRAM_DIR", BIN)) / "loopback-gateway"
NO_CLOUD = {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
# hack/test-gpu-image points this at the GPU image's worker.
WORKER = Path(os.environ.get("WORKER_PROGRAM", BIN / "tensor-worker")).absolute()
WORKERS_VERSION = re.findall(
    r"(?:libtensorflow=|TensorFlow )([\d.]+)",
    subprocess.check_output([WORKER, "--version"], env=NO_CLOUD, text=True)
    if "WORKER_PROGRAM" in os.environ
    else (BIN.parents[1] / "environment.yml").read_text(),
)[0]
IMAGE_VARIABLES = dict(
    re.findall(r"^ENV (TF_\w+)=(\S+)$", (BIN.parents[1] / "Dockerfile").read_text(), re.M)
)
DIES_WITH_US = ["setpriv", "--pdeathsig", "KILL"]
_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.02)
    return value


def get(port, path):
    with _http.open(f"http://127.0.0.1:{port}{path}", timeout=10) as answer:
        return answer.read().decode()


def metric(port, name):
    lines = get(port, "/metrics").splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(name))


def free_port(_ports=itertools.count(20000 + os.getpid() % 100 * 100)):  # noqa: B008
    """From below the range that the system hands out, so nothing takes it in the meantime."""
    for port in _ports:
        with suppress(OSError):
            socket.create_server(("", port)).close()
            return port


def run_altered_worker(folder, name, replacement, **variables):
    """Runs, until it ends, a copy of the worker in which a symbol or a text has another name."""
    original, copy = WORKER.read_bytes(), folder / "tensor-worker"
    assert name.encode() in original
    copy.write_bytes(original.replace(name.encode(), replacement.encode().ljust(len(name), b"\0")))
    copy.chmod(0o755)
    job = {"name": "a", "tasks": {"0": f"localhost:{free_port()}"}}
    variables["TENSOR_SERVER_DEF"] = json.dumps({"cluster": {"job": [job]}, "jobName": "a"})
    command = [copy, "--metrics-port=0"]
    return subprocess.run(
        command, env=NO_CLOUD | variables, capture_output=True, text=True, timeout=60
    )


def listening(host, port):
    with suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False


def start_in_place_of(old, command, **options):
    """Starts a process that first kills the `old` one, if there is one, along with its children.

    The new process does the killing, as this one might never get from a kill to a start: TensorFlow
    holds the GIL while it sends a function to the tasks, and so until the way to them is back.
    """
    if old and old.poll() is None:
        script = 'kill -s KILL -- "-$0"; pidwait -g "$0"; exec "$@"'
        command = ["sh", "-c", script, str(old.pid), *command]
    new = subprocess.Popen(command, start_new_session=True, **options)
    if old:
        old.wait()
        old.communicate()  # Closing its pipes any earlier would make the crash a clean stop.
    return new


class Forward:
    """A TCP relay whose connections all break when it is cut."""

    def __init__(self, host, port, to_port, replacing=None):
        listen = f"TCP-LISTEN:{port},bind={host},fork,reuseaddr,nodelay,backlog=64"
        command = [*DIES_WITH_US, "socat", "-b262144", listen, f"TCP:127.0.0.1:{to_port},nodelay"]
        self.process = start_in_place_of(replacing, command, stderr=subprocess.DEVNULL)
        wait_until(lambda: listening(host, port))

    def carried(self):
        """The bytes that it has relayed, both ways. A process inherits a dead child's count."""

        def written(pid):
            words = Path(f"/proc/{pid}/io").read_text().split()
            return int(words[words.index("wchar:") + 1])

        pid = self.process.pid
        while True:
            with suppress(OSError):
                ended = written(pid)
                children = subprocess.check_output(["pgrep", "-P", str(pid)], text=True).split()
                total = ended + sum(map(written, children))
                if written(pid) == ended:
                    return total

    def cut(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Worker:
    def __init__(self, job, index, address, variables):
        self.port, self.metrics_port = free_port(), free_port()
        cluster = {"job": [{"name": job, "tasks": {index: address}}]}
        server_def = json.dumps(
            {"cluster": cluster, "jobName": job, "taskIndex": index, "port": self.port}
        )
        self.process = subprocess.Popen(
            [*DIES_WITH_US, WORKER, "--metrics-port", str(self.metrics_port)],
            # With the real home, it would find its owner's AWS credentials.
            env={**NO_CLOUD, "HOME": "/nonexistent", "TENSOR_SERVER_DEF": server_def}
            | IMAGE_VARIABLES
            | variables,
        )
        wait_until(
            lambda: self.process.poll() is not None or listening("127.0.0.1", self.metrics_port)
        )

    def metric(self, name):
        return metric(self.metrics_port, name)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Loopback:
    """Plays the operator. Tasks share a port number, so each gets an address through a relay."""

    def __init__(self, tls=None, site="here"):
        """`tls` is the folder that the gateway and the tasks take for their mounted Secret."""
        self.tls, self.site, self.federation = tls, site, None
        self.suspended = False
        self.uid = f"{site}-uid-0000"
        self.replicas = {"worker": 0}
        self.workers = {}
        self._rows = {}
        self._relays = []
        self._counter = itertools.count(2)
        self._task_port, self._gateway_port, self._forward_port = (free_port() for _ in range(3))
        self.address = f"127.0.0.1:{self._forward_port}"
        self._start_gateway()
        self.forward = Forward("127.0.0.1", self._forward_port, self._gateway_port)

    def add(self, job, index, **variables):
        address = f"{job}-{index}.demo.ml.svc:{self._task_port}"
        # With no DNS here, tasks reach each other's names through the gateway.
        variables["grpc_proxy"] = f"http://127.0.0.1:{self._gateway_port}"
        variables |= {"no_grpc_proxy": "127.0.0.0/8", "TENSOR_JOBS": "ps,worker"}
        if self.tls:
            variables.setdefault("TENSOR_TLS_DIR", str(self.tls))
            variables["TENSOR_GATEWAY"] = f"127.0.0.1:{self._gateway_port}"
            variables["TENSOR_SITE_ID"] = self.uid[:8]
        worker = self.workers[job, index] = Worker(job, index, address, variables)
        number = next(self._counter)
        ip = f"127.0.{1 + number // 250}.{1 + number % 250}"
        self._relays.append(Forward(ip, self._task_port, worker.port))
        self._rows[job, index] = [index, ip, "Ready", f"pod{number}-0"]
        self.replicas[job] = max(self.replicas.get(job, 0), index + 1)
        self.publish()
        return worker

    def replace(self, job, index):
        self.workers[job, index].kill()
        return self.add(job, index)

    def mark_draining(self, job, index):
        self._rows[job, index][2] = "Draining"
        self.publish()

    def is_released(self, job, index):
        return [index, self._rows[job, index][3]] in self.load()["released"].get(job, [])

    def drain(self, job, index):
        self.mark_draining(job, index)
        wait_until(lambda: self.is_released(job, index))
        self.workers.pop((job, index)).kill()
        del self._rows[job, index]
        self.publish()

    def federate(self, *others, **settings):
        """Each of the others has a `site`, a `uid` and an `address`."""
        sites = [{"name": it.site, "uid": it.uid, "address": it.address} for it in others]
        self.federation = {"name": "shared", "site": self.site, "others": sites, **settings}
        self.publish()

    def sites(self):
        return {site["name"]: site for site in self.load()["sites"]}

    def load(self):
        return json.loads(get(self._metrics_port, "/v1/load"))

    def gateway_metric(self, name):
        return metric(self._metrics_port, name)

    def reopen_forward(self):
        old = self.forward.process
        self.forward = Forward("127.0.0.1", self._forward_port, self._gateway_port, replacing=old)

    def restart_gateway(self):
        self._start_gateway(replacing=self._gateway)

    def publish(self):
        rows = sorted(self._rows.items())
        generation = next(self._counter)
        membership = {
            "uid": self.uid,
            "federation": self.federation,
            "suspended": self.suspended,
            "generation": generation,
            "cluster": "demo",
            "namespace": "ml",
            "address": f"{{job}}-{{index}}.demo.ml.svc:{self._task_port}",
            "port": self._task_port,
            "jobs": {
                job: {
                    "runtime": "Native",
                    "replicas": replicas,
                    "capacity": replicas,
                    "tasks": [row for (its_job, _), row in rows if its_job == job],
                }
                for job, replicas in self.replicas.items()
            },
        }
        print(json.dumps(membership), file=self._gateway.stdin, flush=True)
        assert self._gateway.stdout.readline() == "taken\n"

    def close(self):
        for relay in [self.forward, *self._relays]:
            relay.cut()
        for worker in self.workers.values():
            worker.kill()
        self._gateway.communicate(timeout=10)
        assert self._gateway.returncode == 0

    def _start_gateway(self, replacing=None):
        self._gateway = start_in_place_of(
            replacing,
            [GATEWAY, str(self._gateway_port), *filter(None, [self.tls])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._metrics_port = int(self._gateway.stdout.readline().split()[1])
        self.publish()
