"""The README's commands and the Dockerfile's builder stage, on a Debian that has nothing else."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import PLAIN, ROOT, chart, cluster, run
from support.kube import LOCAL_CLUSTER
from support.manifests import template
from support.releases import VERSION

pytestmark = [pytest.mark.full, pytest.mark.bare]
TOOLS = Path(os.environ["TOOLS_DIR"])
HOUR = 3600
# These say how this network reaches package registries, and nothing about its tools.
NETWORK = {
    name: value
    for name, value in os.environ.items()
    if name.lower().endswith("_proxy") or name in ("SSL_CERT_FILE", "PIP_CERT", "PIP_INDEX_URL")
}
# This machine's compiler cache saves time, and holds results only for its own LANG.
INHERITED = NETWORK | {"CCACHE_DIR": "/ccache", "LANG": os.environ.get("LANG", "C")}
# No process under chroot may make a user namespace, which the local cluster needs.
PIVOT = """set -e
mount --bind . . && cd "$PWD"
for folder in dev proc sys; do mount --rbind /$folder $folder; done
mount --bind "$0" ccache
pivot_root . mnt && umount --lazy /mnt
cd /source && exec "$@"
"""


@pytest.fixture
def scratch():
    folder = TOOLS / "bare-machine"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def debian(scratch):
    """The smallest Debian, with make, that trusts the CAs which this machine was told to."""
    kept = TOOLS / "debian"
    if not kept.exists():
        run(ROOT / "hack/install-packages", "debootstrap")
        run(
            "debootstrap",
            "--variant=minbase",
            "--include=make",
            "bookworm",
            scratch / "new",
            timeout=HOUR,
        )
        (scratch / "new").rename(kept)
    run("cp", "--archive", kept, scratch / "root")
    run(
        "cp",
        "-RL",
        "--parents",
        "/etc/hosts",
        "/etc/resolv.conf",
        "/usr/local/share/ca-certificates",
        scratch / "root",
    )
    return scratch / "root"


def copy_checkout(to):
    files = run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).stdout
    to.mkdir()
    run("xargs", "-0", "cp", "--archive", "--parents", "-t", to, input=files, cwd=ROOT)


def test_make_is_all_that_the_readme_needs(debian):
    copy_checkout(debian / "source")
    (debian / "ccache").mkdir()
    variables = INHERITED | {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root"}

    def inside(command):
        enter = ("unshare", "--mount", "sh", "-c", PIVOT, os.environ["CCACHE_DIR"])
        return run(*enter, "sh", "-ec", command, cwd=debian, env=variables, timeout=HOUR)

    inside("! command -v micromamba && ! command -v conda && ! command -v python3")
    # As on GitHub's runners, a fresh Miniconda would stop to ask about its terms of service.
    inside("printf '#!/bin/sh\\nexit 1' >/usr/bin/conda && chmod +x /usr/bin/conda")
    demo = inside("make demo")
    assert "Keras accuracy" in demo.stdout and "Cleaning up" in demo.stdout
    assert "Installing py-rattler" in demo.stderr and "fetching and unpacking" in demo.stderr
    inside("make test-tools")
    inside("make dist GPU=no && tar -xf build/dist/kubectl-tensor-*.tar.gz -C /usr/bin")
    rendered = inside("rm -r /var/tmp/* && kubectl-tensor render -f examples/cluster.yaml")
    assert "name: demo-ps-0" in rendered.stdout


def test_the_builder_stages_images_train_with_stock_tensorflow(debian, scratch, kube):
    def buildah(*arguments):
        store = ("--root", scratch / "store", "--runroot", scratch / "run", "--storage-driver=vfs")
        environment = NETWORK | {"PATH": "/usr/sbin:/usr/bin"}
        return run("buildah", *store, *arguments, env=environment, timeout=HOUR).stdout.strip()

    base = buildah("from", "scratch")
    buildah("add", base, debian, "/")
    buildah("config", *(f"--env={name}={value}" for name, value in INHERITED.items()), base)
    buildah("commit", "--rm", base, "localhost/debian:local")
    copy_checkout(scratch / "source")

    def build(stage, *flags):
        archive = scratch / "image.tar"
        buildah(
            *("bud", "--isolation=chroot", "--format=docker", f"--target={stage}", *flags),
            *(
                "--build-arg=BASE=localhost/debian:local",
                f"--volume={os.environ['CCACHE_DIR']}:/ccache",
            ),
            f"--tag=docker-archive:{archive}:localhost/built-{stage}:{VERSION}",
            scratch / "source",
        )
        run(LOCAL_CLUSTER, "load", archive)
        archive.unlink()
        return f"localhost/built-{stage}:{VERSION}"

    images = {"image": "operator", "workerImage": "worker", "gpuWorkerImage": "gpu-worker"}
    images["driverImage"] = "driver"
    images = {value: build(stage) for value, stage in images.items()}
    chart.install(*(f"--set={value}={image}" for value, image in images.items()))
    try:
        ps = {"name": "ps", "replicas": 1, "template": template(image=images["gpuWorkerImage"])}
        kube.apply(cluster(ps, {"replicas": 2}, tls=PLAIN))
        kube.wait()
        assert kube.pods()[0]["spec"]["containers"][0]["image"] == images["workerImage"]
        spec = scratch / "cluster.json"
        spec.write_text(kube.get("configmap", "demo-membership")["data"]["cluster.json"])
        program = (sys.executable, ROOT / "examples/train_digits.py", spec)
        printed = run(LOCAL_CLUSTER, "client", *program).stdout
        assert float(printed.partition("held-out accuracy:")[2].split()[0]) >= 0.95
    finally:
        chart.uninstall()
