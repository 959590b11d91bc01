"""Just enough HTTP for the gateway, whose tunnels take over the connection after the head."""

import asyncio
import secrets
import socket
import ssl
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from ipaddress import IPv4Address

CHUNK_BYTES = 256 * 1024
# Everything that a broken or slow connection raises.
BROKEN = (OSError, EOFError, asyncio.TimeoutError, asyncio.LimitOverrunError)


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    body: bytes

    def __str__(self) -> str:
        return f"the gateway answered {self.status}: {self.body.decode(errors='replace').strip()}"


@dataclass
class Stream:
    """A TCP connection that carries HTTP requests, and then perhaps a tunnel's bytes."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    headers: Mapping[str, str] = field(default_factory=dict)  # Every request has these.

    @staticmethod
    async def open(host: str, port: int, tls: ssl.SSLContext | None = None) -> "Stream":
        opening = asyncio.open_connection(host, port, ssl=tls, limit=CHUNK_BYTES)
        return Stream(*await asyncio.wait_for(opening, 5))

    @staticmethod
    async def open_from(source_port: int, port: int) -> "Stream":
        """Connects on Linux's loopback, whose many addresses tell such connections apart."""
        with ExitStack() as on_failure:
            end = on_failure.enter_context(socket.socket())
            end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            end.bind((str(IPv4Address("127.1.0.0") + secrets.randbelow(2**23)), source_port))
            end.setblocking(False)
            connecting = asyncio.get_running_loop().sock_connect(end, ("127.0.0.1", port))
            await asyncio.wait_for(connecting, 5)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            on_failure.pop_all()
        return Stream(*await asyncio.open_connection(sock=end, limit=CHUNK_BYTES))

    async def read_head(self) -> tuple[list[str], dict[str, str]]:
        """The words of the first line, and the headers."""
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
        fields = (line.partition(":") for line in lines)
        return first.split(), {name.lower(): value.strip() for name, _, value in fields}

    async def request(
        self, method: str, target: str, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> Response:
        fields = {"Host": "gateway", "Content-Length": str(len(body)), **self.headers}
        fields.update(headers or {})
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self.writer.write(f"{method} {target} HTTP/1.1\r\n{head}\r\n".encode() + body)
        words, received = await self.read_head()
        try:
            status, length = int(words[1]), int(received.get("content-length", 0))
        except (IndexError, ValueError):
            raise ConnectionError("the answer is not HTTP") from None
        return Response(status, received, await self.reader.readexactly(length))

    def close(self) -> None:
        self.writer.close()
