"""Starts a real Kubernetes for the tests. With CLUSTER_REUSE=1, uses the one from `make up`."""

import contextlib
import os
import re
import secrets
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, Kube, chart, eventually, run
from harness.kube import call

REUSE = bool(os.environ.get("CLUSTER_REUSE"))
os.environ.setdefault("CLUSTER_PORT", "16443" if REUSE else "16444")
os.environ.setdefault("CLUSTER_DIR", "/var/tmp/local-cluster" + ("" if REUSE else "-tests"))
os.environ["KUBECONFIG"] = os.environ["CLUSTER_DIR"] + "/kubeconfig"
os.environ |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(scope="session")
def kubernetes_node():
    if not REUSE:
        run(ROOT / "e2e/up", "--bare")
    yield
    if not REUSE:
        run(ROOT / "e2e/local-cluster", "down")


@pytest.fixture(scope="module", autouse=True)
def installed_operator(request, kubernetes_node):
    """The chart, except for modules marked `bare`, which get the CRDs at most."""
    if request.node.get_closest_marker("bare"):
        chart.uninstall()
    elif not chart.is_installed():
        chart.install()


@contextlib.contextmanager
def new_namespace(hint):
    name = re.sub("[^a-z0-9]+", "-", hint.lower().removeprefix("test_"))[:24].strip("-")
    name += "-" + secrets.token_hex(3)
    assert call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})[0] == 201
    eventually(lambda: Kube(name).get("serviceaccount", "default"), "default ServiceAccount")
    yield name
    call("DELETE", f"/api/v1/namespaces/{name}")
    # The namespace would take five seconds to start on these, while the next test needs the CPU.
    for kind in ("tc", "deployment"):
        call("DELETE", Kube(name).path(kind))
    call("DELETE", Kube(name).path("pod"), {"gracePeriodSeconds": 1})


@pytest.fixture
def namespace(request, installed_operator):
    with new_namespace(request.node.name) as name:
        yield name


@pytest.fixture(scope="module")
def module_namespace(request, installed_operator):
    with new_namespace(request.node.path.stem) as name:
        yield name


@pytest.fixture
def kube(namespace):
    return Kube(namespace)


def new_volume():
    """A folder that pods can mount and write to."""
    folder = Path(tempfile.mkdtemp(dir=Path(os.environ["CLUSTER_DIR"]).parent, prefix="volume-"))
    folder.chmod(0o777)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


volume = pytest.fixture(new_volume, name="volume")
module_volume = pytest.fixture(new_volume, name="module_volume", scope="module")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    name = item.funcargs.get("namespace") or item.funcargs.get("module_namespace")
    if report.failed and call.when == "call" and name:
        report.sections.append(("namespace " + name, Kube(name).describe()))
        log = Kube(chart.RELEASE).kubectl("logs", "deploy/" + chart.RELEASE, check=False).stdout
        report.sections.append(("operator", "\n".join(x for x in log.splitlines() if name in x)))
    return report
