"""Clusters that wait for quota in a real Kueue."""

import json
import time

import pytest
import tensor_operator
from support import busybox, cluster, eventually
from support.cli import tensor
from support.keras_example import held_training
from support.kube import LABEL
from support.manifests import shell, template, version
from support.runs import load_driver_image
from support.schedulers import RECOVERY_SECONDS, apply, kueue, kueue_object

pytestmark = pytest.mark.full
ONE = {"requests": {"cpu": "10m"}}
QUEUE = "kueue.x-k8s.io/queue-name"


@pytest.fixture(scope="module", autouse=True)
def controller(installed_operator, tmp_path_factory):
    with kueue(tmp_path_factory.mktemp("kueue")):
        apply(kueue_object("WorkloadPriorityClass", "urgent", value=100))
        apply(kueue_object("WorkloadPriorityClass", "usual", value=1))
        yield


@pytest.fixture(autouse=True)
def queue(kube):
    """It has room for four pods."""
    flavors = [{"name": "any", "resources": [{"name": "cpu", "nominalQuota": "40m"}]}]
    spec = {
        "namespaceSelector": {},
        "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}],
        "preemption": {"withinClusterQueue": "LowerPriority"},
    }
    here = {"namespace": kube.namespace}
    apply(
        kueue_object("ClusterQueue", kube.namespace, spec=spec),
        kueue_object("LocalQueue", "team", metadata=here, spec={"clusterQueue": kube.namespace}),
    )
    yield
    kube.kubectl("delete", "tc", "--all")
    eventually(lambda: not workloads(kube) and not kube.list("pod"), "an end to pods and Workloads")


def workloads(kube):
    return json.loads(kube.kubectl("get", "workloads", "-o", "json").stdout)["items"]


def queued(manifest, priority="usual"):
    manifest["metadata"]["labels"] = {QUEUE: "team", "kueue.x-k8s.io/priority-class": priority}
    for job in manifest["spec"]["jobs"]:
        job.setdefault("template", template())["spec"]["containers"][0]["resources"] = ONE
    return manifest


def holds_quota(pod):
    return not pod["spec"].get("schedulingGates") and pod["status"]["phase"] in (
        "Pending",
        "Running",
    )


def admitted(kube, job):
    staying = {
        at: it for at, it in kube.pods(job).items() if "deletionTimestamp" not in it["metadata"]
    }
    return sorted(at for at, pod in staying.items() if holds_quota(pod))


def test_two_runs_of_three_quarters_go_one_after_the_other(kube, volume):
    def fixed_run(name):
        script = f"until [ -e /data/{name} ]; do sleep 0.1; done"
        jobs = [{"name": "ps", **busybox()}, shell(volume, script, replicas=2)]
        policy = {"activeDeadlineSeconds": 600, "successPolicy": "AllWorkers"}
        return queued(cluster(*jobs, name=name, runPolicy=policy))

    with kube.record("pod") as states:
        kube.apply(fixed_run("first"))
        kube.wait(of="tc/first")
        kube.apply(fixed_run("second"))
        waiting = kube.wait("Progressing", reason="Queued", of="tc/second")
        assert "waiting in the queue team" in waiting["message"]
        assert "startTime" not in kube.get("tc", "second")["status"]
        assert "Queued" in tensor("-n", kube.namespace, "status", "second").stdout
        for name in ("first", "second"):
            kube.wait(of=f"tc/{name}")
            (volume / name).touch()
            kube.wait("Succeeded", of=f"tc/{name}")
    for _, pods in states:
        holders = {
            pod["metadata"]["labels"][f"{LABEL}/cluster"]
            for pod in pods.values()
            if holds_quota(pod)
        }
        assert len(holders) <= 1
    assert len((volume / "starts").read_text().split()) == 4


def test_a_started_script_waits_its_turn_and_takes_no_quota_from_the_workers(kube, tmp_path):
    def hold(policy):
        patch = json.dumps({"spec": {"stopPolicy": policy}})
        kube.kubectl("patch", "localqueue", "team", "--type=merge", "--patch", patch)

    load_driver_image()
    kube.apply(queued(cluster({"replicas": 4}, gateway=True)))
    kube.wait()
    hold("Hold")
    (tmp_path / "train.py").write_text("open('done', 'w')")
    run = tensor_operator.start("demo", tmp_path / "train.py", namespace=kube.namespace)
    eventually(lambda: "waiting in the queue team" in run.status().message)
    assert run.status().phase == "Pending" and list(run.logs()) == []
    hold("None")
    run.wait(120)
    assert run.download(tmp_path / "out") == [tmp_path / "out/done"]
    assert admitted(kube, "worker") == [0, 1, 2, 3]


def test_a_gang_runs_on_after_one_member_has_finished(kube, volume):
    def is_ready():
        (workload,) = workloads(kube)
        found = {it["type"]: it["status"] for it in workload["status"]["conditions"]}
        assert "Evicted" not in found
        return found["PodsReady"] == "True"

    job = shell(volume, "until [ -e /data/$I ]; do sleep 0.1; done; echo done", replicas=2)
    kube.apply(queued(cluster({"name": "ps"}, job, runPolicy={"successPolicy": "AllWorkers"})))
    kube.wait()
    eventually(is_ready, "a ready Workload")
    tasks = kube.identities(), kube.identities("ps")
    (volume / "1").touch()
    eventually(lambda: kube.get("tp", "demo-worker")["status"]["run"]["succeeded"] == [1])
    deadline = time.monotonic() + RECOVERY_SECONDS + 5
    eventually(lambda: is_ready() and time.monotonic() > deadline, "a Workload that stays")
    assert (kube.identities(), kube.identities("ps")) == tasks
    kube.delete("pod", "demo-ps-0")  # What is left of the gang can still be replaced.
    eventually(lambda: kube.identities("ps") != tasks[1] and admitted(kube, "ps"), "a new ps")
    (volume / "0").touch()
    kube.wait("Succeeded")
    eventually(
        lambda: (
            not json.loads(kube.kubectl("get", "localqueue/team", "-o", "json").stdout)["status"][
                "admittedWorkloads"
            ]
        ),
        "the quota's return",
    )
    assert kube.kubectl("logs", "demo-worker-1").stdout == "done\n"


def test_a_default_queue_takes_the_gang_whole_and_leaves_the_gateway_out(kube):
    spec, here = {"clusterQueue": kube.namespace}, {"namespace": kube.namespace}
    apply(kueue_object("LocalQueue", "default", metadata=here, spec=spec))
    kube.kubectl("wait", "localqueue/default", "--for=condition=Active")
    manifest = queued(cluster({"name": "ps"}, {"replicas": 4, **busybox()}, gateway=True))
    del manifest["metadata"]["labels"]
    kube.apply(manifest)
    assert "in the queue default" in kube.wait("Progressing", reason="Queued")["message"]
    eventually(lambda: kube.get("deployment", "demo-gateway")["status"]["readyReplicas"], "gateway")
    (workload,) = eventually(lambda: workloads(kube), "a Workload")
    assert sum(it["count"] for it in workload["spec"]["podSets"]) == 5
    assert admitted(kube, "ps") + admitted(kube, "worker") == []
    manifest["spec"]["jobs"][1]["replicas"] = 3
    kube.apply(manifest)
    kube.settle(3)


def test_a_gang_is_replaced_rolled_resized_and_deleted_while_it_waits(kube):
    def manifest(size, text):
        job = busybox(env=[{"name": "VERSION", "value": text}]) | {"replicas": size}
        return queued(cluster({"name": "ps"}, job))

    def replaced(change, job="worker"):
        before = set(kube.identities(job).values())
        change()
        eventually(lambda: kube.identities(job) and not before & set(kube.identities(job).values()))
        kube.wait()

    kube.apply(manifest(2, "one"))
    kube.wait()
    ps = kube.identities("ps")
    replaced(lambda: kube.delete("pod", "demo-worker-1"))
    replaced(lambda: kube.apply(manifest(2, "two")))
    assert kube.identities("ps") == ps
    replaced(lambda: kube.delete("pod", "demo-ps-0"), "ps")
    replaced(lambda: kube.apply(manifest(3, "two")), "ps")
    eventually(lambda: len(workloads(kube)) == 1, "one Workload")
    kube.apply(manifest(4, "two"))
    kube.wait("Progressing", reason="Queued")
    eventually(
        lambda: len(kube.pods()) == 4 and not admitted(kube, "worker") + admitted(kube, "ps")
    )


def test_a_pool_that_is_preempted_during_fit_ends_with_the_same_weights(kube):
    def during_an_epoch(change, probe):
        training.begin_epoch()
        training.begin_epoch()
        change()
        eventually(probe)

    # The pool's pods are the newest, which Kueue preempts first.
    kube.apply(queued(cluster({"name": "ps"}, {"drainSeconds": 3}, gateway=True)))
    kube.wait()
    with held_training(kube.namespace) as alone:
        expected = alone.finish()
    kube.scale("demo-worker", 5)
    eventually(
        lambda: (
            len(admitted(kube, "worker"))
            == 3
            == kube.get("tp", "demo-worker")["status"]["readyReplicas"]
        )
    )
    urgent = queued(cluster({"name": "other", **busybox(), "replicas": 2}, name="urgent"), "urgent")
    with held_training(kube.namespace) as training:
        during_an_epoch(lambda: kube.apply(urgent), lambda: len(admitted(kube, "other")) == 2)
        assert len(admitted(kube, "worker")) == 1
        during_an_epoch(
            lambda: kube.delete("tc", "urgent"), lambda: len(admitted(kube, "worker")) == 3
        )
        assert training.finish() == expected
    kube.wait("Degraded", "False")


def test_connect_names_the_queue_and_a_rollout_is_not_wedged(kube, caplog):
    blocker = queued(cluster({"name": "other", **busybox(), "replicas": 4}, name="blocker"))
    kube.apply(blocker)
    kube.wait(of="tc/blocker")
    kube.apply(queued(cluster({"name": "ps"}, {"replicas": 2}, gateway=True)))
    kube.wait("Progressing", reason="Queued")
    eventually(lambda: kube.get("deployment", "demo-gateway")["status"]["readyReplicas"], "gateway")
    with (
        tensor_operator.connect("demo", namespace=kube.namespace, timeout=8) as connection,
        pytest.raises(tensor_operator.ClusterTimeoutError, match="waiting in the queue team"),
    ):
        connection.devices()
    assert "job 'ps' of cluster 'demo'" in caplog.text and "in the queue team" in caplog.text
    assert kube.pods() == {}
    kube.delete("tc", "blocker")
    kube.settle(2)
    before = set(kube.identities().values())
    rolled = {"replicas": 2, "template": version(2), "rollout": {"maxSurge": 1}}
    kube.apply(queued(cluster({"name": "ps"}, rolled, gateway=True)))
    eventually(lambda: not before & set(kube.identities().values()), "new pods")
    kube.settle(2)
