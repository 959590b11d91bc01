"""Keeps arrays that are needed only after a fault, or not yet, out of this process's memory."""

import io
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import IO, TypeVar, cast

T = TypeVar("T")
_IN_MEMORY_BYTES = 16 * 2**20


class Spool:
    """A temporary file with no name, which lasts for as long as anything in it is needed."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.size = 0

    def put(self, value: T) -> Callable[[], T]:
        """Returns a function that reads the value back."""
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            self.size += len(data)
            read = self._written(data) if self.size > _IN_MEMORY_BYTES else None
        load = read or io.BytesIO(data).getvalue
        return lambda: cast(T, pickle.loads(load()))

    def _written(self, data: bytes) -> Callable[[], bytes] | None:
        """Writes data to the file, and returns its reader, or None if the disk has no room."""
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            file, start, size = self._file, self._file.seek(0, io.SEEK_END), len(data)
            if file.write(data) != size:
                return None
        except OSError:
            return None

        def read() -> bytes:
            with self._lock:
                file.seek(start)
                return file.read(size)

        return read
