"""Stands between an operator and the real API server, and does harm on request."""

import contextlib
import http.client
import json
import queue
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.kube import connect


@dataclass
class Exchange:
    """One request. A fault may change it, or set `reply` to answer in the server's place."""

    method: str
    path: str
    body: bytes
    agent: str
    time: float = field(default_factory=time.time)
    reply: tuple | None = None  # Status, body, headers.
    forward: bool = False  # Lets the server act although `reply` is set.
    cut: bool = False  # Sends half of the body, and hangs up.
    status: int = 0

    @property
    def is_watch(self):
        return "watch=true" in self.path

    @property
    def is_write(self):
        return self.method != "GET" and "dryRun" not in self.path

    def touches(self, plural):
        return f"/{plural}/" in self.path.replace("?", "/")

    def answer(self, status, body=None, **headers):
        body = {"kind": "Status", "code": status, "message": "injected"} if body is None else body
        self.reply = status, body if isinstance(body, bytes) else json.dumps(body).encode(), headers


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    upstream = None

    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()
        if self.upstream:
            self.upstream.close()

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        exchange = Exchange(self.command, self.path, body, self.headers["User-Agent"])
        self.server.exchanges.append(exchange)
        self.server.fault(exchange)
        reply = exchange.reply
        if not reply or exchange.forward:
            self.upstream = self.upstream or connect(as_admin="Authorization" not in self.headers)
            passed = {
                k: v for k, v in self.headers.items() if k in ("Content-Type", "Authorization")
            }
            self.upstream.request(self.command, self.path, exchange.body or None, passed)
            real = self.upstream.getresponse()
            exchange.status = real.status
            if exchange.is_watch and real.status == 200 and not reply:
                return self.stream(real)
            content = real.read()
            reply = reply or (real.status, content, {})
        status, content, headers = reply
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if exchange.cut else content)
        self.close_connection = exchange.cut

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def stream(self, real):
        self.close_connection = True
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        lines = queue.SimpleQueue()

        def receive():
            with contextlib.suppress(
                OSError, ValueError, AttributeError, http.client.HTTPException
            ):
                for line in real:
                    lines.put((time.time() + self.server.watch_delay, line))
            lines.put((0, b""))

        threading.Thread(target=receive, daemon=True).start()
        self.server.watches.append(lines)
        silent = False
        try:
            while (item := lines.get()) and (item is SILENCE or item[1]):
                silent |= item is SILENCE
                if not silent:
                    time.sleep(max(0, item[0] - time.time()))
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(item[1]), item[1]))
            if silent:
                self.rfile.read()  # Until the operator gives up.
            self.wfile.write(b"0\r\n\r\n")
        finally:
            self.server.watches.remove(lines)
            if self.upstream.sock:
                self.upstream.sock.shutdown(socket.SHUT_RDWR)


SILENCE = object()


class FaultProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host="127.0.0.1"):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), Handler)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"
        self.exchanges = []
        self.watches = []
        self.watch_delay = 0
        self.fault = lambda exchange: None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def silence_watches(self):
        """Those that are open now deliver nothing more, and never end."""
        for lines in list(self.watches):
            lines.put(SILENCE)

    def end_a_watch(self):
        """The oldest ends cleanly, as if its time were up."""
        for lines in self.watches[:1]:
            lines.put((0, b""))

    def writes(self, plural="", method=None):
        return [
            each
            for each in self.exchanges
            if each.is_write
            and (not plural or each.touches(plural))
            and method in (None, each.method)
        ]

    def close(self):
        self.shutdown()
        self.server_close()
