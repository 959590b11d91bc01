"""What `make dist` makes, used as by someone who has those files and no checkout."""

import json
import os
import re
import shutil
import sys
import tarfile

import pytest
import yaml
from harness import ROOT, chart, eventually, run
from harness.manual import blocks
from harness.releases import VERSION

pytestmark = pytest.mark.bare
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


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    settings = {"REGISTRY": REGISTRY, "RELEASE_URL": "https://files.example/v"}
    command = ("hack/with-tools", "driver,build,dist", "hack/dist")
    run(*command, cwd=ROOT, env=os.environ | settings, timeout=900)
    folder = shutil.move(ROOT / "build/dist", tmp_path_factory.mktemp("release") / "dist")
    for name in ("operator", "worker"):
        run(ROOT / "e2e/local-cluster", "load", folder / IMAGES[name])
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def cli(dist):
    with tarfile.open(dist / CLI) as archive:
        archive.extractall(dist.parent / "cli", filter="data")
    return dist.parent / "cli"


@pytest.fixture
def no_crds():
    run("kubectl", "delete", "-f", ROOT / "crds", "--ignore-not-found")


def new_venv(folder, *requirements):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", *requirements, timeout=900)
    return folder / "bin/python"


def unpack_image(file, folder):
    with tarfile.open(file) as image:
        (manifest,) = json.load(image.extractfile("manifest.json"))
        for layer in manifest["Layers"]:
            with tarfile.open(fileobj=image.extractfile(layer)) as files:
                files.extractall(folder, filter="data")
        return manifest["RepoTags"], json.load(image.extractfile(manifest["Config"]))


def run_the_readmes_cluster(kube):
    # At zero, it would have no pod of the worker's image.
    kube.kubectl("apply", "-f", "-", input=MANIFEST.replace("minReplicas: 0", "minReplicas: 1"))
    kube.settle(1)
    kube.wait()
    assert {pod["spec"]["containers"][0]["image"] for pod in kube.list("pod")} == {
        f"{REGISTRY}/tensor-{name}:{VERSION}" for name in ("operator", "worker")
    }
    notes = kube.get("service", "demo-gateway")["metadata"]["annotations"]
    assert notes["tensor-operator.dev/driver-image"] == f"{REGISTRY}/tensor-driver:{VERSION}"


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
    # This release has no GPU image, so its chart names none. gpu_image.py has one that does.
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


def test_install_yaml_needs_no_helm(dist, cli, kube, no_crds):
    run("kubectl", "apply", "-f", dist / "install.yaml")
    try:
        run("kubectl", "wait", "crd", "--all", "--for=condition=Established")
        run_the_readmes_cluster(kube)
        on_path = os.environ | {"PATH": f"{cli}:{os.environ['PATH']}"}
        assert (
            "worker-0"
            in run("kubectl", "tensor", "status", "demo", "-n", kube.namespace, env=on_path).stdout
        )
        completed = run(
            "kubectl", "__complete", "tensor", "-n", kube.namespace, "status", "", env=on_path
        )
        assert completed.stdout.split()[0] == "demo"
    finally:
        run("kubectl", "delete", "-f", dist / "install.yaml")


@pytest.mark.parametrize("tensorflow", ["ours", pytest.param("PyPI's", marks=pytest.mark.full)])
def test_the_chart_and_the_wheel_train_the_readmes_model(dist, kube, no_crds, tmp_path, tensorflow):
    if tensorflow == "ours":
        run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, dist / WHEEL)
        python = sys.executable
    else:
        python = new_venv(tmp_path / "venv", f"{dist / WHEEL}[tensorflow]")
    chart.install(chart=dist / CHART)
    try:
        run_the_readmes_cluster(kube)
        program = MODEL.replace('connect("demo")', f'connect("demo", namespace="{kube.namespace}")')
        program += "print(tensor_operator.__version__, tensor_operator.__file__)"
        printed = run(python, "-c", program, cwd=tmp_path).stdout
        assert re.search(rf"(?s)Epoch 2/2.*^{VERSION} {tmp_path}", printed, re.M)
        assert (tmp_path / "model.keras").exists()
    finally:
        kube.kubectl("delete", "tc", "demo")
        eventually(lambda: not kube.list("pod"), "end of the pods")
        chart.uninstall()


@pytest.mark.full
@pytest.mark.parametrize("source", ["sdist", "git"])
def test_the_package_also_installs_from(dist, tmp_path, source):
    where = dist / SDIST if source == "sdist" else f"git+{ROOT.as_uri()}#subdirectory=python"
    python = new_venv(tmp_path / "venv", where)
    program = "from tensor_operator import __version__, create; print(__version__)"
    assert run(python, "-c", program, cwd=tmp_path).stdout == f"{VERSION}\n"
