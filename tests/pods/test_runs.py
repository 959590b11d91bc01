"""Runs that finish, and Custom jobs."""

import json
import re
import shutil

import pytest
import tensor_operator
import yaml
from support import ROOT, busybox, chart, cluster, condition, eventually, python_task, run
from support.kube import Kube
from support.manifests import shell


def starts(volume):
    return sorted((volume / "starts").read_text().split())


def test_multi_worker_mirrored_resumes_after_a_kill_and_succeeds(kube, volume):
    shutil.copy(ROOT / "tests/support/programs/mirrored.py", volume)
    (volume / "hold").touch()
    job = {"replicas": 2, "drainSeconds": 1, **python_task(volume, "mirrored.py")}
    kube.apply(cluster(job, runPolicy={"successPolicy": "AllWorkers"}))
    eventually(lambda: len(list(volume.glob("halfway-*"))) == 2, "step 20", timeout=240)
    first = kube.identities()
    kube.kubectl("delete", "pod", "demo-worker-1", "--now", "--wait=false")

    eventually(lambda: kube.identities()[0] != first[0], "restart of the other worker")
    (volume / "hold").unlink()
    kube.kubectl("wait", "tc/demo", "--for", "condition=Succeeded", "--timeout", "280s")
    assert not set(first.values()) & set(kube.identities().values())
    log = kube.kubectl("logs", "demo-worker-0").stdout
    assert "starting from step 20 with 2 replicas" in log and "weight 3.00" in log


@pytest.mark.full
def test_multi_worker_mirrored_succeeds_undisturbed(kube, volume):
    shutil.copy(ROOT / "tests/support/programs/mirrored.py", volume)
    kube.apply(cluster({"replicas": 2, **python_task(volume, "mirrored.py")}, runPolicy={}))
    kube.wait("Succeeded", timeout=240)
    assert "starting from step 0 with 2" in kube.kubectl("logs", "demo-worker-0").stdout
    assert "failures" not in kube.get("tc", "demo")["status"]


def test_a_python_chief_trains_on_native_workers_and_frees_them(kube, volume):
    shutil.copy(ROOT / "examples/elastic_training/train.py", volume)
    shutil.copytree(ROOT / "python/tensor_operator", volume / "tensor_operator")
    manifest = yaml.safe_load((ROOT / "examples/training_run/run.yaml").read_text())
    chief = manifest["spec"]["jobs"][0]
    arguments = chief["template"]["spec"]["containers"][0]["command"][2:]
    chief |= python_task(volume, "train.py", *arguments)  # There is no image with Python here.
    kube.apply(manifest)

    kube.wait("Succeeded", of="tc/digits", timeout=300)
    log = kube.kubectl("logs", "digits-chief-0").stdout
    assert float(re.search(r"held-out accuracy: (\S+)", log)[1]) >= 0.95
    assert (volume / "model/checkpoint").exists()
    assert kube.events("SuccessfulRescale")
    eventually(lambda: [pod["metadata"]["name"] for pod in kube.list("pod")] == ["digits-chief-0"])


@pytest.mark.parametrize(
    ("policy", "code", "reason", "tries"),
    [
        ("OnFailure", 3, "BackoffLimitExceeded", 3),
        ("ExitCode", 130, "BackoffLimitExceeded", 3),
        ("ExitCode", 3, "TaskFailed", 1),
        ("Never", 130, "TaskFailed", 1),
    ],
)
def test_a_failing_script_fails_the_run_with_its_last_words(
    kube, volume, policy, code, reason, tries
):
    job = shell(volume, f"echo no such dataset; exit {code}", restartPolicy=policy)
    kube.apply(cluster(job, runPolicy={"backoffLimit": 2}))
    said = f"task worker-0 exited with code {code}: no such dataset"
    assert said in kube.wait("Failed", reason=reason)["message"]
    assert starts(volume) == ["worker-0"] * tries
    with pytest.raises(tensor_operator.ClusterError, match=f"has ended as Failed: .*{said}"):
        tensor_operator.wait("demo", namespace=kube.namespace)
    assert (
        said
        in run(ROOT / "build/bin/kubectl-tensor", "status", "demo", "-n", kube.namespace).stdout
    )


def test_what_has_succeeded_never_runs_again(kube, volume):
    script = "[ $I = 0 ] || until [ -e /data/go ]; do sleep 0.1; done"
    job = shell(volume, script, replicas=2, elastic=True)
    policy = {"successPolicy": "AllWorkers", "cleanPodPolicy": "All"}
    kube.apply(cluster(job, runPolicy=policy))
    eventually(lambda: kube.get("tp", "demo-worker")["status"]["run"]["succeeded"] == [0])
    eventually(lambda: starts(volume) == ["worker-0", "worker-1"])

    # A task that exits 0 because it is told to stop has not succeeded.
    kube.apply(cluster(job, runPolicy=policy, suspend=True))
    eventually(lambda: not kube.pods(), "end of the pods")
    (volume / "go").touch()
    kube.apply(cluster(job, runPolicy=policy))
    kube.wait("Succeeded")
    eventually(lambda: not kube.pods(), "clean-up")

    Kube(chart.RELEASE).kubectl("delete", "pods", "--all")
    kube.delete("tp", "demo-worker")
    kube.wait(status="False", reason="Finished", of="tp/demo-worker")
    assert not kube.pods() and starts(volume) == ["worker-0", "worker-1", "worker-1"]

    kube.apply(cluster(job, runPolicy=policy | {"ttlSecondsAfterFinished": 1}))
    eventually(lambda: not kube.get("tc", "demo"), "deletion")


def test_a_run_fails_at_its_deadline(kube):
    kube.apply(cluster(busybox(), runPolicy={"activeDeadlineSeconds": 3}))
    kube.wait("Failed", reason="DeadlineExceeded")
    eventually(lambda: not kube.pods(), "clean-up")


def test_a_group_starts_once_names_resolve_and_restarts_on_a_new_size(kube, volume):
    resolve = (
        'nslookup worker-1.demo.$NS.svc.cluster.local >/data/dns-$I; echo "$TF_CONFIG" >/data/$I'
    )
    script = f"NS={kube.namespace}; {resolve}; sleep inf & wait"
    kube.apply(cluster(shell(volume, script, replicas=2)))
    kube.settle(2)
    eventually(lambda: (volume / "0").read_text())
    assert kube.pods()[1]["status"]["podIP"] in (volume / "dns-0").read_text()

    kube.apply(cluster(shell(volume, script, replicas=1)))
    eventually(lambda: starts(volume) == ["worker-0", "worker-0", "worker-1"])
    eventually(lambda: (volume / "0").read_text().count("svc") == 1)
    assert json.loads((volume / "0").read_text())["task"] == {"type": "worker", "index": 0}


def test_a_group_that_restarts_runs_its_finished_member_again(kube, volume):
    script = "[ $I = 1 ] || until [ -e /data/go ]; do sleep 0.1; done"
    kube.apply(
        cluster(shell(volume, script, replicas=2), runPolicy={"successPolicy": "AllWorkers"})
    )
    eventually(lambda: kube.get("tp", "demo-worker")["status"]["run"]["succeeded"] == [1])
    eventually(lambda: starts(volume) == ["worker-0", "worker-1"])
    # The task that has succeeded leaves the budget for the one that runs.
    eventually(lambda: kube.get("pdb", "demo-worker")["status"]["disruptionsAllowed"] == 1)
    kube.delete("pod", "demo-worker-0")
    eventually(lambda: starts(volume) == ["worker-0", "worker-0", "worker-1", "worker-1"])
    (volume / "go").touch()
    kube.wait("Succeeded")


def test_a_parameter_server_trains_beside_an_evaluator_that_the_run_waits_for(kube, volume):
    shutil.copy(ROOT / "tests/support/programs/parameter_server.py", volume)
    task = python_task(volume, "parameter_server.py") | {"drainSeconds": 1}
    jobs = [task | {"name": name} for name in ("chief", "ps", "worker", "evaluator")]
    kube.apply(cluster(*jobs, runPolicy={"waitForEvaluator": True}))
    eventually(lambda: kube.get("tp", "demo-chief")["status"]["run"]["succeeded"], timeout=240)
    assert condition(kube.get("tc", "demo"), "Succeeded").get("status") != "True"
    (volume / "score").touch()
    kube.wait("Succeeded")
    assert "scored 20.0" in kube.kubectl("logs", "demo-evaluator-0").stdout
    eventually(lambda: not kube.pods("ps") and not kube.pods("worker"), "clean-up")
