"""Says whether this package and a gateway are of one release."""

from .. import __version__
from .route import Route


def mismatch(route: Route, gateway: str | None) -> str | None:
    """What to tell the user, unless the versions differ in their third number at most."""
    if gateway and gateway.split(".")[:2] == __version__.split(".")[:2]:
        return None
    return (
        f"the gateway of {route} is version {gateway or '0.2 or earlier'}, and this package is"
        f" {__version__}; install the operator and the package from one release"
    )
