"""The releases of TensorFlow, Keras or JAX whose private calls this package is tested with."""

import re
import warnings
from typing import NamedTuple


def release_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


class VersionRange(NamedTuple):
    """A library's oldest and newest supported releases, as major and minor numbers."""

    library: str
    oldest: tuple[int, int]
    newest: tuple[int, int]

    def __str__(self) -> str:
        return "{}.{} to {}.{}".format(*self.oldest, *self.newest)

    def has(self, version: str) -> bool:
        return self.oldest <= release_of(version) <= self.newest

    def check(self, version: str) -> None:
        """Refuses an older release, and warns of a newer one."""
        if release_of(version) < self.oldest:
            raise RuntimeError(
                f"tensor_operator needs {self.library} {self}, and this program has {self.library}"
                f" {version}; pip install --upgrade {self.library.lower()}"
            )
        if not self.has(version):
            self.warn(version)

    def warn(self, version: str) -> None:
        uses = f"tensor_operator uses private calls of {self.library} {self}"
        warnings.warn(f"{uses}, and is untested with {version}", RuntimeWarning, stacklevel=2)
