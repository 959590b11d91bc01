"""Decides which of a journal's copies of the weights nobody needs any more. No I/O.

EarlyStopping and ModelCheckpoint look at every weight in most epochs, and each look replaces the
one before. So a long training need not keep them all.
"""

from collections.abc import Hashable, Set
from dataclasses import dataclass, field


@dataclass
class _File:
    size: int
    # These are its readers, each with the step of its last look. None stands for any other code.
    readers: dict[Hashable, int] = field(default_factory=dict)


class Retention:
    """Tracks who read each file. It keeps `spare_bytes` anyway, for code that reads old copies."""

    def __init__(self, spare_bytes: int) -> None:
        self._spare_bytes = spare_bytes
        self._files: dict[str, _File] = {}

    def add(self, file: str, size: int) -> None:
        self._files.setdefault(file, _File(0)).size += size

    def note(self, file: str, reader: Hashable, step: int) -> None:
        self._files[file].readers[reader] = step

    def take_spent(self, committed: int, current: Set[str]) -> list[str]:
        """The files that may go.

        Args:
            committed: A playback reaches this step, so a later look replaces nothing yet.
            current: These files hold a variable's present value.
        """
        latest: dict[Hashable, int] = {}
        for reader, step in (it for file in self._files.values() for it in file.readers.items()):
            if reader is not None and step < committed:
                latest[reader] = max(step, latest.get(reader, 0))
        spent, size = [], sum(it.size for it in self._files.values())
        for name, file in list(self._files.items()):
            is_replaced = all(step < latest.get(it, 0) for it, step in file.readers.items())
            if size > self._spare_bytes and is_replaced and name not in current:
                spent.append(name)
                size -= self._files.pop(name).size
        return spent
