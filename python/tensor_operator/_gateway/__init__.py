"""The way to the gateway: the port-forward, the tunnels, reports and the membership watch.

It all runs in a child process, because some TensorFlow calls hold the GIL while they wait for the
network, which threads of this process could then not serve.
"""

from .client import GatewayClient, View
from .route import Route

__all__ = ["GatewayClient", "Route", "View"]
