"""Shuts all others out of this process's TensorFlow server, which runs any code for anyone.

TensorFlow always listens on every interface, so its socket is found and tied to loopback. Tasks
call it through the gateway's tunnels, which end on loopback. On Linux, the socket also drops
whatever does not come from one port, which this process holds and no other user can bind.
"""

import ctypes
import functools
import ipaddress
import os
import socket
import stat
import struct
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress

from ..._errors import ClusterError

_POLL_SECONDS = 0.02
_SO_ATTACH_FILTER = 26
_MACOS_FIRST_USER = 501
_MACOS_BOUND_IF = {
    socket.AF_INET: (socket.IPPROTO_IP, 25),
    socket.AF_INET6: (socket.IPPROTO_IPV6, 125),
}


def obstacle() -> str | None:
    """Why the server could not be confined here, if so."""
    if sys.platform == "linux":
        return None
    if sys.platform != "darwin":
        return f"On {sys.platform} its port cannot be closed to other machines; use Linux or WSL"
    users = subprocess.run(["/bin/ps", "-Aouid="], capture_output=True, text=True).stdout.split()
    if any(int(it) >= _MACOS_FIRST_USER and int(it) != os.getuid() for it in users):
        return "On macOS its port cannot be closed to the other user who is logged in; use Linux"
    return None


def check_system(need: str) -> None:
    """Refuses to go on where the server could not be confined. Call it before any port opens."""
    if cause := obstacle():
        raise ClusterError(
            f"{need} needs a TensorFlow server in this process, which runs any code that it is"
            f" sent. {cause}, or keep to fit, evaluate, predict and functions that only read"
            " variables"
        )


def source_port() -> int | None:
    """The port from which alone the server takes connections."""
    return int(_held_port().getsockname()[1]) if sys.platform == "linux" else None


@functools.cache
def _held_port() -> socket.socket:
    """The socket that reserves the source port, which only this user's processes can share."""
    has_both = socket.has_dualstack_ipv6()
    held = socket.socket(socket.AF_INET6 if has_both else socket.AF_INET)
    if has_both:
        held.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    held.bind(("", 0))
    # Set earlier, this could have it given a port that another of the user's processes holds.
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return held


def confine(port: int) -> bool:
    """Ties the server at this port to loopback, and returns whether it is listening yet."""
    listeners = 0
    for each in _sockets_at(port):
        if _peer_of(each) is None:
            listeners += 1
            _tie(each, port)
    # Someone may have connected in the moment that it was open.
    for each in _sockets_at(port):
        if (peer := _peer_of(each)) and not _is_ours(*peer):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
    return listeners > 0


def confine_when_it_listens(port: int) -> None:
    """Confines, in the background, a server that a strategy will start later."""

    def watch() -> None:
        while not confine(port):
            time.sleep(_POLL_SECONDS)

    threading.Thread(target=watch, name="loopback", daemon=True).start()


def _tie(listener: socket.socket, port: int) -> None:
    try:
        if sys.platform == "darwin":
            listener.setsockopt(*_MACOS_BOUND_IF[listener.family], socket.if_nametoindex("lo0"))
        else:
            _filter(listener, _held_port().getsockname()[1])
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except OSError as error:
        warnings.warn(
            f"TensorFlow listens on port {port} of every interface, and runs any code that it is"
            f" sent; close that port with a firewall, as this system refused to: {error}",
            RuntimeWarning,
            stacklevel=1,
        )


def _filter(listener: socket.socket, source: int) -> None:
    """Attaches a classic BPF program, which is given each packet's TCP header."""
    load_source_port, skip_unless_ours = (0x28, 0, 0, 0), (0x15, 0, 1, source)
    keep, drop = (0x06, 0, 0, 2**32 - 1), (0x06, 0, 0, 0)
    steps = [struct.pack("HBBI", *it) for it in (load_source_port, skip_unless_ours, keep, drop)]
    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)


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


def _peer_of(each: socket.socket) -> tuple[str, int] | None:
    with suppress(OSError):
        address, port, *_ = each.getpeername()
        return address, port
    return None


def _is_ours(address: str, port: int) -> bool:
    is_loopback = ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    return is_loopback and source_port() in (None, port)
