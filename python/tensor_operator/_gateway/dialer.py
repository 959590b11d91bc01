"""Connections to the gateway, through a port-forward that is reopened whenever it ends."""

import asyncio
import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from http import HTTPStatus

from .certificate import Certificate, CertificateError
from .route import Route, split_address
from .wire import Response, Stream

_FORWARDING = re.compile(r"Forwarding from 127\.0\.0\.1:(\d+)")


class Dialer:
    def __init__(self, route: Route, on_problem: Callable[[str], None]) -> None:
        self.last_heard = time.monotonic()
        self.certificate = Certificate(route)
        self._has_answered = False
        self._route = route
        self._on_problem = on_problem
        self._kubectl: asyncio.subprocess.Process | None = None
        self._open = asyncio.Event()
        if route.gateway:
            self._address = split_address(route.gateway)
            self._open.set()

    async def open(
        self,
        method: str,
        target: str,
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> tuple[Stream, Response]:
        """Makes a new connection's first request, which is when a certificate is refused."""
        tls = await self.certificate.context()
        await self._open.wait()
        with ExitStack() as on_failure:
            try:
                stream = await Stream.open(*self._address, tls)
                on_failure.callback(stream.close)
                answer = await asyncio.wait_for(
                    stream.request(method, target, body, headers), timeout
                )
            except ssl.SSLError as error:
                meaning = self.certificate.invalidate(error)
                # A Secret may be in the middle of a change, but a wrong folder stays wrong.
                hopeless = self._route.tls and not self._has_answered
                raise (CertificateError if hopeless else ConnectionError)(meaning) from None
            if answer.status != HTTPStatus.UPGRADE_REQUIRED or tls is not None:
                self._has_answered = True
                on_failure.pop_all()
                return stream, answer
        self.certificate.demand(answer.headers.get("tensor-secret", "/"))
        return await self.open(method, target, body, headers, timeout)

    async def keep_forwarding(self) -> None:
        delay = 0.0
        while self._route.command:
            started = time.monotonic()
            self._on_problem(f"kubectl port-forward ended: {await self._forward()}")
            delay = 0 if time.monotonic() - started > 2 else min(delay + 0.25, 2)
            await asyncio.sleep(delay)

    def end_forward(self) -> None:
        if self._kubectl is not None and self._open.is_set():
            with suppress(ProcessLookupError):
                self._kubectl.kill()

    async def _forward(self) -> str:
        """Runs kubectl until it ends, and returns its last line."""
        self._kubectl = kubectl = await asyncio.create_subprocess_exec(
            *self._route.command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        assert kubectl.stdout is not None
        last_line = ""
        try:
            async for raw in kubectl.stdout:
                line = raw.decode(errors="replace").strip()
                if match := _FORWARDING.match(line):
                    self._address = ("127.0.0.1", int(match[1]))
                    self.last_heard = time.monotonic()
                    self._open.set()
                elif line and not line.startswith("Handling connection"):
                    last_line = line
        finally:
            self._open.clear()
            if not kubectl.stdout.at_eof():
                with suppress(ProcessLookupError):
                    kubectl.kill()
            await kubectl.wait()
        return last_line or f"status {kubectl.returncode}"


class Session:
    """A connection for one request after another: each new one costs a port-forward round trip."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._stream: Stream | None = None

    async def request(
        self, method: str, target: str, body: bytes = b"", *, timeout: float
    ) -> Response:
        stream, self._stream = self._stream, None
        if stream is None:
            stream, answer = await self._dialer.open(method, target, body, timeout=timeout)
        else:
            try:
                answer = await asyncio.wait_for(stream.request(method, target, body), timeout)
            except BaseException:
                stream.close()
                raise
        self._stream = stream
        self._dialer.last_heard = time.monotonic()
        return answer

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
