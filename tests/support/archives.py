"""Archives that no honest program would make."""

import io
import tarfile


def archive_of(members):
    """By name, each is a file's bytes, or else the path that it is a link to."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(contents, bytes):
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))
            else:
                member.type, member.linkname = tarfile.SYMTYPE, str(contents)
                archive.addfile(member)
    return file.getvalue()
