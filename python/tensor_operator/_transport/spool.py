"""Keeps arrays that are needed only after a fault, or not yet, out of this process's memory."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar, cast

T = TypeVar("T")
_IN_MEMORY_BYTES = 16 * 2**20


class Spool:
    """A temporary file with no name, which lasts for as long as anything in it is needed."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        self.size = 0
        weakref.finalize(self, self._file.close)

    def put(self, value: T) -> Callable[[], T]:
        """Returns a function that reads the value back."""
        with self._lock:
            self._file.seek(start := self.size)
            pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
            self.size = self._file.tell()

        def get() -> T:
            with self._lock:
                self._file.seek(start)
                return cast(T, pickle.load(self._file))

        return get
