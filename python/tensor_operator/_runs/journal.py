"""The files on a run's volume from which one call of `fit` or `evaluate` can be played back.

Each call has a folder. `entries` lists, in order, what the workers returned. A `read-N` file holds
large variables that the program looked at, and `snapshot` holds the state after so many steps.
Replacing the snapshot is what commits: entries from after it are dropped when the call goes on.
Entries are pickled, so the names of this module and of their classes must stay.
"""

from __future__ import annotations

import logging
import os
import pickle
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

# This is one slice of a variable, as the arrays that hold it.
Contents = Sequence[object]
_ENTRIES, _SNAPSHOT, _OFFSET_BYTES = "entries", "snapshot", 8

log = logging.getLogger("tensor_operator")


class Value(NamedTuple):
    """A variable at one moment. `slice` gives each of its `parts`, by number."""

    parts: int
    slice: Callable[[int], Contents]


# Variables are known by the order in which the call's programs first used them.
Values = Mapping[int, Value]


class Stepped(NamedTuple):
    """An entry for a step that has ended. Programs are numbered in the order of first use."""

    program: int
    results: Contents


class Raised(NamedTuple):
    """An entry for a step that was not taken, but raised an error that its caller handles."""

    error: Exception


class Read(NamedTuple):
    """An entry for variables that the program fetched: small ones here, the others in a file."""

    small: Mapping[int, Sequence[Contents]]
    file: str | None


Entry = Stepped | Raised | Read


@dataclass(frozen=True)
class Snapshot:
    steps: int
    values: Values


class Journals:
    """All of a run's journals, which share a limit on their bytes. Thread-safe.

    Args:
        on_caught_up: Is called once nothing is left to play back.
    """

    def __init__(self, folder: Path, most_bytes: int, on_caught_up: Callable[[], None]) -> None:
        self._folder, self.most_bytes, self.on_caught_up = folder, most_bytes, on_caught_up
        self._lock = threading.Lock()
        self._calls = Counter[str]()
        self._unplayed = {it.parent for it in folder.glob(f"*/{_SNAPSHOT}")}
        self._bytes = sum(it.stat().st_size for it in folder.glob("*/*"))

    @property
    def has_any_to_play(self) -> bool:
        return bool(self._unplayed)

    def open(self, identity: str) -> Journal:
        """Opens a call's journal. Calls of one identity are told apart by their order."""
        with self._lock:
            self._calls[identity] += 1
            return Journal(self, self._folder / f"{identity}-{self._calls[identity]}")

    def note_played(self, folder: Path) -> None:
        with self._lock:
            self._unplayed.discard(folder)
        if not self._unplayed:
            self.on_caught_up()

    def account(self, size: int) -> None:
        """Counts bytes that are about to be written, or with a negative size have been freed."""
        with self._lock:
            self._bytes += size
            if size > 0 and self._bytes > self.most_bytes:
                raise OSError(f"they would take over {self.most_bytes / 1e9:.2g} GB")


class Journal:
    """One call's journal: first read, then written by its own thread. Its caller holds a lock."""

    def __init__(self, journals: Journals, folder: Path) -> None:
        self._journals, self._folder = journals, folder
        folder.mkdir(parents=True, exist_ok=True)
        self.snapshot = self._load(_SNAPSHOT) or Snapshot(0, {})
        self.committed = self.snapshot.steps  # The volume has a snapshot of so many steps.
        self._file = (folder / _ENTRIES).open("a+b")
        self._file.seek(0)
        self._taken_bytes, self.next = 0, self._read_entry()  # `take` moves on from this one.
        self._unwritten: list[Entry] = []
        self._writer, self._writing = ThreadPoolExecutor(1, "journal"), Future[None]()
        self._writing.set_result(None)
        self._has_failed = False

    def take(self) -> None:
        self._taken_bytes, self.next = self._file.tell(), self._read_entry()

    def _read_entry(self) -> Entry | None:
        # What follows the snapshot may have been cut short.
        with suppress(EOFError, pickle.UnpicklingError):
            entry: Entry = pickle.load(self._file)
            return entry
        return None

    def values_in(self, read: Read) -> Iterator[tuple[int, Value, str | None]]:
        """Each variable, with the file that it is in. Those of a dropped file are left out."""
        for number, slices in read.small.items():
            yield number, Value(len(slices), slices.__getitem__), None
        if read.file and (stored := self._load(read.file)):
            yield from ((number, it, read.file) for number, it in stored.values.items())

    def end_playback(self, steps: int) -> None:
        """Drops every entry that has not been taken."""
        if steps < self.committed:
            self._remove(_SNAPSHOT)  # It belongs to steps that this process has not followed.
        self.committed, self.snapshot = min(steps, self.committed), Snapshot(0, {})
        self._file.truncate(self._file.seek(self._taken_bytes))
        self._journals.note_played(self._folder)

    @property
    def is_idle(self) -> bool:
        return self._writing.done()

    def append(self, entry: Entry) -> None:
        if not self._has_failed:
            self._unwritten.append(entry)

    def store(self, file: str, values: Values) -> None:
        self._write(lambda: self._save(file, Snapshot(0, values)))

    def commit(self, snapshot: Snapshot) -> None:
        entries, self._unwritten = self._unwritten, []

        def write() -> None:
            self._put(self._file, entries)
            _flush(self._file)
            self._save(_SNAPSHOT, snapshot)
            self.committed = snapshot.steps

        self._write(write)

    def drop(self, files: Iterable[str]) -> None:
        for file in files:
            self._writer.submit(self._remove, file)

    def close(self) -> None:
        self._writer.shutdown()
        with suppress(OSError):
            self._file.close()
        self._journals.note_played(self._folder)

    def _write(self, action: Callable[[], None]) -> None:
        """Queues a write. After a failure the training goes on, with no more snapshots."""

        def attempt() -> None:
            try:
                if not self._has_failed:
                    action()
            except OSError as error:
                self._has_failed = True
                log.warning(
                    "no more snapshots of this call are kept (%s), so a lost pod would take every"
                    " step after its first %d again; start the run with more `storage`",
                    error,
                    self.committed,
                )

        self._writing.result()
        self._writing = self._writer.submit(attempt)

    def _put(self, file: IO[bytes], items: Iterable[object]) -> list[int]:
        """Appends pickled items to a file, and returns where each starts."""
        starts, at = [], file.tell()
        for item in items:
            data = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
            starts.append(at)
            at += file.write(data)
            self._journals.account(len(data))
        return starts

    def _save(self, name: str, snapshot: Snapshot) -> None:
        """Replaces a file atomically with the slices, then their index, and last its offset."""
        draft = self._folder / "draft"
        self._remove(draft.name)
        try:
            with draft.open("wb") as file:
                index = {
                    number: self._put(file, map(it.slice, range(it.parts)))
                    for number, it in snapshot.values.items()
                }
                (start,) = self._put(file, [(snapshot.steps, index)])
                file.write(start.to_bytes(_OFFSET_BYTES, "big"))
                _flush(file)
            freed = self._size_of(name)
            draft.replace(self._folder / name)
            self._journals.account(-freed)
        finally:
            self._remove(draft.name)

    def _load(self, name: str) -> Snapshot | None:
        path = self._folder / name

        def item_at(start: int) -> Contents:
            with path.open("rb") as file:
                file.seek(start)
                item: Contents = pickle.load(file)
                return item

        def value(starts: Sequence[int]) -> Value:
            return Value(len(starts), lambda at: item_at(starts[at]))

        if not path.exists():
            return None
        with path.open("rb") as file:
            file.seek(-_OFFSET_BYTES, os.SEEK_END)
            file.seek(int.from_bytes(file.read(), "big"))
            steps, index = pickle.load(file)
        return Snapshot(steps, {number: value(it) for number, it in index.items()})

    def _size_of(self, name: str) -> int:
        path = self._folder / name
        return path.stat().st_size if path.exists() else 0

    def _remove(self, name: str) -> None:
        self._journals.account(-self._size_of(name))
        (self._folder / name).unlink(missing_ok=True)


def _flush(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
