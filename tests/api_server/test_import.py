"""kubectl tensor import, whose results go to the real API server."""

import os
import re
from pathlib import Path

import pytest
import yaml
from support import ROOT, Kube
from support.cli import tensor
from support.tfjobs import role, tfjob

SAMPLES = Path(os.environ.get("TFJOB_SAMPLES", ROOT.parent / "shared/samples/tfjob"))
UNLIMITED = 2**31 - 1


@pytest.fixture
def convert(module_namespace):
    """Returns the spec and the warnings, once the API server has accepted the result."""

    def convert(manifest):
        text = manifest if isinstance(manifest, str) else yaml.safe_dump(manifest)
        result = tensor("import", "-f", "-", "-n", module_namespace, input=text)
        Kube(module_namespace).kubectl("create", "--dry-run=server", "-f", "-", input=result.stdout)
        return yaml.safe_load(result.stdout)["spec"], result.stderr

    return convert


def test_kubeflows_own_samples(convert):
    samples = sorted(SAMPLES.glob("*.yaml"))
    if not samples:
        pytest.skip(f"there are no TFJobs in {SAMPLES}; set TFJOB_SAMPLES to a folder of them")
    for sample in samples:
        roles = yaml.safe_load(sample.read_text())["spec"]["tfReplicaSpecs"]
        spec, _ = convert(sample.read_text())
        assert {job.pop("name"): job for job in spec["jobs"]} == {
            name.lower(): {"runtime": "Custom", **fields} for name, fields in roles.items()
        }, sample


def test_an_evaluator_a_port_and_roles_in_any_case(convert):
    roles = {name: role(3333) for name in ("EVALUATOR", "worker", "Ps", "chief")}
    spec, warnings = convert(tfjob(roles))
    assert [(job["name"], job["replicas"], job["restartPolicy"]) for job in spec["jobs"]] == [
        (name, 1, "Never") for name in ("chief", "ps", "worker", "evaluator")
    ]
    assert (spec["port"], spec["runPolicy"], warnings) == (3333, {"cleanPodPolicy": "None"}, "")


def test_dynamic_workers_are_elastic_and_outlive_a_failure(convert):
    spec, warnings = convert(tfjob({"PS": role(), "Worker": role()}, enableDynamicWorker=True))
    assert [(job.get("elastic"), job["restartPolicy"]) for job in spec["jobs"]] == [
        (None, "Never"),
        (True, "OnFailure"),
    ]
    assert spec["runPolicy"]["backoffLimit"] == UNLIMITED
    assert "Worker.restartPolicy: becomes OnFailure" in warnings


def test_both_layouts_of_the_run_policy(convert):
    policy = {"backoffLimit": 2, "activeDeadlineSeconds": 60, "ttlSecondsAfterFinished": 0}
    new, warnings = convert(tfjob(runPolicy=policy | {"suspend": True}, successPolicy="AllWorkers"))
    assert new["runPolicy"] == policy | {"cleanPodPolicy": "None", "successPolicy": "AllWorkers"}
    assert (new["suspend"], warnings) == (True, "")
    old, warnings = convert(tfjob(**policy, successPolicy=""))
    assert (old["runPolicy"], warnings) == (policy | {"cleanPodPolicy": "Running"}, "")


def test_a_scheduling_policy_is_carried_over(convert):
    shared = {"minAvailable": 2, "minResources": {"cpu": "3"}}
    for own, kind in [
        ({"queue": "q"}, "Volcano"),
        ({"scheduleTimeoutSeconds": 9}, "SchedulerPlugins"),
    ]:
        policy = shared | own | {"priorityClass": "high"}
        spec, warnings = convert(tfjob(runPolicy={"schedulingPolicy": policy}))
        expected = shared | own | {"priorityClassName": "high", "podGroup": kind}
        assert (spec["scheduling"], warnings) == (expected, "")
    assert "Volcano is assumed" in convert(tfjob(schedulingPolicy=shared))[1]


def test_nothing_is_dropped_silently(convert):
    manifest = tfjob(
        {"Chief": role(4444), "Worker": role(replica=3)},
        successPolicy="AllWorkers",
        runPolicy={
            "schedulingPolicy": {"queue": "q", "qeueu": 1},
            "managedBy": "x",
            "backofLimit": 1,
        },
    )
    manifest["metadata"] |= {"uid": "1", "labels": {"kueue.x-k8s.io/queue-name": "q"}}
    spec, warnings = convert(manifest | {"status": {}})
    assert spec["runPolicy"] == {"cleanPodPolicy": "None"}
    assert sorted(re.findall(r"^warning: stdin:\d+: (\S+):", warnings, re.M)) == [
        "metadata.uid",
        "spec.runPolicy.backofLimit",
        "spec.runPolicy.managedBy",
        "spec.runPolicy.schedulingPolicy.qeueu",
        "spec.successPolicy",
        "spec.tfReplicaSpecs.Worker.replica",
        "status",
    ]
    assert "did you mean backoffLimit?" in warnings
