"""GatewayClient starts the helper process, and exchanges lines of JSON with it over pipes."""

import base64
import dataclasses
import json
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import IO, cast
from urllib.parse import urlsplit

from .._arguments import for_threads
from .._errors import ClusterError, ClusterTimeoutError
from .kubectl import find_key
from .membership import Membership, Task
from .messages import Update
from .route import Route
from .versions import mismatch

_PROBE_SECONDS = 5
# The child sees the standard library and this very copy of the package, and nothing else.
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]);"
    " from tensor_operator._gateway.process import main; main(sys.argv[2])"
)


@dataclasses.dataclass(frozen=True)
class View:
    """What the client last heard from the gateway."""

    membership: Membership
    client_address: str  # This is where tasks reach this client. It is empty before `take_calls`.


def authorization(proxy: str) -> str:
    """The value of Proxy-Authorization for a proxy's URL."""
    return "Basic " + base64.b64encode((urlsplit(proxy).username or "").encode()).decode()


def _helpers_environment() -> dict[str, str]:
    """The helper's variables. It hands PYTHONPATH on to the process that reads the Secret."""
    variables = {name: value for name, value in os.environ.items() if name != "grpc_proxy"}
    return variables | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}


class GatewayClient:
    """Follows the gateway's membership, and reports this client's load. Thread-safe."""

    view: View
    proxy: str  # This is the URL of an HTTP proxy that leads to the tasks.
    tls: bool

    def __init__(self, route: Route, timeout: float) -> None:
        if not timeout > 0:
            raise ValueError(f"timeout must be more than 0 seconds, not {timeout!r}")
        self.route, self.timeout = route, timeout
        self.problem: str | None = "the gateway has not answered"
        self._changed = threading.Condition()
        self._listeners: list[Callable[[View], None]] = []
        self._ended = False
        self._reported: object = None
        self._version_error: str | None = None
        self._mismatch: str | None = None
        self.disconnection: str | None = None  # The error's text, once someone disconnects us.
        # By job, these are the indices of the tasks that our trainings should use.
        self.share: Mapping[str, Sequence[int]] = {}
        key = find_key(route, timeout) if route.kubectl else ""
        settings = json.dumps(dataclasses.asdict(route))
        self._process = subprocess.Popen(
            [sys.executable, "-IS", "-c", _BOOT, str(Path(__file__).parents[2]), settings],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Other users can read a command line, but no environment.
            env=_helpers_environment() | {"TENSOR_KEY": key},
            # Ctrl-C must leave it running. Each system heeds one of these.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        threading.Thread(target=self._listen, name="gateway", daemon=True).start()
        try:
            self._await(lambda: hasattr(self, "view"))
        except BaseException:
            self.close()
            raise

    def take_calls(self, local_port: int | None, source: int | None, context: int | None) -> None:
        """Has the gateway lease a port, at which tasks can call this process's TensorFlow server.

        Their connections arrive at `local_port`, or at the leased number if that is None, and come
        from the port `source`. If this process dies, the tasks are told to free what they hold
        under `context`.
        """
        self._send({"server": {"port": local_port, "source": source, "context": context}})
        self._await(lambda: bool(self.view.client_address))

    def on_change(self, listener: Callable[[View], None]) -> None:
        """Calls `listener` now, and with each later view."""
        with self._changed:
            self._listeners.append(listener)
            listener(self.view)

    def wait_for_change(self, seen: View, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.view is not seen, timeout)

    def raise_if_disconnected(self) -> None:
        if self.disconnection:
            raise ClusterError(self.disconnection)

    def report(self, pending: Mapping[str, int], released: Set[Task], **activity: object) -> None:
        rows = [[task.job, task.index, task.incarnation] for task in sorted(released)]
        report = {"pending": pending, "released": rows, **activity}
        if report != self._reported:
            self._reported = report
            self._send({"report": report})

    def probe(self, task: Task, seconds: float = _PROBE_SECONDS) -> bool:
        """Whether the task's gRPC server sends its first bytes on a new connection."""
        proxy = urlsplit(self.proxy)
        login = authorization(self.proxy)
        request = f"CONNECT {task.endpoint} HTTP/1.0\r\nProxy-Authorization: {login}\r\n\r\n"
        try:
            with socket.create_connection((proxy.hostname, proxy.port or 0), seconds) as connection:
                connection.sendall(request.encode())
                with connection.makefile("rb") as response:
                    if response.readline().split()[1:2] != [b"200"]:
                        return False
                    while response.readline().strip():
                        pass
                    return bool(response.read(1))
        except OSError:
            return False

    def close(self) -> None:
        self._send({"goodbye": True})  # Without this, we count as having died.
        with suppress(OSError):
            cast(IO[bytes], self._process.stdin).close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _await(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            is_met = self._changed.wait_for(
                lambda: self._ended or self._version_error or condition(), for_threads(self.timeout)
            )
        if self._version_error:
            raise ClusterError(self._version_error)
        if self._ended:
            raise ClusterError(f"cannot reach {self.route}: {self.problem}")
        if not is_met:
            raise ClusterTimeoutError(
                f"waited {self.timeout:g} s for the gateway of {self.route}: {self.problem}"
            )

    def _send(self, message: Mapping[str, object]) -> None:
        pipe = cast(IO[bytes], self._process.stdin)
        with suppress(OSError, ValueError):  # `_listen` notices the helper's end.
            pipe.write(json.dumps(message).encode() + b"\n")
            pipe.flush()

    def _listen(self) -> None:
        with suppress(OSError), cast(IO[bytes], self._process.stdout) as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._receive(json.loads(line))
        with self._changed:
            self._ended = True
            self.problem = self.problem or "the process that talks to the gateway has ended"
            self._changed.notify_all()

    def _check_version(self, version: str | None) -> None:
        """Refuses a gateway of another release at first, and only warns once work is under way."""
        before, self._mismatch = self._mismatch, mismatch(self.route, version)
        if not hasattr(self, "view") and not self.route.is_resuming:
            self._version_error = self._mismatch
        elif self._mismatch and self._mismatch != before:
            logging.getLogger("tensor_operator").warning("%s", self._mismatch)

    def _receive(self, message: Update) -> None:
        with self._changed:
            self.problem = message.get("problem", self.problem)
            self.share = message.get("share", self.share)
            if "dismissed" in message:
                self.disconnection = (
                    f"this client was disconnected from {self.route} by `kubectl tensor disconnect`"
                )
            if "membership" in message:
                self._check_version(message["membership"].get("version"))
            if "membership" in message and not self._version_error:
                self.proxy, self.tls = message["proxy"], message["tls"]
                self.view = View(Membership.parse(message["membership"]), message["address"])
                for listener in self._listeners:
                    listener(self.view)
            self._changed.notify_all()
