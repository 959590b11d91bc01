"""Runs a command in a pod, as `kubectl exec` does, and carries its bytes."""

import copy
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import urlencode

import websocket
from kubernetes.stream import ws_client

from .._errors import ClusterError
from .api import REQUEST_SECONDS, Api

_INPUT, _OUTPUT, _ERRORS, _STATUS = (bytes([it]) for it in range(4))


class Execution(io.RawIOBase):
    """A command in a pod, as a file of its output. Any failure raises ConnectionError."""

    def __init__(self, api: Api, pod: str, container: str, command: Sequence[str]) -> None:
        self._socket: websocket.WebSocket | None = None
        self._unread, self._errors, self._has_succeeded = memoryview(b""), b"", False
        settings = copy.copy(api.connection.configuration)
        if not settings.proxy:  # Only so does the library not look for one in the environment.
            settings.no_proxy, settings.proxy_headers = "*", {"": ""}
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], "true")
        query = urlencode({"container": container, "command": command, **streams}, doseq=True)
        url = f"{settings.host}/api/v1/namespaces/{api.namespace}/pods/{pod}/exec?{query}"
        headers = {it["key"]: it["value"] for it in settings.auth_settings().values()}
        with _as_connection_errors():
            try:
                self._socket = ws_client.create_websocket(
                    settings, "ws" + url.removeprefix("http"), headers
                )
            except websocket.WebSocketBadStatusException as error:
                if error.status_code in (401, 403):
                    raise ClusterError(
                        f"you may not exec in pods of the namespace {api.namespace!r}, by which a"
                        " run's log and files travel; ask for `get` and `create` on pods/exec"
                    ) from None
                raise
            self._socket.settimeout(REQUEST_SECONDS)

    def send(self, data: bytes) -> None:
        assert self._socket is not None
        with _as_connection_errors():
            self._socket.send_binary(_INPUT + data)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while not (self._unread or self._has_succeeded):
            self._receive()
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def close(self) -> None:
        if self._socket:
            self._socket.shutdown()  # type: ignore[no-untyped-call]
        super().close()

    def _receive(self) -> None:
        assert self._socket is not None
        with _as_connection_errors():
            kind, message = self._socket.recv_data()
        channel, data = message[:1], message[1:]
        if kind == websocket.ABNF.OPCODE_CLOSE:
            raise ConnectionError("the connection to the pod has ended")
        if channel == _OUTPUT:
            self._unread = memoryview(data)
        elif channel == _ERRORS:
            self._errors = (self._errors + data)[-1000:]
        elif channel == _STATUS and data:
            if (status := json.loads(data)).get("status") != "Success":
                said = self._errors.decode(errors="replace").strip().splitlines()[-1:]
                raise ConnectionError(": ".join([status.get("message", "it failed"), *said]))
            self._has_succeeded = True


@contextmanager
def _as_connection_errors() -> Iterator[None]:
    try:
        yield
    except (websocket.WebSocketException, OSError) as error:
        raise ConnectionError(str(error).partition(" -+-+- ")[0]) from error
