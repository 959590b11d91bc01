"""Fixtures that several folders share. Each folder is named for what its tests need.

A real Kubernetes starts only when a test asks for it. With CLUSTER_REUSE=1, tests use the one from
`make up`.
"""

import os
import shutil
import tarfile
from contextlib import closing

import pytest
from support import ROOT, Kube, run
from support.browser import Browser
from support.dist import CLI, REGISTRY
from support.kube import LOCAL_CLUSTER, REUSE, new_namespace
from support.loopback import NO_CLOUD
from support.page import SCREENSHOTS

os.environ.setdefault("CLUSTER_PORT", "16443" if REUSE else "16444")
os.environ.setdefault("CLUSTER_DIR", "/var/tmp/local-cluster" + ("" if REUSE else "-tests"))
os.environ["KUBECONFIG"] = os.environ["CLUSTER_DIR"] + "/kubeconfig"
os.environ |= NO_CLOUD

ON_JAX = os.environ.get("KERAS_BACKEND") == "jax"
# With KERAS_BACKEND=jax, these files of tests/loopback run too, beside those in on_jax/.
OF_EITHER_BACKEND = ("fit", "fit_changes", "grammar", "kinds", "link", "load", "resume")
# These need what hack/test-keras-hub or hack/test-gpu-image installs, and run only when named.
collect_ignore = ["loopback/test_keras_hub.py", "loopback/test_sweeps.py", "pods/test_gpu_image.py"]


@pytest.fixture(scope="session")
def kubernetes_node():
    if not REUSE:
        run(LOCAL_CLUSTER, "up")
    yield
    if not REUSE:
        run(LOCAL_CLUSTER, "down")


@pytest.fixture
def namespace(request, kubernetes_node):
    with new_namespace(request.node.name) as name:
        yield name


@pytest.fixture(scope="module")
def module_namespace(request, kubernetes_node):
    with new_namespace(request.node.path.stem) as name:
        yield name


@pytest.fixture
def kube(namespace):
    return Kube(namespace)


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    SCREENSHOTS.mkdir(exist_ok=True)
    with closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.errors.clear()
    chromium.prefer("light")
    yield chromium
    chromium.open("about:blank")


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    settings = {"REGISTRY": REGISTRY, "RELEASE_URL": "https://files.example/v"}
    command = ("hack/with-tools", "driver,build,dist", "hack/dist")
    run(*command, cwd=ROOT, env=os.environ | settings, timeout=900)
    folder = shutil.move(ROOT / "build/dist", tmp_path_factory.mktemp("release") / "dist")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def cli(dist):
    with tarfile.open(dist / CLI) as archive:
        archive.extractall(dist.parent / "cli", filter="data")
    return dist.parent / "cli"


def pytest_ignore_collect(collection_path):
    """Leaves out the files of the other backend, as Keras has one backend in a process."""
    if collection_path.name.startswith("test_") and not collection_path.match("pods/*"):
        is_of_jax = "on_jax" in collection_path.parts
        is_shared = collection_path.stem.removeprefix("test_") in OF_EITHER_BACKEND
        return (is_of_jax != ON_JAX and not is_shared) or None


def pytest_collection_modifyitems(config, items):
    """Leaves out the other backend's tests, and puts those that trace many models last.

    Keras never frees their functions, and TensorFlow sends every function to each task that joins.
    """
    others = [it for it in items if ON_JAX and it.get_closest_marker("tensorflow")]
    config.hook.pytest_deselected(items=others)
    items[:] = [it for it in items if it not in others]
    late = {it.path for it in items if "shared_cluster" in it.fixturenames}
    items.sort(key=lambda it: it.path in late)
