"""Holds the client to the gateway's golden messages: what it sends, and what it makes of responses.

The real client, with its helper process, talks to a server that plays back the golden responses.
"""

import base64
import json
import re
import socket
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from support import ROOT
from support.loopback import wait_until
from tensor_operator import ClusterError, __version__
from tensor_operator._gateway import GatewayClient, Route
from tensor_operator._gateway.client import authorization
from tensor_operator._gateway.membership import Membership, Task
from tensor_operator._progress import Position, Trainings

GOLDEN = json.loads((ROOT / "gateway/protocol/messages.json").read_text())
STEPS = {it["name"]: it for steps in GOLDEN["conversations"].values() for it in steps}
WHO = {"user": "alice", "host": "laptop", "run": "sweep-1"}
READY = Task("worker", 0, "aaaa0000-0", "127.0.0.1:2222", "worker-0.demo.ml.svc:2222")
DRAINING = Task("worker", 1, "bbbb1111-0", "127.0.0.1:2222", "worker-1.demo.ml.svc:2222")
STARTING = Task("worker", 2, "cccc2222-0", "", "worker-2.demo.ml.svc:2222")
# The client dials a task's endpoint, and the golden tunnels name the task by its address.
BY_NAME = Task("worker", 0, "aaaa0000-0", READY.address, READY.address)
JOINED = "report as a client that has joined the cluster"
SECONDS = 10


def request_of(step):
    return STEPS[step]["request"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # The client's name is random, and that of the golden one is alice.
        target = re.sub(r"(?<=/v1/clients/)\w+", "alice", self.path)
        request = {"method": self.command, "target": target, "body": body and json.loads(body)}
        self.server.requests.append(request | {"headers": self.headers, "path": self.path})
        line = f"{self.command} {target}"
        step = next((it for start, it in self.server.script.items() if line.startswith(start)), "")
        if step and "?after=7" not in line:
            self.send(STEPS[step]["response"])
        else:  # It is a long poll, with nothing new to return.
            self.server.has_closed.wait()

    def send(self, response):
        self.send_response(response["status"])
        for name, value in response.get("headers", {}).items():
            self.send_header(name, value)
        if (body := response.get("body")) is None:  # The connection is now a tunnel.
            self.end_headers()
            self.wfile.write(b"hello")
            self.server.tunnels.append(self.connection)
            self.server.has_closed.wait()
            self.close_connection = True
            return
        if isinstance(body, dict):
            body = json.dumps(body | ({"version": __version__} if "version" in body else {}))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_PUT = do_POST = do_DELETE = do_CONNECT = respond

    def log_message(self, *_):
        pass


class Playback(ThreadingHTTPServer):
    """`script` maps the start of a request's line to the golden step whose response it gets."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.tunnels, self.has_closed = [], [], threading.Event()
        self.script = {
            "GET /v1/membership": "read the membership",
            "PUT": "report as a pure client",
            "DELETE": "leave",
        }

    def handle_error(self, *_):
        """The client hangs up on its long polls."""

    def received(self, method, target, **fields):
        """Waits for a request with this line, and with these fields in its body."""

        def matches(it):
            is_line = (it["method"], it["target"]) == (method, target)
            return is_line and all(it["body"].get(key) == fields[key] for key in fields)

        wait_until(lambda: any(map(matches, self.requests)), SECONDS)
        return next(filter(matches, self.requests))

    def expect(self, step):
        """Waits for a golden request. The client's body may have further fields."""
        golden = request_of(step)
        target = golden["target"].replace("/bob", "/alice")
        return self.received(golden["method"], target, **golden.get("body", {}))


@pytest.fixture
def gateway():
    with Playback() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.has_closed.set()
        server.shutdown()


@pytest.fixture
def connect(gateway):
    def opened(name="demo", **options):
        route = Route(name, "ml", f"127.0.0.1:{gateway.server_port}", who=WHO, **options)
        return clients.enter_context(closing(GatewayClient(route, SECONDS)))

    with ExitStack() as clients:
        yield opened


def client_name(gateway):
    return gateway.received("PUT", "/v1/clients/alice")["path"].rpartition("/")[2]


def test_the_membership_is_read_and_then_polled_from_its_generation(gateway, connect):
    states = {READY: "Ready", DRAINING: "Draining", STARTING: "Starting"}
    causes = {"worker": "no node has room"}
    expected = Membership({"worker": 2}, states, causes, causes, {"worker": ["/data"]})
    assert connect().view.membership == expected
    gateway.received("GET", request_of("read the membership")["target"].replace("=6", "=7"))


def test_the_gateway_of_another_cluster_is_refused(connect):
    with pytest.raises(ClusterError, match="belongs to cluster 'demo' in namespace 'ml'"):
        connect("other")


def test_a_report_is_the_golden_one(gateway, connect):
    now = [0]
    trainings = Trainings(lambda: now[0])
    with trainings.track("mnist", lambda: False) as training:
        for now[0], step in [(0, 25), (2, 50)]:
            training.note(Position(1, 2, step, 100), {"loss": 0.25}, {}, is_played_back=False)
            reports = trainings.reports()
    connect().report({"worker": 12}, {DRAINING}, wants={"worker": 1}, trainings=reports)
    golden = request_of("report as a pure client")
    body = gateway.received("PUT", golden["target"], pending={"worker": 12})["body"]
    assert isinstance(body["age"], int) and body | {"age": 60} == golden["body"]


def test_a_share_of_the_workers_is_taken_and_given_up(gateway, connect):
    gateway.script["PUT"] = "report while another client trains"
    client = connect()
    client.report({}, set(), wants={"worker": 1})
    gateway.expect("report while another client trains")
    wait_until(lambda: client.share == {"worker": [0]}, SECONDS)
    gateway.script["PUT"] = "report as a pure client"
    client.report({}, set())
    wait_until(lambda: client.share == {}, SECONDS)


def test_a_refused_report_becomes_the_problem_that_errors_name(gateway, connect):
    client = connect()
    gateway.script["PUT"] = "send a malformed report"
    client.report({"worker": 1}, set())
    wait_until(lambda: "400: `pending` must be an object" in (client.problem or ""), SECONDS)


def test_a_client_learns_that_it_was_disconnected(gateway, connect):
    client = connect()
    gateway.script["PUT"] = "report after being disconnected"
    client.report({"worker": 1}, set())
    wait_until(lambda: client.disconnection, SECONDS)
    with pytest.raises(ClusterError, match="kubectl tensor disconnect"):
        client.raise_if_disconnected()


def test_a_client_that_closes_leaves_and_has_not_died(gateway, connect):
    connect().close()
    assert "died" not in gateway.expect("leave")["body"]


def test_in_a_pod_a_tunnel_is_plain_and_names_its_client(gateway, connect):
    gateway.script["CONNECT"] = "open a plain tunnel"
    assert connect(direct=True).probe(BY_NAME)
    scheme, name = gateway.expect("open a plain tunnel")["headers"]["Proxy-Authorization"].split()
    assert (scheme, base64.b64decode(name).decode()) == ("Basic", client_name(gateway))
    golden = request_of("open a plain tunnel")["headers"]["Proxy-Authorization"]
    assert authorization("http://alice@gateway") == golden


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("step", ["connect to no member", "connect to a member that has no IP"])
def test_a_task_that_the_gateway_does_not_reach_fails_its_probe(gateway, connect, step, direct):
    gateway.script["CONNECT"] = step
    target = request_of(step)["target"]
    assert not connect(direct=direct).probe(Task("worker", 9, "", target, target))
    gateway.expect(step)


@pytest.mark.parametrize(
    "ending", ["resume from bytes that are not kept", "resume a tunnel that is closed"]
)
def test_a_cut_tunnel_is_resumed_until_the_gateway_refuses(gateway, connect, ending):
    gateway.script |= {"CONNECT": "open a resumable tunnel", "POST": "resume a tunnel"}
    proxy = connect().proxy
    head = f"CONNECT {READY.address} HTTP/1.0\r\nProxy-Authorization: {authorization(proxy)}"
    with socket.create_connection(("127.0.0.1", urlsplit(proxy).port), SECONDS) as local:
        local.sendall(f"{head}\r\n\r\n".encode())
        with local.makefile("rb") as stream:
            assert stream.read(24) == b"HTTP/1.1 200 OK\r\n\r\nhello"
            headers = gateway.expect("open a resumable tunnel")["headers"]
            assert headers["Tensor-Client"] == client_name(gateway)
            local.sendall(b"lost")
            wait_until(lambda: gateway.tunnels, SECONDS)
            assert gateway.tunnels[0].recv(4, socket.MSG_WAITALL) == b"lost"

            gateway.tunnels[0].shutdown(socket.SHUT_RDWR)
            resuming = request_of("resume a tunnel")["target"]
            gateway.received("POST", resuming.replace("received=0", "received=5"))
            wait_until(lambda: gateway.tunnels[1:], SECONDS)
            # The golden response says that the gateway has received nothing.
            assert gateway.tunnels[1].recv(4, socket.MSG_WAITALL) == b"lost"

            gateway.script["POST"] = ending
            gateway.tunnels[1].shutdown(socket.SHUT_RDWR)
            assert stream.read() == b"hello"
    gateway.received("DELETE", resuming.partition("?")[0])


def test_a_client_that_has_joined_takes_the_calls_of_tasks(gateway, connect):
    callers = request_of("wait for callers")["target"]
    gateway.script |= {
        "PUT": JOINED,
        f"GET {callers}": "wait for callers",
        "POST": "take a caller's tunnel",
    }
    client = connect(direct=True)
    assert client.view.client_address == ""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(SECONDS)
        client.take_calls(server.getsockname()[1], None, None)
        assert client.view.client_address == STEPS[JOINED]["response"]["body"]["address"]
        assert "context" in gateway.expect(JOINED)["body"]
        with server.accept()[0] as call:
            gateway.expect("take a caller's tunnel")
            assert call.recv(5, socket.MSG_WAITALL) == b"hello"
    gateway.expect("close a tunnel")
    (tunnel,) = STEPS["wait for callers"]["response"]["body"]["tunnels"]
    gateway.received("GET", callers.replace("after=0", f"after={tunnel}"))


def test_the_helper_leaves_for_a_program_that_has_died(gateway, connect):
    gateway.script["PUT"] = JOINED
    client = connect()
    client.take_calls(None, None, 42)
    client._process.stdin.close()
    gateway.expect("leave for a program that has died")
