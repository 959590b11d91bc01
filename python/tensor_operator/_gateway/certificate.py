"""This client's certificate, from a folder or from the cluster's Secret."""

import asyncio
import os
import ssl
import sys
import tempfile
import time
from pathlib import Path

from .route import Route

FILES = ("ca.crt", "tls.crt", "tls.key")
_RELOAD_SECONDS = 1
# The Kubernetes client is not on this process's path, and would hold up its tunnels.
_SAVE_SECRET = "import sys, tensor_operator._kube.manage as it; it.save_secret(*sys.argv[1:])"


class CertificateError(Exception):
    pass


class Certificate:
    """It is read when it is first needed, and again after a handshake has failed."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._folder = route.tls
        self._secret: list[str] = []
        self._context: ssl.SSLContext | None = None
        self._read_at = 0.0
        self._is_invalid = False
        self._lock = asyncio.Lock()

    @property
    def in_use(self) -> bool:
        return bool(self._folder or self._secret)

    def demand(self, secret: str) -> None:
        """The gateway has asked for TLS, and named NAMESPACE/NAME."""
        self._folder = self._folder or os.environ.get("TENSOR_TLS_DIR")
        self._secret = secret.split("/", 1)

    def invalidate(self, error: ssl.SSLError) -> str:
        """Returns what the error means."""
        self._is_invalid = True
        source = self._folder or f"the Secret {'/'.join(self._secret)}"
        if error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return "`tls` was given, but the gateway does not speak TLS"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"ca.crt of {source} does not vouch for the gateway: {error.verify_message}"
        return f"the gateway refused tls.crt of {source}: {error.reason or error}"

    async def context(self) -> ssl.SSLContext | None:
        async with self._lock:
            stale = self._is_invalid and time.monotonic() - self._read_at > _RELOAD_SECONDS
            if self.in_use and (self._context is None or stale):
                try:
                    self._context = await self._read()
                except CertificateError:
                    if self._context is None:
                        raise
                self._read_at, self._is_invalid = time.monotonic(), False
            return self._context

    async def _read(self) -> ssl.SSLContext:
        if self._folder:
            return load(Path(self._folder), self._folder)
        with tempfile.TemporaryDirectory() as folder:  # OpenSSL takes a key only from a file.
            arguments = [folder, self._route.context or "", *self._secret]
            reader = await asyncio.create_subprocess_exec(
                *[sys.executable, "-c", _SAVE_SECRET, *arguments],
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
            complaint = (await reader.communicate())[0].decode(errors="replace").strip()
            if reader.returncode != 0:
                raise CertificateError(complaint or "its Secret could not be read")
            return load(Path(folder), f"the Secret {'/'.join(self._secret)}")


def load(folder: Path, source: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # The cluster's CA vouches for the gateway, whatever its name.
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    ca, certificate, key = (folder / name for name in FILES)
    if missing := [file.name for file in (ca, certificate, key) if not file.is_file()]:
        raise CertificateError(f"{source} has no {' or '.join(missing)}")
    try:
        context.load_verify_locations(ca)
    except OSError as error:
        raise CertificateError(f"{source}: ca.crt is no certificate in PEM form: {error}") from None
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise CertificateError(
            f"{source}: tls.crt and tls.key are not a certificate and its key in PEM form: {error}"
        ) from None
    return context
