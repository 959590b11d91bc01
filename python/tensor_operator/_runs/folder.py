"""Chooses which files of a script's folder are shipped, and packs them."""

import logging
import os
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from pathspec import GitIgnoreSpec
from pathspec.pattern import Pattern

MOST_BYTES, MOST_FILES = 256 * 10**6, 20_000
_NAMED = 5
_ADVICE = "list what the script does not need in .gitignore, and keep large data in a bucket"

log = logging.getLogger("tensor_operator")


class _Rule(NamedTuple):
    """One line of a .gitignore in `folder`."""

    folder: Path
    line: str
    pattern: Pattern

    @property
    def ignores(self) -> bool:
        return bool(self.pattern.include)

    def names(self, path: Path, is_folder: bool) -> bool:
        """Whether it matches this very path. The library also matches all that lies under one."""
        stem, name = self.line.removesuffix("/"), path.name
        if "/" in stem:
            name = path.relative_to(self.folder).as_posix()
            if "**" not in stem and name.count("/") != stem.lstrip("/").count("/"):
                return False
        is_for_folders = stem != self.line
        return (is_folder or not is_for_folders) and bool(
            self.pattern.match_file(name + "/" * is_for_folders)
        )


def files_to_ship(script: Path, also: Sequence[Path] = ()) -> list[Path]:
    """Lists files, folders and links. The script and `also` are shipped even if Git ignores them.

    Raises:
        ValueError: They are too many or too large.
    """
    root, found = script.parent, dict.fromkeys([script, *also])
    if Path(os.path.expanduser("~")).resolve().is_relative_to(root):
        raise ValueError(
            f"shipping {root} would take your home directory along, with its keys; move"
            f" {script.name} into a folder of its own"
        )
    for path in _walk(root, root, _rules_above(root)):
        found[path] = None
        if len(found) > MOST_FILES:
            raise ValueError(
                f"{root} has over {MOST_FILES:,} files, the most that are shipped; the search"
                f" ended in {path.parent}; {_ADVICE}"
            )
    sizes = {it: it.lstat().st_size for it in found if not it.is_dir()}
    if (total := sum(sizes.values())) > MOST_BYTES:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_NAMED]
        named = ", ".join(f"{it.relative_to(root)} ({sizes[it] / 1e6:,.1f} MB)" for it in largest)
        raise ValueError(
            f"{root} has {total / 1e6:,.0f} MB, and at most {MOST_BYTES / 1e6:.0f} MB are shipped."
            f" Its largest files are {named}; {_ADVICE}"
        )
    return sorted(found)


def pack(root: Path, paths: Sequence[Path], file: IO[bytes]) -> None:
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as archive:
        for path in paths:
            member = archive.gettarinfo(path, path.relative_to(root).as_posix())
            if member.issym():  # An absolute link would lead nowhere in the pod.
                member.linkname = Path(os.path.relpath(path.resolve(), path.parent)).as_posix()
            if member.isreg():
                with path.open("rb") as contents:
                    archive.addfile(member, contents)
            else:
                archive.addfile(member)


def _walk(root: Path, folder: Path, above: Sequence[_Rule]) -> Iterator[Path]:
    rules = [*above, *_read(folder / ".gitignore", folder)]
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        if _is_private(path) or _is_ignored(path, is_folder, rules):
            continue
        if path.is_symlink() and not path.resolve().is_relative_to(root):
            log.warning("%s is not shipped, as it is a link that leaves the script's folder", path)
        elif is_folder:
            yield path
            yield from _walk(root, path, rules)
        elif path.is_symlink() or path.is_file():
            yield path


def _is_private(path: Path) -> bool:
    """Whether it is never shipped: Git's own, a file of secrets, or an environment of Python."""
    name = path.name.lower()
    if name in (".git", ".env", ".envrc", "__pycache__") or name.startswith(".env."):
        return True
    return any(os.path.exists(path / it) for it in ("pyvenv.cfg", "conda-meta"))


def _is_ignored(path: Path, is_folder: bool, rules: Sequence[_Rule]) -> bool:
    """Whether Git ignores a path. The last rule that matches decides."""
    return next((it.ignores for it in reversed(rules) if it.names(path, is_folder)), False)


def _rules_above(root: Path) -> list[_Rule]:
    """The rules that the enclosing Git repository has for this folder."""
    top = next((it for it in (root, *root.parents) if (it / ".git").exists()), root)
    parents = [it for it in reversed(root.parents) if it.is_relative_to(top)]
    files = [(top / ".git/info/exclude", top), *((it / ".gitignore", it) for it in parents)]
    return [rule for it in files for rule in _read(*it)]


def _read(file: Path, folder: Path) -> list[_Rule]:
    text = file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else ""
    if "\0" in text:  # Git would pass over it, and we would ship what it is meant to keep here.
        raise ValueError(f"{file} must be saved as UTF-8, and seems to be UTF-16")
    rules = []
    for line in text.splitlines():
        with suppress(ValueError):  # Git too passes over a line that is no pattern.
            for pattern in GitIgnoreSpec.from_lines([line]).patterns:
                if pattern.include is not None:
                    rules.append(_Rule(folder, line.removeprefix("!").rstrip(" "), pattern))
    return rules
