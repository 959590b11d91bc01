"""The GPU image as a release has it, in pods with no GPU. Only hack/test-gpu-image runs these."""

import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from support import ROOT, chart, cluster, run
from support.kube import LOCAL_CLUSTER, call
from support.manifests import template
from support.models import TARGETS, X, stack, state_of
from support.releases import VERSION

pytestmark = pytest.mark.bare
IMAGE = f"localhost/tensor-gpu-worker:{VERSION}"
PINS = dict(
    re.findall(r"^(\S+)==(\S+)$", (ROOT / "hack/environments/gpu-wheels.txt").read_text(), re.M)
)
GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}


@pytest.fixture(scope="module")
def dist():
    run("hack/with-tools", "driver,build,dist", "hack/dist", cwd=ROOT, timeout=900)
    yield ROOT / "build/dist"
    shutil.rmtree(ROOT / "build/dist")


@pytest.fixture(scope="module")
def released(dist, installed_operator):
    """The release's chart with its defaults, on a node that claims to have GPUs."""
    for name in ("operator", "worker", "gpu-worker"):
        archive = dist / f"tensor-{name}-{VERSION}-image.tar"
        run(LOCAL_CLUSTER, "load", archive, timeout=900)
    (node,) = run("kubectl", "get", "nodes", "-o", "name").stdout.split()
    claim = {"status": {it: {"nvidia.com/gpu": "4"} for it in ("capacity", "allocatable")}}
    path = f"/api/v1/nodes/{node.removeprefix('node/')}/status"
    assert call("PATCH", path, claim, "application/merge-patch+json")[0] == 200
    chart.install(chart=dist / f"tensor-operator-{VERSION}.tgz")
    yield
    chart.uninstall()


def test_the_image_has_its_notices_and_nothing_to_build_with(dist):
    with tarfile.open(dist / f"tensor-gpu-worker-{VERSION}-image.tar") as image:
        (manifest,) = json.load(image.extractfile("manifest.json"))
        (layer,) = manifest["Layers"]
        with tarfile.open(fileobj=image.extractfile(layer)) as files:
            names = {it.name for it in files if it.isfile()}
            notices = files.extractfile("usr/share/doc/THIRD-PARTY-NOTICES.txt").read().decode()
    assert manifest["RepoTags"] == [IMAGE]
    assert {it for it in names if not re.search(r"\.so(\.\d\w*)*$", it)} == {
        "etc/ssl/certs/ca-certificates.crt",
        "usr/local/bin/tensor-worker",
        "usr/local/cuda/bin/ptxas",
        "usr/local/cuda/nvvm/libdevice/libdevice.10.bc",
        "usr/share/doc/THIRD-PARTY-NOTICES.txt",
    }
    sbom = json.loads((dist / f"tensor-operator-{VERSION}.cdx.json").read_text())
    uses = {it["ref"]: it["dependsOn"] for it in sbom["dependencies"]}
    assert {f"pkg:pypi/{name}@{it}" for name, it in PINS.items()} < {*uses["tensor-gpu-worker"]}
    assert not [it for it in uses["tensor-worker"] if "nvidia" in it]
    owed = [*uses["tensor-gpu-worker"], *uses["libtensor-s3.so"], "BoringSSL", "NVIDIA CORPORATION"]
    assert [it for it in owed if it not in notices] == []


def test_a_job_that_asks_for_a_gpu_trains_and_compiles_in_it(released, kube, caplog):
    kube.apply(cluster({"replicas": 2, "template": template(**GPU)}, gateway=True))
    kube.wait()
    assert {it["spec"]["containers"][0]["image"] for it in kube.pods().values()} == {IMAGE}
    assert f'"tensorflow":"{PINS["tensorflow"]}"' in kube.kubectl("logs", "demo-worker-0").stdout
    ours, theirs = stack(), stack()
    options = {"batch_size": 20, "epochs": 3, "shuffle": False, "verbose": 0}
    with tensor_operator.connect("demo", namespace=kube.namespace) as connection:
        connection.fit(ours, X, TARGETS, shards=2, **options)
        compiled = tf.function(lambda x: tf.reduce_sum(x * x), jit_compile=True)
        assert connection.submit(compiled, tf.constant([3.0, 4.0])).result() == 25
    theirs.fit(X, TARGETS, **options)
    for found, expected in zip(state_of(ours), state_of(theirs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert "different kinds" not in caplog.text


def test_tensorflow_finds_and_loads_nvidias_files(released, kube, volume):
    package = Path(os.environ["GPU_WHEELS"], "tensorflow")
    flags = ["-std=c++17", "-DNDEBUG", "-shared", "-fPIC", "-isystem", package / "include"]
    run("g++", *flags, ROOT / "tests/support/plugins/cuda_probe.cc", "-o", volume / "probe.so")
    pod = template(
        env=[{"name": "TENSOR_PLUGIN_DIR", "value": "/plugins"}],
        volumeMounts=[{"name": "plugins", "mountPath": "/plugins"}],
        **GPU,
    )
    pod["spec"]["volumes"] = [{"name": "plugins", "hostPath": {"path": str(volume)}}]
    kube.apply(cluster({"template": pod}))
    kube.wait()
    said = dict(re.findall(r"probe: (\S+): (.*)", kube.kubectl("logs", "demo-worker-0").stdout))
    assert {"CUDA", "libdevice", "PTX", "libcudnn_ops.so.9", "libnvJitLink.so.12"} < said.keys()
    assert {what: status for what, status in said.items() if status != "OK"} == {}
