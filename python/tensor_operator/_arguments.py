"""Checks the arguments that several calls share, and turns NumPy's numbers into Python's."""

import math
import re
import threading
from numbers import Integral, Real

_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def check_names(**names: str | None) -> None:
    """Refuses a name that is no DNS label, as names go into commands, URLs and DNS queries."""
    for field, name in names.items():
        if name is not None and not (isinstance(name, str) and _LABEL.fullmatch(name)):
            raise ValueError(
                f"{field} must be up to 63 lower-case letters, digits and inner dashes,"
                f" not {name!r}"
            )


def count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def seconds(timeout: object) -> float:
    """A timeout as a float, with infinity for None."""
    if timeout is None:
        return math.inf
    if isinstance(timeout, bool) or not isinstance(timeout, Real) or math.isnan(timeout):
        raise ValueError(f"timeout must be a number of seconds or None, not {timeout!r}")
    return float(timeout)


def for_threads(timeout: float) -> float | None:
    """A timeout as locks and queues take it: None for no limit, as they refuse infinity."""
    return max(0.0, timeout) if timeout < threading.TIMEOUT_MAX / 2 else None
