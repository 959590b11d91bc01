"""Connections to the gateway, through a port-forward that is reopened whenever it ends."""

import asyncio
import os
import re
import socket
import ssl
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from http import HTTPStatus

from .._errors import ClusterError
from .certificate import Certificate, CertificateError
from .kubectl import find_key, pass_on
from .route import KEYED_PORT, Route, split_address
from .wire import Response, Stream

# DNS remembers for 30 s that a name was missing, as a new cluster's may just have been.
_NAMING_SECONDS = 35
_KEY_SECONDS = 10
_PRINT_ABSENCE = "import sys, tensor_operator._kube.manage as it; it.print_absence(*sys.argv[1:])"
_FORWARDING = re.compile(r"Forwarding from 127\.0\.0\.1:(\d+)")


class Dialer:
    """Opens connections to the gateway, with TLS and the key where it asks for them."""

    def __init__(self, route: Route, key: str, on_problem: Callable[[str], None]) -> None:
        self._key = key
        self.last_heard = time.monotonic()
        self.certificate = Certificate(route)
        self._has_answered = self._has_asked_kubernetes = False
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
        tls = await self.certificate.trust()
        await self._open.wait()
        with ExitStack() as on_failure:
            try:
                stream = await Stream.open(*self._address, tls.context if tls else None)
                on_failure.callback(stream.close)
                if tls:
                    tls.check(stream.writer.get_extra_info("ssl_object"))
                stream.headers = {"Tensor-Key": self._key} if self._key else {}
                response = await asyncio.wait_for(
                    stream.request(method, target, body, headers), timeout
                )
            except ssl.SSLError as error:
                meaning = self.certificate.invalidate(error)
                # A Secret may be in the middle of a change, but a wrong folder stays wrong.
                is_permanent = self._route.tls and not self._has_answered
                raise (CertificateError if is_permanent else ConnectionError)(meaning) from None
            except socket.gaierror as error:
                await self._expect_name(error)
                raise
            if response.status == HTTPStatus.UNAUTHORIZED and self._key:
                await self._renew_key()
                raise ConnectionError(str(response))
            if response.status != HTTPStatus.UPGRADE_REQUIRED or tls is not None:
                self._has_answered = True
                on_failure.pop_all()
                return stream, response
        self.certificate.require(response.headers.get("tensor-secret", "/"))
        return await self.open(method, target, body, headers, timeout)

    async def _expect_name(self, error: socket.gaierror) -> None:
        """Raises if the gateway's DNS name is wrong, and not merely new."""
        if self._has_answered or "TF_CONFIG" in os.environ:
            return
        route, is_absent = self._route, time.monotonic() - self.last_heard > _NAMING_SECONDS
        if route.direct and not self._has_asked_kubernetes:
            self._has_asked_kubernetes = True
            command = [sys.executable, "-c", _PRINT_ABSENCE, route.name, route.namespace or ""]
            lookup = await asyncio.create_subprocess_exec(
                *command, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
            )
            is_absent = bool((await lookup.communicate())[0])
        if is_absent:
            raise ClusterError(
                f"there is no {self._address[0]}; check the name and the namespace ({error})"
            )

    async def _renew_key(self) -> None:
        """Looks the key up again, as the cluster has been made anew under its name."""
        with suppress(ClusterError):
            self._key = await asyncio.to_thread(find_key, self._route, _KEY_SECONDS)

    async def keep_forwarding(self) -> None:
        delay = 0.0
        while self._route.kubectl:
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
        target = f"service/{self._route.name}-gateway", f":{KEYED_PORT}"
        self._kubectl = kubectl = await asyncio.create_subprocess_exec(
            *self._route.command("port-forward", *target, "--address=127.0.0.1"),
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
                    if not self._open.is_set():
                        pass_on(line + "\n")
        finally:
            self._open.clear()
            if not kubectl.stdout.at_eof():
                with suppress(ProcessLookupError):
                    kubectl.kill()
            await kubectl.wait()
        return last_line or f"status {kubectl.returncode}"


class HttpSession:
    """A keep-alive connection to the gateway, as each new one costs a port-forward round trip."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._stream: Stream | None = None

    async def request(
        self, method: str, target: str, body: bytes = b"", *, timeout: float
    ) -> Response:
        stream, self._stream = self._stream, None
        if stream is None:
            stream, response = await self._dialer.open(method, target, body, timeout=timeout)
        else:
            try:
                response = await asyncio.wait_for(stream.request(method, target, body), timeout)
            except BaseException:
                stream.close()
                raise
        if response.status == HTTPStatus.UNAUTHORIZED:
            stream.close()  # The next connection renews the key.
            return response
        self._stream = stream
        self._dialer.last_heard = time.monotonic()
        return response

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
