"""This client's certificate, from a folder or from the cluster's Secret."""

import asyncio
import base64
import json
import os
import re
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .._errors import ClusterError
from . import kubectl
from .route import Route

FILES = ("ca.crt", "tls.crt", "tls.key")
_RELOAD_SECONDS = 1
_READ_SECONDS = 60
# The Kubernetes client is not on this process's path, and would hold up its tunnels.
_PRINT_SECRET = "import sys, tensor_operator._kube.manage as it; it.print_secret(*sys.argv[1:])"
_PEM = re.compile(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", re.DOTALL)


class CertificateError(Exception):
    """The client's certificate cannot be read or is refused, and a retry would not help."""


@dataclass(frozen=True)
class Trust:
    """A TLS context that accepts a gateway with our own certificate, or one from the lowest CAs.

    A root that stands above the cluster's own CA would let in all of that CA's siblings.
    """

    context: ssl.SSLContext
    own: bytes
    issuers: Sequence[object]

    def check(self, peer: ssl.SSLObject) -> None:
        issuer = (peer.getpeercert() or {}).get("issuer")
        if peer.getpeercert(binary_form=True) != self.own and issuer not in self.issuers:
            error = ssl.SSLCertVerificationError()
            error.reason, error.verify_message = "", "it was not issued for this cluster"
            raise error


class Certificate:
    """The client's TLS identity, read when first needed, and again after a failed handshake."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._folder = route.tls
        self._secret: list[str] = []
        self._trust: Trust | None = None
        self._read_at = 0.0
        self._is_invalid = False
        self._lock = asyncio.Lock()

    @property
    def in_use(self) -> bool:
        return bool(self._folder or self._secret)

    def require(self, secret: str) -> None:
        """Turns TLS on, as the gateway has asked for it and named its Secret as NAMESPACE/NAME."""
        self._folder = self._folder or os.environ.get("TENSOR_TLS_DIR")
        self._secret = secret.split("/", 1)

    def invalidate(self, error: ssl.SSLError) -> str:
        """Has the certificate read again, and returns what the error means, in words."""
        self._is_invalid = True
        source = self._folder or f"the Secret {'/'.join(self._secret)}"
        if error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return "`tls` was given, but the gateway does not speak TLS"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"ca.crt of {source} does not vouch for the gateway: {error.verify_message}"
        return f"the gateway refused tls.crt of {source}: {error.reason or error}"

    async def trust(self) -> Trust | None:
        async with self._lock:
            stale = self._is_invalid and time.monotonic() - self._read_at > _RELOAD_SECONDS
            if self.in_use and (self._trust is None or stale):
                try:
                    self._trust = await self._read()
                except CertificateError:
                    if self._trust is None:
                        raise
                self._read_at, self._is_invalid = time.monotonic(), False
            return self._trust

    async def _read(self) -> Trust:
        if self._folder:
            return load(Path(self._folder), self._folder)
        namespace, name = self._secret
        try:
            files = await asyncio.to_thread(_read_secret, self._route, namespace, name)
        except ClusterError as error:
            which = f"its Secret {name!r} in namespace {namespace!r}"
            raise CertificateError(
                f"it uses TLS, and you may not read {which}; ask for `get` on it, or pass a folder"
                " with its files as `tls`"
                if "is forbidden" in str(error)
                else f"it uses TLS, and {which} cannot be read: {error}"
            ) from None
        with tempfile.TemporaryDirectory() as folder:  # OpenSSL takes a key only from a file.
            for key in files.keys() & FILES:
                Path(folder, key).write_bytes(base64.b64decode(files[key]))
            return load(Path(folder), f"the Secret {namespace}/{name}")


def _read_secret(route: Route, namespace: str, name: str) -> dict[str, str]:
    """A Secret's data. kubectl is preferred, as it is quicker, and is logged in already."""
    if route.kubectl:
        secret = kubectl.get(route, f"secret/{name}", _READ_SECONDS, f"--namespace={namespace}")
        if secret is None:
            raise ClusterError("it does not exist")
        return dict(secret.get("data", {}))
    command = [sys.executable, "-c", _PRINT_SECRET, route.context or "", namespace, name]
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    if ended.returncode != 0:
        raise ClusterError(ended.stdout.strip() or "the Kubernetes client failed")
    return dict(json.loads(ended.stdout))


def _decoded(pem: str) -> list[tuple[bytes, object, object]]:
    """Each CA among these certificates, with its subject and its issuer."""
    store = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    store.load_verify_locations(cadata=pem)
    found = zip(store.get_ca_certs(binary_form=True), store.get_ca_certs(), strict=True)
    return [(der, it["subject"], it["issuer"]) for der, it in found]


def load(folder: Path, source: str) -> Trust:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # The cluster's CA vouches for the gateway, whatever its name.
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    ca, certificate, key = (folder / name for name in FILES)
    if missing := [file.name for file in (ca, certificate, key) if not file.is_file()]:
        raise CertificateError(f"{source} has no {' or '.join(missing)}")
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise CertificateError(
            f"{source}: tls.crt and tls.key are not a certificate and its key in PEM form: {error}"
        ) from None
    try:
        (own, *chain), listed = (_PEM.findall(it.read_text("latin-1")) for it in (certificate, ca))
        known = _decoded("\n".join(listed)) + _decoded("\n".join([own, *chain]))
    except (OSError, ValueError) as error:
        raise CertificateError(f"{source}: ca.crt is no certificate in PEM form: {error}") from None
    above = [issuer for _, subject, issuer in known if issuer != subject]
    lowest = [(der, subject) for der, subject, _ in known if subject not in above]
    trust = Trust(context, ssl.PEM_cert_to_DER_cert(own), [subject for _, subject in lowest])
    context.load_verify_locations(cadata=b"".join([trust.own, *(der for der, _ in lowest)]))
    return trust
