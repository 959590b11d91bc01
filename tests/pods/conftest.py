"""Gives the local Kubernetes our images and the chart, and a failed test its namespace's state."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support import ROOT, Kube, chart, run
from support.kube import LOCAL_CLUSTER, REUSE


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.pods)


@pytest.fixture(scope="session")
def images(kubernetes_node):
    for name in () if REUSE else ("operator", "worker"):
        run(LOCAL_CLUSTER, "load", ROOT / f"build/images/tensor-{name}.tar")


@pytest.fixture(scope="module", autouse=True)
def installed_operator(request, images):
    """The chart, except for modules marked `bare`, which get the CRDs at most."""
    if request.node.get_closest_marker("bare"):
        chart.uninstall()
    elif not chart.is_installed():
        chart.install()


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
