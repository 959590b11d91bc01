"""Checks names before they go into a command, a URL or a DNS query."""

import re

_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def check_names(**names: str | None) -> None:
    for field, name in names.items():
        if name is not None and not _LABEL.fullmatch(name):
            raise ValueError(
                f"{field} must be up to 63 lower-case letters, digits and inner dashes,"
                f" not {name!r}"
            )
