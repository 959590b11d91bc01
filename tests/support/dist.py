"""The files that `make dist` makes, and what the README tells users to do with them."""

import sys

from support import ROOT, run
from support.manual import blocks
from support.releases import VERSION

REGISTRY = "registry.example/team"
CLI = f"kubectl-tensor-{VERSION}-linux-amd64.tar.gz"
CHART = f"tensor-operator-{VERSION}.tgz"
WHEEL = f"tensor_operator-{VERSION}-py3-none-any.whl"
SDIST = f"tensor_operator-{VERSION}.tar.gz"
SBOM = f"tensor-operator-{VERSION}.cdx.json"
IMAGES = {name: f"tensor-{name}-{VERSION}-image.tar" for name in ("operator", "worker", "driver")}
README = blocks(ROOT / "README.md")
MANIFEST = next(text for language, text in README if language == "yaml")
MODEL = next(text for language, text in README if "cluster.fit" in text)


def new_venv(folder, *requirements):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", *requirements, timeout=900)
    return folder / "bin/python"
