"""Chooses the proxy on the way to an API server by kubectl's rules, which are Go's."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit


def proxy_for(server: str, environ: Mapping[str, str]) -> str | None:
    """The proxy that the environment names for this URL, unless NO_PROXY covers it."""

    def variable(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name, "")

    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    entries = ["127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if host == "localhost" or any(_covers(entry.strip(), host, port) for entry in entries):
        return None
    return variable(f"{url.scheme}_proxy") or None


def _covers(entry: str, host: str, port: int) -> bool:
    if entry.count(":") == 1 or entry.startswith("["):
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    if entry == "*":
        return True
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        with suppress(ValueError):
            return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
        return False
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and f".{host}".endswith(f".{entry}")
