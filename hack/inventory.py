"""Says which third-party packages end up in our programs, from what those really load.

inventory.py notices PROGRAM...         their licence texts
inventory.py sbom VERSION PROGRAM...    a CycloneDX document

The program tensor-driver stands for that image, which holds a whole environment. A worker that
loads the wheels of hack/with-gpu-wheels is listed as tensor-gpu-worker, with all of those.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from importlib.metadata import Distribution, distribution, distributions
from pathlib import Path
from urllib.parse import quote

DRIVER = "tensor-driver"
# No loader shows header-only libraries, or what is added when an image or the CLI is packed.
IN_EVERY_PROGRAM = ["cli11", "cpp-httplib", "fmt", "nlohmann_json", "spdlog"]
ALSO_IN = {
    "tensor-operator": ["ca-certificates"],
    "tensor-gateway": ["asio"],
    "tensor-worker": ["ca-certificates"],
    "kubectl-tensor": ["asio"],
}
LICENCE_FILE = re.compile(r"share/licenses/.*|LICENSE|THIRD_PARTY\w*")
# GCC's exception and Debian's copyright files refer to these, and do not quote them.
COMMON = [
    Path("/usr/share/common-licenses", name) for name in ("GPL-2", "GPL-3", "LGPL-2.1", "MPL-2.0")
]
# TensorFlow's own list of what it is built from leaves this out.
REMARKS = dict.fromkeys(
    ["libtensorflow", "tensorflow"],
    "It holds Eigen, under MPL-2.0. TensorFlow's source names the version.",
)
WHEELS_LICENCE_FILE = re.compile(
    r".*\.dist-info/licenses/.*|tensorflow/(include/LICENSE|THIRD_PARTY_NOTICES\.txt)"
)
# Its authors have put it in the public domain.
WITHOUT_LICENCE = {"libsqlite"}


@dataclass(frozen=True, order=True)
class Package:
    name: str
    version: str
    licence: str
    purl: str
    texts: tuple[Path, ...]


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


@cache
def conda_packages(environment: str) -> dict[str | Path, Package]:
    """By name, and by the path of each of their files. Those without files are left out."""
    prefix = Path(os.environ[f"{environment}_PREFIX"])
    found: dict[str | Path, Package] = {}
    for file in (prefix / "conda-meta").glob("*.json"):
        record = json.loads(file.read_text())
        name, version = record["name"], record["version"]
        texts = sorted(it for it in file.with_suffix(".licenses").rglob("*") if it.is_file())
        texts += [prefix / it for it in record["files"] if LICENCE_FILE.fullmatch(it)]
        purl = f"pkg:conda/{name}@{version}?build={record['build']}&channel=conda-forge"
        package = Package(name, version, record.get("license", ""), purl, tuple(texts))
        files = [prefix.resolve() / it for it in record["files"]]
        found |= dict.fromkeys([name, *files] if files else [], package)
    return found


def debian_package(name: str, licence: str) -> Package:
    version = output("dpkg-query", "--show", "--showformat=${Version}", f"{name}:amd64")
    system = output("sh", "-c", ". /etc/os-release && printf %s $ID")
    purl = f"pkg:deb/{system}/{name}@{quote(version)}"
    return Package(name, version, licence, purl, (Path("/usr/share/doc", name, "copyright"),))


def staticx() -> Package:
    """Its loader is the first part of the CLI's one file."""
    installed = distribution("staticx")
    texts = tuple(Path(it.locate()) for it in installed.files or [] if "LICENSE" in it.name)
    licence = "GPL-2.0-or-later WITH Bootloader-exception"
    return Package(
        "staticx", installed.version, licence, f"pkg:pypi/staticx@{installed.version}", texts
    )


def wheel_package(wheel: Distribution) -> Package:
    name, files = wheel.name, wheel.files or []
    texts = tuple(Path(it.locate()) for it in files if WHEELS_LICENCE_FILE.fullmatch(str(it)))
    stated = wheel.metadata.get("License-Expression") or wheel.metadata["License"]
    licence = stated.replace(" ", "-")  # TensorFlow's says "Apache 2.0".
    return Package(name, wheel.version, licence, f"pkg:pypi/{name}@{wheel.version}", texts)


@cache
def libraries_of(program: Path) -> list[Path]:
    return list(map(Path, re.findall(r"=> (/\S+)", output("ldd", program))))


def is_from_wheel(library: Path) -> bool:
    return "GPU_WHEELS" in os.environ and library.is_relative_to(os.environ["GPU_WHEELS"])


def name_of(program: Path) -> str:
    is_for_gpus = program.name != DRIVER and any(map(is_from_wheel, libraries_of(program)))
    return "tensor-gpu-worker" if is_for_gpus else program.name


def packages_of(program: Path) -> set[Package]:
    if program.name == DRIVER:
        return {*conda_packages("DRIVER").values(), debian_package("libc6", "LGPL-2.1-or-later")}
    conda = conda_packages("BUILD")
    found = {conda[name] for name in IN_EVERY_PROGRAM + ALSO_IN.get(program.name, [])}
    found.add(debian_package("libc6", "LGPL-2.1-or-later"))
    if program.name == "kubectl-tensor":
        found |= {debian_package("libcsv-dev", "LGPL-2.1-or-later"), staticx()}
    for library in libraries_of(program):
        if is_from_wheel(library):
            found.update(map(wheel_package, distributions(path=[os.environ["GPU_WHEELS"]])))
        elif library.resolve() in conda:
            found.add(conda[library.resolve()])
        elif f"/{library.name}\n" not in output("dpkg-query", "--listfiles", "libc6:amd64"):
            sys.exit(f"{program} loads {library}, which is from no package that we know of")
    return found


def notices(programs: list[Path]) -> str:
    parts = [
        "This distribution holds the third-party software below, unmodified. Its source is that of"
        " the package named beside each, from conda-forge, Debian, Ubuntu or PyPI."
    ]
    for package in sorted(set().union(*map(packages_of, programs))):
        if not package.texts and package.name not in WITHOUT_LICENCE:
            sys.exit(
                f"there is no licence text for {package.name}; delete its environment in TOOLS_DIR"
            )
        parts.append(
            f"{'=' * 80}\n{package.name} {package.version}, {package.licence}\n{package.purl}"
        )
        parts += filter(None, [REMARKS.get(package.name)])
        parts += dict.fromkeys(it.read_text(errors="replace") for it in package.texts)
    parts += [f"{'=' * 80}\n{it.name}\n\n{it.read_text()}" for it in COMMON]
    return "\n\n".join(parts)


def sbom(version: str, programs: list[Path]) -> str:
    uses = {name_of(program): sorted(packages_of(program)) for program in programs}
    ours = [{"type": "application", "bom-ref": it, "name": it, "version": version} for it in uses]
    theirs = [
        {
            "type": "library",
            "bom-ref": it.purl,
            "name": it.name,
            "version": it.version,
            "purl": it.purl,
            "licenses": [{"expression": it.licence}],
        }
        for it in sorted(set().union(*uses.values()))
    ]
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "metadata": {
            "component": {"type": "application", "name": "tensor-operator", "version": version}
        },
        "components": [*ours, *theirs],
        "dependencies": [
            {"ref": name, "dependsOn": [it.purl for it in each]} for name, each in uses.items()
        ],
    }
    return json.dumps(document, indent=2)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["notices", *files]:
            print(notices(list(map(Path, files))))
        case ["sbom", release, *files]:
            print(sbom(release, list(map(Path, files))))
        case _:
            sys.exit(__doc__)
