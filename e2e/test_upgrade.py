"""Upgrading from each release to today's chart, and that release's clients against today's."""

import copy
import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest
from conftest import new_namespace
from elastic.steering import Program, gateway_metrics, port_forward
from harness import ROOT, Kube, busybox, chart, cluster, eventually, releases, run, scaler
from harness.clients import metric
from harness.kube import CHILDREN, LABEL, call, is_serving
from harness.manifests import resource_metric, version
from test_cli_offline import full_manifest, mutations
from test_validation import ACCEPTED

from cli import tensor

pytestmark = [pytest.mark.bare, pytest.mark.full]
LOCAL_CLUSTER = ROOT / "e2e/local-cluster"
STORED = ["tc", *(kind for kind in CHILDREN if kind != "pod")]
SIZES = {"demo-ps": 1, "demo-worker": 2, "scaled-worker": 2, "custom-worker": 2, "custom-fixed": 2}
# It fails once, which the run must go on counting, and then works until it is told to finish.
RUN = """
[ -e /data/failed ] || { touch /data/failed; exit 3; }
until [ -e /data/finish ]; do sleep 0.2; done
"""


@dataclass
class Upgrade:
    """A namespace whose clusters a release started, and what they were before the upgrade."""

    kube: Kube
    release: str
    source: Path
    volume: Path
    pods: dict
    objects: dict
    manifest: dict
    accepted: set


def load_images(source, tag):
    """Every build names its images :dev, so the release's get another tag before today's return."""
    for name in ("operator", "worker"):
        archive, image = f"build/images/tensor-{name}.tar", f"localhost/tensor-{name}"
        run(LOCAL_CLUSTER, "load", source / archive)
        tagging = ("ctr", "--namespace", "k8s.io", "images", "tag", "--force")
        run(LOCAL_CLUSTER, "enter", *tagging, f"{image}:dev", f"{image}:{tag}")
        run(LOCAL_CLUSTER, "load", ROOT / archive)


def start_clusters(kube, volume):
    """Leaves something in every part of the status: revisions, a scale event and outcomes."""
    training = busybox(RUN, volumeMounts=[{"name": "data", "mountPath": "/data"}])
    training["template"]["spec"]["volumes"] = [{"name": "data", "hostPath": {"path": str(volume)}}]
    growing = scaler(resource_metric("memory", averageValue="1Mi"), most=2)
    elastic, fixed = {"elastic": True, "replicas": 2}, {"name": "fixed", "replicas": 2}
    for manifest in (
        cluster({"name": "ps"}, {"template": version("é<1>")}, gateway=True),
        cluster({"autoscaling": growing}, name="scaled"),
        cluster(elastic | busybox(), fixed | busybox(), name="custom"),
        cluster(training, name="run", runPolicy={}),
        cluster(busybox("true"), name="done", runPolicy={}),
    ):
        kube.apply(manifest)
    kube.settle(1)
    kube.apply(cluster({"name": "ps"}, {"template": version(2)}, gateway=True))
    kube.scale("demo-worker", 2)
    eventually(lambda: kube.get("tc", "run")["status"]["failures"] == 1, "counted failure")
    kube.wait("Succeeded", of="tc/done")
    settle(kube)


def settle(kube):
    for pool, size in (SIZES | {"run-worker": 1}).items():
        kube.settle(size, pool)
    eventually(
        lambda: not any(each["pending"] for each in scale_events(kube) if "pending" in each),
        "confirmed scale event",
    )


def scale_events(kube):
    return kube.get("tp", "scaled-worker")["status"]["autoscaling"]["scaleEvents"]


def pods_of(kube):
    """What changes if a pod is drained, replaced or restarted."""
    return {
        pod["metadata"]["name"]: (
            pod["metadata"]["uid"],
            is_serving(pod),
            [(each["containerID"], each["state"]) for each in pod["status"]["containerStatuses"]],
        )
        for pod in kube.list("pod")
    }


def objects_of(kube):
    """Every stored object, without the fields that may change while nothing happens."""
    found = {(kind, it["metadata"]["name"]): it for kind in STORED for it in kube.list(kind)}
    for each in found.values():
        del each["metadata"]["resourceVersion"]
        each["metadata"].pop("managedFields", None)
        # This is the operator's checksum of what it wants, which changes when a release adds to it.
        each["metadata"].get("annotations", {}).pop(f"{LABEL}/hash", None)
        status = each.get("status", {})
        for reading in ("readings", "explanation", "wantedReplicas"):
            status.get("autoscaling", {}).pop(reading, None)
        for condition in status.get("conditions", []):
            if condition["type"] in ("AbleToScale", "ScalingLimited"):
                del condition["reason"], condition["message"]
        status.get("conditions", []).sort(key=lambda condition: condition["type"])
    return found


def lost(before, after, path=""):
    """The paths of the values in `before` that `after` lacks or has changed."""
    if path.endswith("/membership.json") and isinstance(after, str):
        # The operator may add a field to it, which raises its generation.
        before, after = json.loads(before), json.loads(after)
        before["generation"] = max(before["generation"], after["generation"])
    if isinstance(before, dict) and isinstance(after, dict):
        return [it for key in before for it in lost(before[key], after.get(key), f"{path}/{key}")]
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return lost(dict(enumerate(before)), dict(enumerate(after)), path)
    return [] if before == after else [f"{path}: {before!r} became {after!r}"]


def fullest_manifest(kube):
    """Returns one that sets every field which the installed CRDs know."""
    manifest = full_manifest() | {"metadata": {"name": "check"}}
    return manifest | {"spec": call("POST", kube.path("tc") + "?dryRun=All", manifest)[1]["spec"]}


def accepted_manifests(kube, manifest):
    """Which of many manifests, sound and unsound, the installed CRDs accept."""

    def takes(manifest):
        manifest = manifest | {"metadata": {"name": "check"}}
        return call("POST", kube.path("tc") + "?dryRun=All", manifest)[0] == 201

    manifest = copy.deepcopy(manifest)
    odd = {change for change in mutations(manifest["spec"]) if takes(manifest)}
    return odd | {json.dumps(each) for each in ACCEPTED if takes(each)}


def await_reconciles(kube):
    """Returns once the new operator has looked at every cluster and pool, and has nothing to do."""
    operator = Kube(chart.RELEASE)

    def done():
        pods = operator.list("pod")
        if [pod["spec"]["containers"][0]["image"].endswith(":dev") for pod in pods] != [True]:
            return False
        count = 'tensor_operator_reconcile_seconds_count{controller="%s"'
        return (
            metric(operator, pods[0], count % "cluster") >= len(kube.list("tc"))
            and metric(operator, pods[0], count % "pool") >= len(kube.list("tp"))
            and metric(operator, pods[0], count % "autoscaler") >= 15  # Past its warm-up.
            and metric(operator, pods[0], "tensor_operator_queue_depth") == 0
        )

    eventually(done, "reconciles by the new operator")


@pytest.fixture(scope="module", params=releases.RELEASES)
def upgrade(request, installed_operator, module_volume):
    release = request.param
    source = releases.build(release)
    load_images(source, release)
    run("kubectl", "delete", "-f", ROOT / "crds", "--ignore-not-found")
    images = "image=localhost/tensor-operator:{0},workerImage=localhost/tensor-worker:{0}"
    chart.install("--set", images.format(release), chart=source / "helm")
    volume = module_volume / release
    volume.mkdir()
    volume.chmod(0o777)
    with new_namespace("upgrade") as namespace:
        kube = Kube(namespace)
        start_clusters(kube, volume)
        manifest = fullest_manifest(kube)
        accepted = accepted_manifests(kube, manifest)
        before = Upgrade(
            kube, release, source, volume, pods_of(kube), objects_of(kube), manifest, accepted
        )
        chart.install("--values", source / "helm/values.yaml", "--set", images.format("dev"))
        await_reconciles(kube)
        settle(kube)
        yield before
    chart.uninstall()


def test_no_pod_restarts(upgrade):
    assert len(upgrade.pods) == sum(SIZES.values()) + 3  # The two runs' pods, and the gateway's.
    assert pods_of(upgrade.kube) == upgrade.pods


def test_every_stored_object_reads_whole(upgrade):
    after = objects_of(upgrade.kube)
    assert {kind for kind, _ in upgrade.objects} == set(STORED)
    assert after.keys() == upgrade.objects.keys()
    assert not (changed := lost(upgrade.objects, after)), "\n".join(changed)


def test_every_manifest_that_the_release_took_is_taken(upgrade):
    assert len(upgrade.accepted) > 100
    assert upgrade.accepted - accepted_manifests(upgrade.kube, upgrade.manifest) == set()


def gateway_image(kube, name="demo"):
    (pod,) = kube.list("pod", f"{LABEL}/cluster={name},{LABEL}/component=gateway")
    return pod["spec"]["containers"][0]["image"]


def await_second_batch(port):
    """Returns once the pending items have risen, fallen and risen again."""
    seen = [0]

    def risen_again():
        found = re.search(r'pending_tasks{.*"worker"} (\d+)', gateway_metrics(port))
        seen.append(int(found[1]) if found else 0)
        return "-+" in "".join("+" if b > a else "-" for a, b in pairwise(seen) if a != b)

    eventually(risen_again, "second batch")


def run_examples(source, kube, tmp_path):
    """Runs the examples in `source` with the package beside them, on the cluster `demo`."""
    examples, package = source / "examples", {"PYTHONPATH": str(source / "python")}

    def python(*arguments):
        return Program.python(*arguments, env=package, cwd=tmp_path)

    with python("-c", "import tensor_operator; print(tensor_operator.__file__)") as check:
        assert Path(check.finish()).is_relative_to(source / "python")
    demo = ("demo", f"--namespace={kube.namespace}")
    with python(examples / "batch_inference/predict.py", *demo) as inference:
        assert "classified 1797 images; 1797 agree" in inference.finish()
    with python(examples / "elastic_training/train.py", *demo, f"--checkpoint={tmp_path}") as train:
        assert float(train.expect(r"^held-out accuracy: (\S+)", seconds=300)[1]) > 0.9
        train.finish()
    with python(examples / "burn_cpu.py", "demo", kube.namespace) as load:
        with port_forward(kube) as port:
            await_second_batch(port)
        load.process.send_signal(signal.SIGTERM)
        assert int(load.expect(r"^(\d+) items were computed")[1]) >= 16


def test_todays_package_works_with_the_releases_gateway(upgrade, tmp_path):
    assert gateway_image(upgrade.kube).endswith(":" + upgrade.release)
    run_examples(ROOT, upgrade.kube, tmp_path)


def test_the_releases_package_and_examples_work_with_todays_gateway(upgrade, kube, tmp_path):
    examples, programs = upgrade.source / "examples", upgrade.source / "build/bin"
    for manifest in examples.rglob("*.yaml"):
        kube.kubectl("apply", "--dry-run=server", "-f", manifest)
    kube.kubectl("apply", "-f", examples / "cluster.yaml")
    kube.settle(2)
    assert gateway_image(kube).endswith(":dev")
    assert (
        "worker-1"
        in run(programs / "kubectl-tensor", "status", "demo", "-n", kube.namespace).stdout
    )

    spec = kube.get("configmap", "demo-membership")["data"]["cluster.json"]
    with port_forward(kube) as port:
        proxied = os.environ | {"grpc_proxy": f"http://127.0.0.1:{port}", "no_grpc_proxy": ""}
        with Program(programs / "c-api-client", stdin=subprocess.PIPE, env=proxied) as client:
            print(spec, file=client.process.stdin, flush=True)
            client.expect("^2 workers, total 2$")
    (tmp_path / "cluster.json").write_text(spec)
    training = (sys.executable, examples / "train_digits.py", tmp_path / "cluster.json")
    with Program(LOCAL_CLUSTER, "client", *training) as stock:
        assert float(stock.expect(r"^held-out accuracy: (\S+)", seconds=300)[1]) > 0.9
    run_examples(upgrade.source, kube, tmp_path)


def test_the_operator_goes_on_from_what_the_release_stored(upgrade):
    """This one changes the clusters, so it comes last."""
    kube = upgrade.kube
    (upgrade.volume / "finish").touch()
    kube.wait("Succeeded", of="tc/run")
    assert kube.get("tc", "run")["status"]["failures"] == 1

    kube.scale("demo-worker", 3)
    kube.settle(3)
    added, old = (kube.get("pod", f"demo-worker-{index}") for index in (2, 0))
    revision = f"{LABEL}/revision"
    assert added["metadata"]["labels"][revision] == old["metadata"]["labels"][revision]
    assert added["spec"]["containers"][0]["image"].endswith(":" + upgrade.release)

    tensor("rollout", "undo", "demo", "worker", "--to-revision=1", "-n", kube.namespace)
    tensor("rollout", "status", "demo", "worker", "--timeout=2m", "-n", kube.namespace)
    container = kube.get("pod", "demo-worker-0")["spec"]["containers"][0]
    assert {"name": "VERSION", "value": "é<1>"} in container["env"]
    assert container["image"].endswith(":dev")
