"""The releases that users may have installed, each built from git by its own Makefile."""

import os
from pathlib import Path

import yaml

from support.kube import ROOT, run

VERSION = yaml.safe_load((ROOT / "helm/Chart.yaml").read_text())["version"]
# Add each new release here, and the upgrade test covers it.
RELEASES = {
    "0.1.0": "307b2baa85e5abf25e65a058815a34e46b3792c8",
    "0.2.0": "615a44a3d1c74feb0df7fd54eebb3798ebacff53",
}


def build(version):
    """Returns the release's source tree, with its programs and images. Later calls reuse it."""
    commit = RELEASES[version]
    folder = Path(os.environ["TOOLS_DIR"]) / "releases" / commit
    source = folder / "source"
    if not (source / ".git").exists():
        known = run("git", "cat-file", "-e", commit, cwd=ROOT, check=False).returncode == 0
        assert known, f"this clone lacks the release {version}; run `git fetch --unshallow`"
        run("git", "clone", "--no-checkout", ROOT, source)
    run("git", "checkout", "--force", commit, cwd=source)
    # The release gets tools of its own, because it may name other libraries than we do today.
    environment = os.environ | {"TOOLS_DIR": str(folder / "tools")}
    programs = "tensor-operator tensor-gateway tensor-worker kubectl-tensor c-api-client"
    run("make", "images", f"TARGETS={programs}", cwd=source, env=environment, timeout=3600)
    return source
