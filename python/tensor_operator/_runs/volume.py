"""A run's volume: where each thing lies on it, and a program that serves it to the user's machine.

That machine sends this very file to the pod, so it uses only the standard library, and an old run's
image needs to know nothing of a new package. The names here are stored, and must not change.
"""

import json
import os
import select
import sys
import tarfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOUNT = "/volume"
ARCHIVE = "folder.tar.gz"  # This is the script's folder, as it was shipped.
WORK = "work"  # The script runs in this copy of it.
EARLIER_WORK = "earlier-work"  # A lost pod's copy stays until the new one has caught up.
SHIPPED = "shipped.json"  # This has each shipped file's stamp, which shows what the script wrote.
LOG, PROGRESS, ENDED = "log", "progress.json", "ended"
JOURNALS, PACKAGES, HELD_BACK = "journals", "packages", "held-back"
# Whoever reads the volume locks this, in the pod's own /tmp, so that the pod does not end too soon.
IN_USE = "/tmp/.volume-in-use"
_IDLE_SECONDS = 60
_POLL_SECONDS = 0.2
_BEAT_SECONDS = 2
_CHUNK_BYTES = 2**20


def stamps(folder: Path) -> dict[str, list[int]]:
    """The size and the time of each file under a folder. Links are not followed."""
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, it) for it in names):
            with suppress(FileNotFoundError):
                if not path.is_symlink() and path.is_file():
                    stat = path.stat()
                    found[path.relative_to(folder).as_posix()] = [stat.st_size, stat.st_mtime_ns]
    return found


def replace_text(path: Path, text: str) -> None:
    """Replaces a file atomically and durably, so that no reader or later pod sees a part of it."""
    with (draft := path.with_name(f"{path.name}.draft")).open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def is_in_use() -> bool:
    import fcntl

    with open(IN_USE, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _read_json(path: Path) -> object:
    return json.loads(path.read_text()) if path.exists() else None


def put(volume: Path, size: str) -> None:
    with (draft := volume / "draft").open("wb") as file:
        while left := int(size) - file.tell():
            if not file.write(sys.stdin.buffer.read(min(left, _CHUNK_BYTES))):
                sys.exit("the upload was cut short")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(volume / ARCHIVE)


def results(volume: Path) -> None:
    """Prints the total size of the files that the script wrote, and then an archive of them."""
    folder = volume / (EARLIER_WORK if (volume / EARLIER_WORK).exists() else WORK)
    shipped = _read_json(volume / SHIPPED)
    written = {
        name: stamp
        for name, stamp in stamps(folder).items()
        if isinstance(shipped, dict) and shipped.get(name) != stamp and "__pycache__" not in name
    }
    print(sum(size for size, _ in written.values()), flush=True)
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", dereference=True) as archive:
        for name in sorted(written):
            with suppress(FileNotFoundError):
                archive.add(folder / name, name)


def _lines_from(path: Path, offset: int) -> Iterator[tuple[list[str], int]]:
    """Whole lines, with the offset after them. A negative one counts from the end."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        if offset < 0 and file.seek(max(0, path.stat().st_size + offset)):
            file.readline()
        offset = max(offset, file.tell())
        while True:
            file.seek(offset)
            if not (lines := [it for it in file.readlines(_CHUNK_BYTES) if it.endswith(b"\n")]):
                return
            offset += sum(map(len, lines))
            yield [it[:-1].decode(errors="replace") for it in lines], offset


def watch(volume: Path, start: str, follows: str) -> None:
    """Prints a line of JSON for each piece of the log from `start` on, and for the progress."""
    offset, progress, printed_at = int(start) if start else None, None, 0.0
    while True:
        has_ended = (volume / ENDED).exists()
        for lines, end in _lines_from(volume / LOG, offset) if offset is not None else ():
            print(json.dumps({"lines": lines, "offset": (offset := end)}), flush=True)
        before, progress = progress, _read_json(volume / PROGRESS)
        if progress != before or has_ended or time.monotonic() > printed_at + _BEAT_SECONDS:
            print(json.dumps({"progress": progress, "ended": has_ended}), flush=True)
            printed_at = time.monotonic()
        # Standard input ends when the user's machine has gone.
        if has_ended or not follows or select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            return


def idle() -> None:
    """Keeps a pod that only holds the volume alive, for as long as someone uses it."""
    while is_in_use() or time.time() < os.path.getmtime(IN_USE) + _IDLE_SECONDS:
        time.sleep(1)


def main(command: str, *arguments: str) -> None:
    import fcntl

    if command == "idle":
        return idle()
    with open(IN_USE, "a") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        try:
            globals()[command](Path(MOUNT), *arguments)
        finally:
            os.utime(IN_USE)


if __name__ == "__main__":
    main(*sys.argv[1:])
