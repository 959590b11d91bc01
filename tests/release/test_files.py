"""The files that `make dist` makes: their checksums, versions and notices."""

import json
import os
import re
import shutil
import tarfile

import pytest
import yaml
from support import ROOT, run
from support.dist import (
    CHART,
    CLI,
    IMAGES,
    MANIFEST,
    REGISTRY,
    SBOM,
    SDIST,
    WHEEL,
    new_venv,
)
from support.releases import VERSION


def unpack_image(file, folder):
    with tarfile.open(file) as image:
        (manifest,) = json.load(image.extractfile("manifest.json"))
        for layer in manifest["Layers"]:
            with tarfile.open(fileobj=image.extractfile(layer)) as files:
                files.extractall(folder, filter="data")
        return manifest["RepoTags"], json.load(image.extractfile(manifest["Config"]))


def test_every_file_is_there_with_its_checksum(dist):
    files = {CLI, CHART, WHEEL, SDIST, SBOM, "install.yaml", "tensor.yaml", *IMAGES.values()}
    assert {file.name for file in dist.iterdir()} == files | {"SHA256SUMS"}
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=dist).stdout
    assert set(checked.splitlines()) == {f"{name}: OK" for name in files}

    named = re.findall(r"build/dist/([^\s;]+)", (ROOT / "README.md").read_text())
    assert len(named) > 2 and all(list(dist.glob(pattern)) for pattern in named)

    krew = yaml.safe_load((dist / "tensor.yaml").read_text())["spec"]
    (linux,) = krew["platforms"]
    assert (krew["version"], linux["uri"]) == (f"v{VERSION}", f"https://files.example/v/{CLI}")
    assert f"{linux['sha256']}  {CLI}" in (dist / "SHA256SUMS").read_text()
    shown = yaml.safe_load(run("helm", "show", "chart", dist / CHART).stdout)
    assert shown["version"] == shown["appVersion"] == VERSION
    # This release has no GPU image, so its chart names none. test_gpu_image.py has one that does.
    assert (
        yaml.safe_load(run("helm", "show", "values", dist / CHART).stdout)["gpuWorkerImage"] == ""
    )


@pytest.mark.parametrize(
    ("name", "programs", "owed"),
    [
        ("operator", ["tensor-operator", "tensor-gateway"], ["Christopher M. Kohlhoff"]),
        ("worker", ["tensor-worker"], ["The TensorFlow Authors", "Eigen", "LLVM"]),
    ],
)
def test_an_image_reports_the_version_and_carries_its_notices(dist, name, programs, owed):
    root = dist.parent / name
    tags, config = unpack_image(dist / IMAGES[name], root)
    assert (tags, config["architecture"]) == ([f"{REGISTRY}/tensor-{name}:{VERSION}"], "amd64")
    notices = (root / "usr/share/doc/THIRD-PARTY-NOTICES.txt").read_text()
    uses = {
        it["ref"]: it["dependsOn"] for it in json.loads((dist / SBOM).read_text())["dependencies"]
    }
    for program in programs:
        (root / "usr/local/bin" / program).chmod(0o755)
        reported = run("chroot", root, f"/usr/local/bin/{program}", "--version").stdout
        assert reported.split()[0] == VERSION
        assert len(uses[program]) > 10
        assert [it for it in uses[program] if it not in notices] == []
    assert [it for it in [*owed, "LESSER GENERAL PUBLIC LICENSE"] if it not in notices] == []
    shutil.rmtree(root)


def test_the_driver_image_has_the_package_and_its_notices(dist):
    wanted = ("THIRD-PARTY-NOTICES.txt", "site-packages/tensor_operator/__init__.py")
    with tarfile.open(dist / IMAGES["driver"]) as image:
        (manifest,) = json.load(image.extractfile("manifest.json"))
        with tarfile.open(fileobj=image.extractfile(manifest["Layers"][0])) as files:
            package, notices = (
                files.extractfile(it).read() for it in files if it.name.endswith(wanted)
            )
    assert manifest["RepoTags"] == [f"{REGISTRY}/tensor-driver:{VERSION}"]
    assert f'__version__ = "{VERSION}"'.encode() in package
    listed = json.loads((dist / SBOM).read_text())["dependencies"]
    uses = next(it["dependsOn"] for it in listed if it["ref"] == "tensor-driver")
    assert any("/keras@" in it for it in uses)
    assert [it for it in uses if it.encode() not in notices] == []


def test_the_cli_runs_where_there_is_no_other_file(cli, tmp_path):
    shutil.copy(cli / "kubectl-tensor", tmp_path)
    for folder in ("proc", "tmp"):
        (tmp_path / folder).mkdir()

    def alone(*arguments, **options):
        jail = ("unshare", "--pid", "--fork", "--mount-proc", "--root", tmp_path)
        environment = {"PATH": os.environ["PATH"]}
        return run(*jail, "/kubectl-tensor", *arguments, env=environment, **options)

    assert alone("--version").stdout == f"{VERSION}\n"
    assert "name: demo-gateway" in alone("render", "-f", "-", input=MANIFEST).stdout
    assert alone("render", "-f", "missing", check=False).returncode == 1
    assert list((tmp_path / "tmp").iterdir()) == []
    assert os.environ["TOOLS_DIR"].encode() not in (cli / "kubectl-tensor").read_bytes()
    assert "libcsv" in (cli / "THIRD-PARTY-NOTICES.txt").read_text()


@pytest.mark.full
@pytest.mark.parametrize("source", ["sdist", "git"])
def test_the_package_also_installs_from(dist, tmp_path, source):
    where = dist / SDIST if source == "sdist" else f"git+{ROOT.as_uri()}#subdirectory=python"
    python = new_venv(tmp_path / "venv", where)
    program = "from tensor_operator import __version__, create; print(__version__)"
    assert run(python, "-c", program, cwd=tmp_path).stdout == f"{VERSION}\n"
