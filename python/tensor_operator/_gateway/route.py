"""Decides how to reach a cluster's gateway."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from .._arguments import check_names
from .._errors import ClusterError

GATEWAY_PORT = 8080
# Any user of this machine can connect to a port-forward, so ours leads to a port that wants a key.
KEYED_PORT = 8079
_HOST_AND_PORT = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(\d{1,5})")


@dataclass(frozen=True)
class Route:
    """The way to one cluster's gateway: an address, or else a port-forward by kubectl."""

    name: str
    namespace: str | None = None
    gateway: str | None = None  # HOST:PORT; without it, `kubectl` opens a port-forward.
    kubectl: tuple[str, ...] = ()  # The program, and the options that choose the namespace.
    # In a pod there is no port-forward to drop, so TensorFlow dials a gateway without TLS itself.
    direct: bool = False
    context: str | None = None
    tls: str | None = None  # A folder of certificates.
    # A run that has lost its pod is work under way, which goes on with a gateway of any release.
    is_resuming: bool = False
    who: Mapping[str, str] | None = None  # A run gives the gateway its name and its starter's.

    @staticmethod
    def choose(
        name: str,
        namespace: str | None,
        context: str | None,
        gateway: str | None,
        environ: Mapping[str, str] = os.environ,
        tls: str | os.PathLike[str] | None = None,
    ) -> "Route":
        check_names(name=name, namespace=namespace)
        if tls is not None:
            if not isinstance(tls, str | os.PathLike) or not os.path.isdir(os.path.expanduser(tls)):
                raise ValueError(
                    f"tls must be a folder with ca.crt, tls.crt and tls.key, not {tls!r}"
                )
            tls = os.path.abspath(os.path.expanduser(tls))
        route = partial(Route, name, namespace, context=context, tls=tls)
        if gateway is not None:
            match = _HOST_AND_PORT.fullmatch(gateway)
            if not match or not 0 < int(match[2]) < 65536:
                raise ValueError(f"gateway must be HOST:PORT, not {gateway!r}")
            return route(gateway)
        if in_pod(context, environ):
            return route(service_address(name, namespace), direct=True)
        kubectl = shutil.which("kubectl", path=environ.get("PATH"))
        if kubectl is None:
            raise ClusterError(
                "kubectl is not on PATH, and outside a pod it opens the port-forward;"
                " install it, or pass gateway='HOST:PORT'"
            )
        options = {"namespace": namespace, "context": context}
        return route(
            kubectl=(kubectl, *(f"--{it}={value}" for it, value in options.items() if value))
        )

    def command(self, *words: str) -> list[str]:
        program, *options = self.kubectl
        return [program, *words, *options]

    def __str__(self) -> str:
        where = f" in namespace {self.namespace!r}" if self.namespace else ""
        return f"cluster {self.name!r}{where}"


def in_pod(context: str | None, environ: Mapping[str, str] = os.environ) -> bool:
    """Whether to use the cluster around this process. A kubeconfig means another is meant."""
    if "KUBERNETES_SERVICE_HOST" not in environ or context or environ.get("KUBECONFIG"):
        return False
    return not os.path.exists(os.path.join(environ.get("HOME", "/"), ".kube", "config"))


def service_address(cluster: str, namespace: str | None) -> str:
    """The gateway's HOST:PORT, as a pod dials it."""
    domain = f".{namespace}.svc" if namespace else ""
    return f"{cluster}-gateway{domain}:{GATEWAY_PORT}"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
