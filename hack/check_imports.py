"""Fails on an import in the Python package that points the wrong way: check_imports.py FOLDER."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

# Any part may import these, which need no TensorFlow.
BASICS = {"__version__", "_arguments", "_change_lock", "_errors", "_progress", "_version_range"}
TENSORFLOW = {"_packing", "_tensorflow"}
# This has what else each part may import. `start` and `attach` must work without TensorFlow.
ALLOWED = {
    **{it: set[str]() for it in BASICS | TENSORFLOW},
    "_gateway": set(),
    "_kube": {"_gateway"},
    "_runs": {"_gateway", "_kube"},
    "_run": {"_kube", "_runs"},
    "_scheduling": {"_gateway"},
    "_graph": TENSORFLOW,
    "_jax": {*TENSORFLOW, "_graph"},
    "_transport": {*TENSORFLOW, "_gateway", "_graph", "_jax", "_scheduling"},
    "_keras": {*TENSORFLOW, "_graph", "_jax", "_runs", "_transport"},
    "_checkpoint": {*TENSORFLOW, "_keras"},
    "_connection": {
        *TENSORFLOW,
        "_gateway",
        "_jax",
        "_keras",
        "_runs",
        "_scheduling",
        "_transport",
    },
    "_cluster": {
        *TENSORFLOW,
        "_checkpoint",
        "_connection",
        "_gateway",
        "_keras",
        "_runs",
        "_scheduling",
        "_transport",
    },
    "__init__": {"_cluster", "_kube", "_run", "_runs", "_transport"},
    "__main__": {"_run", "_runs"},
}


def imported_parts(file: Path, package: Path) -> Iterator[tuple[int, str]]:
    """Each part of the package that a file imports, after the number of that line."""
    folders = [package.name, *file.relative_to(package).parent.parts]
    for node in ast.walk(ast.parse(file.read_text())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        base: list[str] = []
        if isinstance(node, ast.ImportFrom):
            base = folders[: len(folders) - node.level + 1] if node.level else []
            base += node.module.split(".") if node.module else []
        for path in (base + it.name.split(".") for it in node.names):
            if path[0] == package.name and path[1:]:
                yield node.lineno, path[1]


def faults(package: Path) -> Iterator[str]:
    for file in sorted(package.rglob("*.py")):
        part = file.relative_to(package).parts[0].removesuffix(".py")
        if part not in ALLOWED:
            yield f"{file}: give {part} a row in {Path(__file__).name}"
            continue
        for line, other in imported_parts(file, package):
            if other not in {part, *BASICS, *ALLOWED[part]}:
                yield f"{file}:{line}: {part} may not import {other}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
