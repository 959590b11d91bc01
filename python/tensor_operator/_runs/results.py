"""Writes the files that come from a run into a folder on the user's machine."""

import secrets
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, cast

from .._errors import ClusterError

_CHUNK_BYTES = 2**20


def unpack(stream: IO[bytes], folder: Path, on_bytes: Callable[[int], object]) -> list[Path]:
    """Extracts an archive's regular files, each atomically, and returns their paths.

    Raises:
        ClusterError: A path in the archive leaves the folder, also by a link that lies there.
    """
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in filter(tarfile.TarInfo.isreg, archive):
            try:
                path = folder / tarfile.data_filter(member, str(folder)).name
            except tarfile.FilterError as error:
                raise ClusterError(f"refusing the run's file {member.name!r}: {error}") from None
            # In a/../../b, making the folders would go outside even if the file comes back in.
            path = path.resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                raise IsADirectoryError(f"{path} is a folder, and the run has a file there")
            draft = path.with_name(f".download-{secrets.token_hex(4)}")
            try:
                with cast(IO[bytes], archive.extractfile(member)) as source, draft.open("xb") as to:
                    while chunk := source.read(_CHUNK_BYTES):
                        on_bytes(to.write(chunk))
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            written.append(path)
    return written
