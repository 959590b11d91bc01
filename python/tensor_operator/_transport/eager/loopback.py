"""Shuts other machines out of this process's TensorFlow server, which runs any code for anyone.

TensorFlow always listens on every interface, so its socket is found and tied to loopback. Tasks
call it through the gateway's tunnels, which end on loopback.
"""

import ipaddress
import os
import socket
import stat
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress

from ..._errors import ClusterError

_LOOK_SECONDS = 0.02
_MACOS_BOUND_IF = {
    socket.AF_INET: (socket.IPPROTO_IP, 25),
    socket.AF_INET6: (socket.IPPROTO_IPV6, 125),
}


def can_confine() -> bool:
    return sys.platform in ("linux", "darwin")


def check_system(need: str) -> None:
    """Refuses to go on where the server could not be confined. Call it before any port opens."""
    if not can_confine():
        raise ClusterError(
            f"{need} needs a TensorFlow server in this process, which runs any code that it is"
            f" sent. On {sys.platform} its port cannot be closed to other machines; use Linux,"
            " macOS or WSL, or keep to fit, evaluate, predict and functions that only read"
            " variables"
        )


def confine(port: int) -> bool:
    """Returns whether this process listens on the port."""
    listeners = 0
    for each in _sockets_at(port):
        if _peer_of(each) is None:
            listeners += 1
            _tie(each, port)
    # Someone may have connected in the moment that it was open.
    for each in _sockets_at(port):
        if (peer := _peer_of(each)) and not _is_loopback(peer):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
    return listeners > 0


def confine_when_it_listens(port: int) -> None:
    """For a server that a strategy will start, at a time of its own choosing."""

    def watch() -> None:
        while not confine(port):
            time.sleep(_LOOK_SECONDS)

    threading.Thread(target=watch, name="loopback", daemon=True).start()


def _tie(listener: socket.socket, port: int) -> None:
    try:
        if sys.platform == "darwin":
            listener.setsockopt(*_MACOS_BOUND_IF[listener.family], socket.if_nametoindex("lo0"))
        else:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except OSError as error:
        warnings.warn(
            f"TensorFlow listens on port {port} of every interface, and runs any code that it is"
            f" sent; close that port with a firewall, as this system refused to: {error}",
            RuntimeWarning,
            stacklevel=1,
        )


def _sockets_at(port: int) -> Iterator[socket.socket]:
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):  # Other threads open and close files meanwhile.
            # Closing a copy of any other file would release this process's locks on it.
            if not stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                continue
            # The type's flag keeps a default timeout from changing a socket that is not ours.
            kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
            with socket.socket(type=kind, fileno=os.dup(int(name))) as each:
                if each.family in _MACOS_BOUND_IF and each.getsockname()[1] == port:
                    yield each


def _peer_of(each: socket.socket) -> str | None:
    with suppress(OSError):
        return str(each.getpeername()[0])
    return None


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
