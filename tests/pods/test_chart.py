"""Installing, upgrading and removing the chart."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from support import ROOT, busybox, chart, cluster, eventually, run
from support.kube import LOCAL_CLUSTER
from support.manifests import template, version

pytestmark = pytest.mark.bare
CRD = "crd/tensorclusters.tensor-operator.dev"


@pytest.fixture(autouse=True)
def nothing_installed(installed_operator):
    run("kubectl", "delete", "-f", ROOT / "crds", "--ignore-not-found")
    yield
    chart.uninstall()


def node(*command):
    return run(LOCAL_CLUSTER, "enter", *command)


def test_kubectl_first_then_two_releases_under_any_domain(kube):
    run("kubectl", "apply", "-f", ROOT / "crds")
    notes = chart.install().stdout
    assert "worker-0.demo.tensor-operator.svc:2222" in notes and "port-forward service/" in notes
    chart.install(namespace=kube.namespace)

    # A Custom task starts only once its peer's address resolves.
    kube.apply(cluster({"replicas": 2, **busybox()}))
    kube.wait()
    domain = os.environ.get("CLUSTER_DOMAIN", "cluster.local")
    host = f"worker-1.demo.{kube.namespace}.svc"
    assert host + ":2222" in kube.get("configmap", "demo-membership")["data"]["cluster.json"]
    found = run(LOCAL_CLUSTER, "client", "getent", "hosts", host).stdout.split()
    assert found == [kube.pods()[1]["status"]["podIP"], f"{host}.{domain}"]
    chart.uninstall(namespace=kube.namespace)

    for role, verb, answer in [
        ("view", "get", "yes"),
        ("view", "create", "no"),
        ("admin", "create", "yes"),
    ]:
        kube.kubectl("create", "rolebinding", role + verb, "--clusterrole", role, "--user", role)
        asked = kube.kubectl("auth", "can-i", verb, "tensorclusters", "--as", role, check=False)
        assert asked.stdout.strip() == answer


def test_new_images_restart_the_gateway_alone_and_an_uninstall_spares_clusters(kube, tmp_path):
    """test_upgrade.py, which takes longer, upgrades from the real releases."""
    chart.install()
    run("kubectl", "apply", "-f", ROOT / "crds")
    kube.apply(cluster({"replicas": 2}, gateway=True))
    kube.wait()

    def pods(selector=""):
        listed = kube.list("pod", selector)
        return {pod["metadata"]["uid"]: pod["status"]["containerStatuses"] for pod in listed}

    before = pods("tensor-operator.dev/component=task")
    newer = Path(shutil.copytree(ROOT / "helm", tmp_path / "helm"))
    crd = newer / "crd-files/tensorclusters.yaml"
    crd.write_text(crd.read_text().replace("The cluster that you want.", "A newer one."))
    for name in ("operator", "worker"):
        tags = [f"localhost/tensor-{name}:{tag}" for tag in ("dev", "next")]
        node("ctr", "--namespace", "k8s.io", "images", "tag", "--force", *tags)
    images = "image=localhost/tensor-operator:next,workerImage=localhost/tensor-worker:next"
    images += ",imagePullSecret=registry"
    chart.install("--set", images, chart=newer)

    assert "A newer one." in run("kubectl", "get", CRD, "-o", "json").stdout
    eventually(
        lambda: kube.get("tp", "demo-worker")["status"]["newerWorkerImage"].endswith(":next")
    )
    kube.apply(cluster({"replicas": 3}, gateway=True))
    kube.settle(3)
    assert before.items() <= pods().items()
    assert kube.pods()[2]["spec"]["containers"][0]["image"].endswith(":dev")
    (gateway,) = kube.list("pod", "tensor-operator.dev/component=gateway")
    assert gateway["spec"]["containers"][0]["image"].endswith(":next")

    kube.apply(cluster({"replicas": 1, "template": version(2), "drainSeconds": 0}, gateway=True))
    kube.settle(1)
    assert kube.pods()[0]["spec"]["containers"][0]["image"].endswith(":next")

    before = pods()
    chart.uninstall()
    assert kube.get("tc", "demo") and pods() == before


def test_a_job_that_asks_for_a_gpu_gets_the_gpu_image_and_running_pools_keep_theirs(kube):
    def images():
        return {job: kube.pods(job)[0]["spec"]["containers"][0]["image"] for job in jobs}

    gpu = {"template": template(resources={"limits": {"nvidia.com/gpu": 1}})}
    jobs = {"early": gpu}
    chart.install()
    kube.apply(cluster({"name": "early", **gpu}))
    before = eventually(images)
    chart.install("--set", "gpuWorkerImage=localhost/gpu:1")
    jobs |= {"late": gpu, "plain": {}}
    kube.apply(cluster(*({"name": name, **job} for name, job in jobs.items())))
    status = eventually(lambda: kube.get("tp", "demo-early")["status"]["newerWorkerImage"])
    assert status == "localhost/gpu:1"
    assert eventually(images) == before | {"late": status, "plain": "localhost/tensor-worker:dev"}
    assert "newerWorkerImage" not in eventually(lambda: kube.get("tp", "demo-late")["status"])
    assert not [it for it in kube.events("GpuUnused") if "job late" in it["message"]]


def test_a_second_release_stands_back_until_the_first_has_gone(kube):
    chart.install()
    kube.apply(cluster({"elastic": True, **busybox()}, gateway=True))
    kube.settle(1)
    before = kube.identities(), kube.get("deployment", "demo-gateway")["metadata"]["generation"]
    chart.install("--set", "imagePullSecret=other,clusterDomain=other", namespace=kube.namespace)
    try:
        said = eventually(lambda: kube.events("StandingBack"), "Event", timeout=10)[0]["message"]
        assert f"{kube.namespace}/" in said and f"{chart.RELEASE}/" in said
        with kube.record("configmap") as states:
            kube.scale("demo-worker", 2)
            kube.settle(2)
        assert not [state for _, state in states if "svc.other" in json.dumps(state)]
        chart.uninstall()
        kube.scale("demo-worker", 1)
        kube.settle(1)
        gateway = kube.get("deployment", "demo-gateway")["metadata"]
        assert (kube.identities(), gateway["generation"]) == before
    finally:
        chart.uninstall(namespace=kube.namespace)


def test_watch_namespaces_needs_only_roles(kube):
    domain = os.environ.get("CLUSTER_DOMAIN", "cluster.local")
    chart.install(
        "--set", f"watchNamespaces={{{kube.namespace}}},replicas=2,clusterDomain={domain}"
    )
    kinds = {
        each["kind"]
        for each in yaml.safe_load_all(chart.helm("get", "manifest", chart.RELEASE).stdout)
        if each
    }
    assert "Role" in kinds and not {"ClusterRole", "ClusterRoleBinding"} & kinds
    kube.apply(cluster({}, gateway=True))
    kube.wait()
    addresses = json.loads(kube.get("configmap", "demo-membership")["data"]["cluster.json"])
    assert addresses == {"worker": {"0": f"worker-0.demo.{kube.namespace}.svc.{domain}:2222"}}


def test_outdated_crds_are_named_with_the_remedy(kube):
    for file in (ROOT / "crds").iterdir():
        kube.kubectl("apply", "-f", "-", input=file.read_text().replace("jobHash:", "older:"))
    chart.install()
    kube.apply(cluster({}))
    assert "kubectl apply -f crds/" in kube.wait("Degraded")["message"]
