"""Operators that run on this machine, each behind a fault proxy of its own."""

import json
import os
import signal
import socket
import subprocess
import urllib.error
import urllib.request

from support.kube import PROGRAMS, eventually
from support.proxy import FaultProxy


class Operator:
    def __init__(self, folder, namespace, flags, user=None, host="127.0.0.1"):
        folder.mkdir()
        self.proxy = FaultProxy(host)
        self.log = folder / "log"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        context = {"cluster": "it", "user": "it", "namespace": namespace}
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": context}],
            "clusters": [{"name": "it", "cluster": {"server": self.proxy.url}}],
            "users": [{"name": "it", "user": user or {}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        self.environment = {**os.environ, "KUBECONFIG": str(folder / "kubeconfig")}
        self.command = [
            PROGRAMS / "tensor-operator",
            f"--watch-namespaces={namespace}",
            f"--metrics-port={self.port}",
            *flags,
        ]
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.log_before_start = len(self.log.read_text())
            self.process = subprocess.Popen(self.command, env=self.environment, stderr=log)

    def crash_and_restart(self):
        self.process.kill()
        self.process.wait()
        self.start()

    def http(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, prefix):
        lines = self.http("/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))

    def wait_until_working(self):
        def is_working():
            return "the controllers run" in self.log.read_text()[self.log_before_start :]

        eventually(is_working, "working operator")

    def await_reconciles(self, count, controller="autoscaler", cause=lambda: None):
        """Counts from before `cause`, as what it causes may be over by the time that it returns."""
        reconciles = f'tensor_operator_reconcile_seconds_count{{controller="{controller}"'
        goal = self.metric(reconciles) + count
        cause()
        eventually(lambda: self.metric(reconciles) >= goal, f"{count} reconciles")

    def finish(self):
        """Checks for a clean stop, and a log that is all JSON, as a sanitizer's report is not."""
        try:
            if self.process.returncode is None:
                self.process.send_signal(signal.SIGCONT)
                self.process.terminate()
                assert self.process.wait(timeout=60) == 0, self.log.read_text()
            for line in self.log.read_text().splitlines():
                assert line.startswith("{") and json.loads(line)["level"], self.log.read_text()
        finally:
            self.process.kill()
            self.proxy.close()
            print(self.log.read_text())
