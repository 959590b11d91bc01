"""tensor-gateway as a process beside the pods, where a sanitizer build of it can run too."""

import json
import sys

from support import PLAIN, cluster, eventually, run
from support.cli import running
from support.kube import LOCAL_CLUSTER, PROGRAMS

BESIDE_PODS = (LOCAL_CLUSTER, "client")
# It sends one request, and prints the reply. Through a tunnel, that is the task's first bytes.
ASK = r"""
import socket, sys
with socket.create_connection(("127.0.0.1", 8080), 10) as gateway, gateway.makefile("rb") as reply:
    gateway.sendall(f"{sys.argv[1]} HTTP/1.0\r\n\r\n".encode())
    status = reply.readline().split()[1].decode()
    while reply.readline().strip():
        pass
    print(status, reply.read(9).hex() if "CONNECT" in sys.argv[1] else reply.read().decode())
"""


def ask(request):
    reply = run(*BESIDE_PODS, sys.executable, "-IS", "-c", ASK, request, check=False).stdout
    return reply.partition(" ")[::2]


def tasks_with_readings():
    status, body = ask("GET /page/state")
    return status == "200" and sorted(json.loads(body)["readings"]["worker"])


def test_it_follows_a_cluster_that_grows_and_shrinks(kube):
    kube.apply(cluster({"drainSeconds": 1}, tls=PLAIN))
    kube.settle(1)
    flags = ("--cluster=demo", f"--namespace={kube.namespace}")
    second = f"CONNECT worker-1.demo.{kube.namespace}.svc:2222"
    with running(
        *BESIDE_PODS, "env", "POD_IP=127.0.0.1", PROGRAMS / "tensor-gateway", *flags
    ) as it:
        it.until("serving")
        eventually(lambda: tasks_with_readings() == ["0"], "reading of the first task")
        assert ask(second)[0] == "403"
        kube.scale("demo-worker", 2)
        eventually(lambda: tasks_with_readings() == ["0", "1"], "reading of the second task")
        status, greeting = ask(second)
        assert (status, bytes.fromhex(greeting)[3]) == ("200", 4)  # HTTP/2 opens with SETTINGS.
        kube.scale("demo-worker", 1)
        eventually(lambda: ask(second)[0] == "403", "end of the second task's route")
        assert it.process.poll() is None, it.output()
