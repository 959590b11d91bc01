"""TensorFlow's connections, carried so that they survive the loss of the port-forward.

TensorFlow cannot recover from every cut: one in the middle of a membership change discards the
variables on `ps`. So it never sees one. After a cut, each end of a tunnel says how many bytes it
has received, and the other repeats the rest.
"""

import asyncio
import base64
import hmac
import time
from collections import deque
from contextlib import closing, suppress

from .dialer import Dialer, HttpSession
from .wire import BROKEN, CHUNK_BYTES, Stream

_REPLAY_BYTES = 8 * 1024 * 1024
_RESUME_SECONDS = 30
_RETRY_SECONDS = 0.1


class Replay:
    """A buffer of at least the last `capacity` bytes of a stream, to send again after a cut."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._chunks: deque[bytes] = deque()
        self._start = self._end = 0

    def append(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._end += len(chunk)
        while self._end - self._start - len(self._chunks[0]) >= self._capacity:
            self._start += len(self._chunks.popleft())

    def since(self, offset: int) -> bytes | None:
        if not self._start <= offset <= self._end:
            return None
        return b"".join(self._chunks)[offset - self._start :]


class Tunnel:
    """Relays one local connection through the gateway, and resumes it after a cut."""

    def __init__(self, dialer: Dialer, path: str, local: Stream) -> None:
        self._dialer = dialer
        self._path = path
        self._local = local
        self._sent = Replay(_REPLAY_BYTES)
        self._received = 0
        self._local_ended = False

    async def run(self, remote: Stream | None = None) -> None:
        with closing(self._local), suppress(*BROKEN):
            while not self._local_ended:
                remote = remote or await asyncio.wait_for(self._resume(), _RESUME_SECONDS)
                if remote is None:
                    break
                with closing(remote):
                    await self._relay(remote)
                remote = None
        with closing(HttpSession(self._dialer)) as session, suppress(*BROKEN):
            await session.request("DELETE", self._path, timeout=5)

    async def _resume(self) -> Stream | None:
        while True:
            remote = None
            try:
                target = f"{self._path}?received={self._received}"
                remote, response = await self._dialer.open("POST", target)
                if response.status != 200:
                    return None
                missed = self._sent.since(int(response.headers["tensor-received"]))
                if missed is None:
                    return None
                remote.writer.write(missed)
                resumed, remote = remote, None
                return resumed
            except BROKEN:
                await asyncio.sleep(_RETRY_SECONDS)
            finally:
                if remote is not None:
                    remote.close()

    async def _relay(self, remote: Stream) -> None:
        flows = [
            asyncio.create_task(self._send(remote)),
            asyncio.create_task(self._receive(remote)),
        ]
        try:
            await asyncio.wait(flows, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for flow in flows:
                flow.cancel()
            await asyncio.gather(*flows, return_exceptions=True)

    async def _send(self, remote: Stream) -> None:
        with suppress(OSError):
            while chunk := await self._local.reader.read(CHUNK_BYTES):
                self._sent.append(chunk)
                remote.writer.write(chunk)
                try:
                    await remote.writer.drain()
                except OSError:
                    return
        self._local_ended = True

    async def _receive(self, remote: Stream) -> None:
        while chunk := await remote.reader.read(CHUNK_BYTES):
            self._dialer.last_heard = time.monotonic()
            self._received += len(chunk)
            self._local.writer.write(chunk)
            try:
                await self._local.writer.drain()
            except OSError:
                self._local_ended = True
                return


async def serve_connect(dialer: Dialer, client: str, password: str, local: Stream) -> None:
    """Serves one connection of the local CONNECT proxy, which any user of the machine can dial."""
    with closing(local), suppress(*BROKEN):
        words, headers = await asyncio.wait_for(local.read_head(), 10)
        if len(words) != 3 or words[0] != "CONNECT":
            return
        given = headers.get("proxy-authorization", "").encode("latin-1")
        if not hmac.compare_digest(given, b"Basic " + base64.b64encode(password.encode())):
            local.writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return
        remote, tunnel = await asyncio.wait_for(_open(dialer, client, words[1]), _RESUME_SECONDS)
        with closing(remote):
            if tunnel is None:
                local.writer.write(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
                return
            local.writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await Tunnel(dialer, f"/v1/clients/{client}/tunnels/{tunnel}", local).run(remote)


async def _open(dialer: Dialer, client: str, target: str) -> tuple[Stream, str | None]:
    while True:
        try:
            remote, response = await dialer.open(
                "CONNECT", target, headers={"Tensor-Client": client}
            )
            return remote, response.headers.get("tensor-tunnel")
        except BROKEN:
            await asyncio.sleep(_RETRY_SECONDS)
