"""Upgrading from each release to today's chart, and that release's examples on today's package."""

import copy
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest
import yaml
from support import PLAIN, ROOT, Kube, busybox, chart, cluster, eventually, releases, run, scaler
from support.cli import tensor
from support.clients import metric
from support.etcd import NODE_IP
from support.kube import CHILDREN, LABEL, LOCAL_CLUSTER, call, is_serving, new_namespace
from support.loopback import DIES_WITH_US, NO_CLOUD, free_port
from support.manifests import resource_metric, version
from support.s3 import S3Server
from support.schema_cases import ACCEPTED, full_manifest, mutations
from support.steering import Program, gateway_metrics, tensor_forward

pytestmark = [pytest.mark.bare, pytest.mark.full]
IN_PODS_NETWORK = [LOCAL_CLUSTER, "client"]
BUCKET = ("bucket", "s3://data/digits")
STORED = ["tc", "secret", *(kind for kind in CHILDREN if kind != "pod")]
SIZES = {"demo-ps": 1, "demo-worker": 2, "scaled-worker": 2, "custom-worker": 2, "custom-fixed": 2}
# It fails once, which the run must go on counting, and then works until it is told to finish.
RUN = """
[ -e /data/failed ] || { touch /data/failed; exit 3; }
until [ -e /data/finish ]; do sleep 0.2; done
"""
# It keeps a count on `ps`, and adds to it in rounds. A round that is repeated does no harm.
COUNTING = """
import sys, tensorflow as tf, tensor_operator
with tensor_operator.connect("demo", namespace=sys.argv[1], timeout=300) as cluster:
    highest = tf.Variable(0)
    step = tf.function(lambda x: highest.assign(tf.maximum(highest, x)) * 0 + x, autograph=False)
    for count in range(1, 10**6):
        assert cluster.submit(step, count).result() == count
        if count % 50 == 0:
            print("round", count, flush=True)
"""
# This program counts too, with items that take no arguments. As the changelog warns, the package of
# 0.1.0 can fail to repeat one that does. An item adds one only if that makes the total even or odd,
# as its round is, so here too a round that is repeated does no harm.
COUNTING_WITHOUT_ARGUMENTS = """
import sys, tensorflow as tf, tensor_operator
with tensor_operator.connect("demo", namespace=sys.argv[1], timeout=300) as cluster:
    total = tf.Variable(0)
    even = tf.function(lambda: total.assign_add(total % 2), autograph=False)
    odd = tf.function(lambda: total.assign_add(1 - total % 2), autograph=False)
    for count in range(1, 10**6):
        assert cluster.submit(odd if count % 2 else even).result() == count
        if count % 50 == 0:
            print("round", count, flush=True)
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
    records: dict
    etcd: "Etcd"
    work: Program


def load_images(source, tag):
    """Every build names its images :dev, so the release's get another tag before today's return."""
    for name in ("operator", "worker"):
        archive, image = f"build/images/tensor-{name}.tar", f"localhost/tensor-{name}"
        run(LOCAL_CLUSTER, "load", source / archive)
        tagging = ("ctr", "--namespace", "k8s.io", "images", "tag", "--force")
        run(LOCAL_CLUSTER, "enter", *tagging, f"{image}:dev", f"{image}:{tag}")
        run(LOCAL_CLUSTER, "load", ROOT / archive)


def demo_manifest(text):
    return cluster({"name": "ps"}, {"template": version(text)}, gateway=True)


def has_tls(release):
    """That release also brought federation and buckets."""
    return release != "0.1.0"


class Etcd:
    """One member, in the node's network."""

    def __init__(self, folder):
        self.url, peer = f"http://{NODE_IP}:{free_port()}", f"http://127.0.0.1:{free_port()}"
        flags = [f"--{it}-client-urls={self.url}" for it in ("listen", "advertise")]
        flags += [f"--listen-peer-urls={peer}", f"--data-dir={folder}", "--log-level=fatal"]
        self._process = subprocess.Popen([*IN_PODS_NETWORK, *DIES_WITH_US, "etcd", *flags])

    def records(self):
        command = [
            "env",
            "no_proxy=*",
            "etcdctl",
            f"--endpoints={self.url}",
            "get",
            "--prefix",
            "/",
        ]
        lines = run(*IN_PODS_NETWORK, *command).stdout.splitlines()
        return dict(zip(lines[::2], lines[1::2], strict=True))

    def close(self):
        self._process.kill()
        self._process.wait()


def example(source, kube, name, *arguments, package=ROOT, cwd=None):
    variables = {"PYTHONPATH": str(package / "python")}
    where = f"--namespace={kube.namespace}"
    return Program.python(source / "examples" / name, *arguments, where, env=variables, cwd=cwd)


def start_encrypted_clusters(kube, source, s3):
    """One is federated, and the other has the release's package leave a checkpoint in a bucket."""
    literals = [f"--from-literal={key}={value}" for key, value in (s3.variables | NO_CLOUD).items()]
    kube.kubectl("create", "secret", "generic", "bucket", *literals)
    bucket = yaml.safe_load((source / "examples/bucket/cluster.yaml").read_text())
    bucket["spec"]["tls"] = tls = {"enabled": True}
    federation = {"name": "shared", "serviceType": "NodePort"}
    for manifest in (
        bucket,
        cluster({}, name="wide", gateway=True, tls=tls, federation=federation),
    ):
        kube.apply(manifest)
        kube.wait(of="tc/" + manifest["metadata"]["name"])
    kube.wait("Federated", of="tc/wide")
    for name, *options in [("upload.py",), ("train.py", "--epochs=1")]:
        with example(source, kube, f"bucket/{name}", *BUCKET, *options, package=source) as program:
            program.finish()


def start_clusters(kube, volume):
    """Leaves something in every part of the status: revisions, a scale event and outcomes."""
    training = busybox(RUN, volumeMounts=[{"name": "data", "mountPath": "/data"}])
    training["template"]["spec"]["volumes"] = [{"name": "data", "hostPath": {"path": str(volume)}}]
    growing = scaler(resource_metric("memory", averageValue="1Mi"), most=2)
    elastic, fixed = {"elastic": True, "replicas": 2}, {"name": "fixed", "replicas": 2}
    for manifest in (
        demo_manifest("é<1>"),
        cluster({"autoscaling": growing}, name="scaled"),
        cluster(elastic | busybox(), fixed | busybox(), name="custom"),
        cluster(training, name="run", runPolicy={}),
        cluster(busybox("true"), name="done", runPolicy={}),
    ):
        kube.apply(manifest)
    kube.settle(1)
    kube.apply(demo_manifest(2))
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
    """What changes if a task's pod is drained, replaced or restarted."""
    return {
        pod["metadata"]["name"]: (
            pod["metadata"]["uid"],
            is_serving(pod),
            [(each["containerID"], each["state"]) for each in pod["status"]["containerStatuses"]],
        )
        for pod in kube.list("pod", f"{LABEL}/component=task")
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
            if each.get("spec", {}).get("gateway", {}).get("enabled"):  # It restarts.
                del condition["lastTransitionTime"]
        # The operator may add to these lists.
        for part, field, key in [
            (status, "conditions", "type"),
            (each.get("spec", {}), "ports", "name"),
        ]:
            part[field] = {it[key]: it for it in part.get(field, [])}
        status.pop("gateway", None)  # This pinned the gateway's image.
    for key in [it for it in found if it[0] == "deployment"]:
        found[key] = {"uid": found[key]["metadata"]["uid"]}
    return found


def migrated(objects):
    """Returns a release's objects as they should be after the upgrade.

    A PodDisruptionBudget that said how many pods may be down now says how many must stay up.
    """
    objects = copy.deepcopy(objects)
    for (kind, name), budget in objects.items():
        if kind == "pdb" and "maxUnavailable" in budget["spec"]:
            pool, down = objects["tp", name], budget["spec"].pop("maxUnavailable")
            kept, ready = max(0, pool["spec"]["replicas"] - down), pool["status"]["readyReplicas"]
            budget["spec"]["minAvailable"] = kept
            budget["metadata"]["generation"] += 1
            budget["status"] = {
                "observedGeneration": budget["metadata"]["generation"],
                "expectedPods": pool["spec"]["replicas"],
                "currentHealthy": ready,
                "desiredHealthy": kept,
                "disruptionsAllowed": ready - kept,
            }
    return objects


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
def upgrade(request, installed_operator, module_volume, tmp_path_factory):
    release = request.param
    source = releases.build(release)
    load_images(source, release)
    run("kubectl", "delete", "-f", ROOT / "crds", "--ignore-not-found")
    volume = module_volume / release
    volume.mkdir()
    volume.chmod(0o777)
    with ExitStack() as stack:
        etcd = stack.enter_context(closing(Etcd(tmp_path_factory.mktemp("etcd"))))
        s3 = S3Server(tmp_path_factory.mktemp("s3"), NODE_IP, IN_PODS_NETWORK)
        stack.callback(s3.close)
        values = "image=localhost/tensor-operator:TAG,workerImage=localhost/tensor-worker:TAG"
        if has_tls(release):
            values += (
                f",federation.site=east,federation.domain=x,federation.endpoints[0]={etcd.url}"
            )
        chart.install("--set", values.replace("TAG", release), chart=source / "helm")
        stack.callback(chart.uninstall)
        kube = Kube(stack.enter_context(new_namespace("upgrade")))
        if has_tls(release):
            start_encrypted_clusters(kube, source, s3)
        start_clusters(kube, volume)
        manifest = fullest_manifest(kube)
        accepted = accepted_manifests(kube, manifest)
        package = {"PYTHONPATH": str(source / "python")}
        counting = COUNTING_WITHOUT_ARGUMENTS if release == "0.1.0" else COUNTING
        work = stack.enter_context(Program.python("-c", counting, kube.namespace, env=package))
        work.expect("^round")
        pods, objects, records = pods_of(kube), objects_of(kube), etcd.records()
        chart.install(
            "--values", source / "helm/values.yaml", "--set", values.replace("TAG", "dev")
        )
        await_reconciles(kube)
        for each in kube.list("deployment"):
            kube.kubectl("rollout", "status", "deployment", each["metadata"]["name"])
        for each in kube.list("tc"):
            kube.wait("Progressing", "False", of="tc/" + each["metadata"]["name"])
        settle(kube)
        yield Upgrade(
            kube, release, source, volume, pods, objects, manifest, accepted, records, etcd, work
        )


def test_gateways_move_to_the_new_image_and_running_work_goes_on(upgrade):
    pods = upgrade.kube.list("pod", f"{LABEL}/component=gateway")
    assert len(pods) == (3 if has_tls(upgrade.release) else 1)
    assert {pod["spec"]["containers"][0]["image"] for pod in pods} == {
        "localhost/tensor-operator:dev"
    }
    for _ in range(2):
        upgrade.work.expect_next("^round")
    upgrade.work.process.kill()


def test_no_task_restarts(upgrade):
    assert len(upgrade.pods) >= sum(SIZES.values()) + 2  # The runs have these two.
    assert pods_of(upgrade.kube) == upgrade.pods


def test_every_stored_object_reads_whole(upgrade):
    if has_tls(upgrade.release):
        upgrade.kube.wait("Federated", of="tc/wide")
        assert len(upgrade.records) == 3  # These are the site's, its worker's and its gateway's.
        eventually(lambda: upgrade.etcd.records() == upgrade.records, "the same records")
    after = objects_of(upgrade.kube)
    assert {kind for kind, _ in upgrade.objects} | {"secret"} == set(STORED)
    assert after.keys() == upgrade.objects.keys()
    assert not (changed := lost(migrated(upgrade.objects), after)), "\n".join(changed)


def test_every_manifest_that_the_release_took_is_taken(upgrade):
    assert len(upgrade.accepted) > 100
    assert upgrade.accepted - accepted_manifests(upgrade.kube, upgrade.manifest) == set()


def await_second_batch(kube):
    """Returns once the pending items have risen, fallen and risen again."""
    seen = [0]

    def risen_again():
        found = re.search(r'pending_tasks{.*"worker"} (\d+)', gateway_metrics(kube))
        seen.append(int(found[1]) if found else 0)
        return "-+" in "".join("+" if b > a else "-" for a, b in pairwise(seen) if a != b)

    eventually(risen_again, "second batch")


def classify(source, kube, name):
    with example(source, kube, "batch_inference/predict.py", name) as inference:
        assert "classified 1797 images; 1797 agree" in inference.finish()


def test_an_open_cluster_says_so_and_stays_as_it_is(upgrade):
    kube = upgrade.kube
    for orphans in (False, True):
        if orphans:
            kube.kubectl("delete", "tc/demo", "--cascade=orphan")
        kube.apply(demo_manifest(2))
        kube.settle(2)
        assert "spec.tls.enabled: true" in kube.wait("Encrypted", "False", "Open")["message"]
        assert pods_of(kube) == upgrade.pods
    classify(upgrade.source, kube, "demo")


def test_an_encrypted_cluster_goes_on_from_the_releases_checkpoint(upgrade):
    kube, source = upgrade.kube, upgrade.source
    if not has_tls(upgrade.release):
        pytest.skip("this release had neither TLS nor buckets")
    classify(source, kube, "wide")
    tensor("restart", "bucket", "worker", "-n", kube.namespace)
    tensor("rollout", "status", "bucket", "--timeout=3m", "-n", kube.namespace)
    for done in (1, 2):
        with example(source, kube, "bucket/train.py", *BUCKET, f"--epochs={done + 1}") as program:
            assert f"{done} epochs are done" in program.finish()


def test_the_releases_examples_run_on_todays_package(upgrade, kube, tmp_path):
    source = upgrade.source
    examples = source / "examples"
    for manifest in examples.rglob("*.yaml"):
        kube.kubectl("apply", "--dry-run=server", "-f", manifest)
    kube.kubectl("apply", "-f", examples / "cluster.yaml")
    kube.settle(2)
    kube.wait("Encrypted")
    spec = kube.get("configmap", "demo-membership")["data"]["cluster.json"]
    with tensor_forward(kube) as port:
        proxied = os.environ | {"grpc_proxy": f"http://127.0.0.1:{port}", "no_grpc_proxy": ""}
        program = source / "build/bin/c-api-client"
        with Program(program, stdin=subprocess.PIPE, env=proxied) as client:
            print(spec, file=client.process.stdin, flush=True)
            client.expect("^2 workers, total 2$")
    classify(source, kube, "demo")
    training = ("elastic_training/train.py", "demo", f"--checkpoint={tmp_path}")
    with example(source, kube, *training, cwd=tmp_path) as train:
        assert float(train.expect(r"^held-out accuracy: (\S+)", seconds=300)[1]) > 0.9
        train.finish()
    if (examples / "keras_fit").exists():
        with example(source, kube, "keras_fit/train.py", "demo") as train:
            assert float(train.expect(r"^Keras accuracy: (\S+);", seconds=300)[1]) > 0.9
    with Program.python(examples / "burn_cpu.py", "demo", kube.namespace) as load:
        await_second_batch(kube)
        load.process.send_signal(signal.SIGTERM)
        assert int(load.expect(r"^(\d+) items were computed")[1]) >= 16

    # Stock TensorFlow in the pods' network needs the one line that the changelog gives.
    kube.kubectl("delete", "tc/demo", "--cascade=foreground")
    manifest = yaml.safe_load((examples / "cluster.yaml").read_text())
    manifest["spec"]["tls"] = PLAIN
    kube.apply(manifest)
    kube.settle(2)
    (tmp_path / "cluster.json").write_text(spec)
    training = (sys.executable, examples / "train_digits.py", tmp_path / "cluster.json")
    with Program(*IN_PODS_NETWORK, *training) as stock:
        assert float(stock.expect(r"^held-out accuracy: (\S+)", seconds=300)[1]) > 0.9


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
