"""The lock that keeps tracing apart from changes to the tasks of TensorFlow's cluster.

A task that was being added during a trace would never be sent the new function.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _ChangeLock:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._held = threading.local()

    def __enter__(self) -> None:
        self._lock.acquire()
        self._held.times = getattr(self._held, "times", 0) + 1

    def __exit__(self, *_: object) -> None:
        self._held.times -= 1
        self._lock.release()

    @contextmanager
    def released(self) -> Iterator[None]:
        """Lets a trace wait for a change, as it must when it makes the first variable on `ps`."""
        times = range(getattr(self._held, "times", 0))
        for _ in times:
            self.__exit__()
        try:
            yield
        finally:
            for _ in times:
                self.__enter__()


change_lock = _ChangeLock()
