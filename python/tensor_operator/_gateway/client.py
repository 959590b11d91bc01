"""GatewayClient starts the helper process, and exchanges lines of JSON with it over a socket."""

import base64
import dataclasses
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .._errors import ClusterError, ClusterTimeoutError
from .._membership import Membership, Task
from .route import Route

_PROBE_SECONDS = 5
# The child sees the standard library and this very copy of the package, and nothing else.
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]);"
    " from tensor_operator._gateway.process import main; main(sys.argv[2])"
)


@dataclasses.dataclass(frozen=True)
class View:
    membership: Membership
    client_address: str  # Where tasks reach this client.


def _helpers_environment() -> dict[str, str]:
    """The helper ignores PYTHONPATH, but hands it on to the process that reads the Secret."""
    variables = {name: value for name, value in os.environ.items() if name != "grpc_proxy"}
    return variables | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}


class GatewayClient:
    """Follows the gateway's membership, and reports this client's load. Thread-safe.

    Tasks' connections to `client_address` arrive at `local_port`, or at the same number if None.
    If this process dies, the tasks are told to free what they hold under `context`.
    """

    view: View
    proxy: str  # A value for grpc_proxy.
    tls: bool

    def __init__(
        self, route: Route, local_port: int | None, timeout: float, context: int | None = None
    ) -> None:
        if not timeout > 0:
            raise ValueError(f"timeout must be more than 0 seconds, not {timeout!r}")
        self.problem: str | None = "the gateway has not answered"
        self._changed = threading.Condition()
        self._listener: Callable[[View], None] = lambda view: None
        self._ended = False
        self._reported = b""
        self._channel, theirs = socket.socketpair()
        settings = json.dumps(
            {"route": dataclasses.asdict(route), "local_port": local_port, "context": context}
        )
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-IS", "-c", _BOOT, str(Path(__file__).parents[2]), settings],
                stdin=theirs.fileno(),
                env=_helpers_environment(),
                start_new_session=True,  # Ctrl-C in a notebook must leave it running.
            )
        threading.Thread(target=self._listen, name="gateway", daemon=True).start()
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._ended or hasattr(self, "view"), timeout)
            if self._ended:
                raise ClusterError(f"cannot reach {route}: {self.problem}")
            if not hasattr(self, "view"):
                raise ClusterTimeoutError(
                    f"waited {timeout:g} s for the gateway of {route}: {self.problem}"
                )
        except BaseException:
            self.close()
            raise

    def on_change(self, listener: Callable[[View], None]) -> None:
        """Calls `listener` now, and with each later view."""
        with self._changed:
            self._listener = listener
            listener(self.view)

    def wait_for_change(self, seen: View, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.view is not seen, timeout)

    def report(self, pending: Mapping[str, int], released: Set[Task]) -> None:
        rows = [[task.job, task.index, task.incarnation] for task in sorted(released)]
        line = json.dumps({"pending": pending, "released": rows}).encode() + b"\n"
        if line != self._reported:
            self._reported = line
            with suppress(OSError):  # `_listen` notices the helper's end, and sets `problem`.
                self._channel.sendall(line)

    def answers(self, task: Task) -> bool:
        """Whether the task's gRPC server sends its greeting, through the gateway."""
        proxy = urlsplit(self.proxy)
        identity = base64.b64encode((proxy.username or "").encode()).decode()
        request = (
            f"CONNECT {task.endpoint} HTTP/1.0\r\nProxy-Authorization: Basic {identity}\r\n\r\n"
        )
        try:
            with socket.create_connection(
                (proxy.hostname, proxy.port or 0), _PROBE_SECONDS
            ) as probe:
                probe.sendall(request.encode())
                with probe.makefile("rb") as answer:
                    if answer.readline().split()[1:2] != [b"200"]:
                        return False
                    while answer.readline().strip():
                        pass
                    return bool(answer.read(1))
        except OSError:
            return False

    def close(self) -> None:
        with suppress(OSError):
            self._channel.sendall(b"\n")  # Without this empty line, we count as having died.
            self._channel.shutdown(socket.SHUT_WR)
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _listen(self) -> None:
        with suppress(OSError), self._channel, self._channel.makefile("rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._receive(json.loads(line))
        with self._changed:
            self._ended = True
            self.problem = self.problem or "the process that talks to the gateway has ended"
            self._changed.notify_all()

    def _receive(self, message: Mapping[str, Any]) -> None:
        with self._changed:
            self.problem = message.get("problem", self.problem)
            if "membership" in message:
                self.proxy, self.tls = message["proxy"], message["tls"]
                self.view = View(Membership.parse(message["membership"]), message["address"])
                self._listener(self.view)
            self._changed.notify_all()
