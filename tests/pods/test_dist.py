"""A release, installed and used by someone who has its files and no checkout."""

import os
import re
import sys

import pytest
from support import ROOT, chart, eventually, run
from support.dist import CHART, IMAGES, MANIFEST, MODEL, REGISTRY, WHEEL, new_venv
from support.kube import LOCAL_CLUSTER
from support.releases import VERSION

pytestmark = pytest.mark.bare


@pytest.fixture(scope="module", autouse=True)
def released_images(dist, installed_operator):
    for name in ("operator", "worker"):
        run(LOCAL_CLUSTER, "load", dist / IMAGES[name])


@pytest.fixture
def no_crds():
    run("kubectl", "delete", "-f", ROOT / "crds", "--ignore-not-found")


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
