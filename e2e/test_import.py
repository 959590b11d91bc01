"""kubectl tensor import, whose results go to the real API server."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml
from harness import INPUTS, ROOT, Kube, busybox, eventually, run

from cli import on_path, refusal, tensor

SAMPLES = Path(os.environ.get("TFJOB_SAMPLES", ROOT.parent / "shared/samples/tfjob"))
UNLIMITED = 2**31 - 1


def role(port=None, script="true", **fields):
    ports = {"ports": [{"name": "tfjob-port", "containerPort": port}]} if port else {}
    return {"template": busybox(script, **ports)["template"], **fields}


def tfjob(roles=None, name="old", **spec):
    spec["tfReplicaSpecs"] = {"Worker": role(replicas=2)} if roles is None else roles
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "TFJob",
        "metadata": {"name": name},
        "spec": spec,
    }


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


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (tfjob({"Worker": role(replicas="two")}), "Worker.replicas: must be a whole number"),
        (tfjob({"Worker": role(restartPolicy="never")}), "did you mean Never?"),
        (tfjob({"Worker": role(), "worker": role()}), "twice, in other letter case"),
        (tfjob({"Chief": role(), "Master": role()}), "Chief or Master, not both"),
        (tfjob({"Worker": {}}), "needs a container named tensorflow"),
        (tfjob({"Worker": role(9090)}), "containers: port 9090 is taken"),
        (tfjob({}), "spec.tfReplicaSpecs: must be a mapping with a role"),
        (tfjob(name="a" * 56), "at most 55"),
        (tfjob(cleanPodPolicy=3), "spec.cleanPodPolicy: must be text"),
        (tfjob() | {"kind": "PyTorchJob"}, "PyTorchJob is not TFJob"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_run_is_refused_in_the_tfjobs_own_terms(manifest, message):
    line = refusal("import", "-f", "-", input=yaml.safe_dump(manifest))
    assert re.match(r"stdin:\d+: ", line) and message in line


def test_a_list_of_tfjobs_becomes_a_list():
    listed = {"kind": "List", "items": [tfjob(name="a"), tfjob(name="b")]}
    result = json.loads(tensor("import", "-f", "-", "-o", "json", input=json.dumps(listed)).stdout)
    assert [each["metadata"]["name"] for each in result["items"]] == ["a", "b"]


def test_the_manuals_tfjob_runs_to_its_end(kube, tmp_path):
    page = (ROOT / "docs/tfjob.md").read_text()
    before, after = re.findall(r"^```yaml\n(.*?)^```", page, re.M | re.S)
    assert yaml.safe_load(tensor("import", "-f", "-", input=before).stdout) == yaml.safe_load(after)

    (tmp_path / "tfjob.yaml").write_text(
        before.replace("my-trainer", "localhost/pause:local").replace(
            "[python, train.py]", """[/bin/sh, -c, 'echo "$TF_CONFIG"']"""
        )
    )
    config = tmp_path / "kubeconfig"
    config.write_text(Path(os.environ["KUBECONFIG"]).read_text())
    options = {"env": on_path(KUBECONFIG=str(config)), "cwd": tmp_path}
    run("kubectl", "config", "set-context", "--current", "--namespace", kube.namespace, **options)
    (script,) = re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S)
    printed = run("bash", "-eo", "pipefail", "-c", script, **options).stdout
    task = json.loads(re.search(r"^\[worker-0\] (.*)", printed, re.M)[1])
    assert (task["task"], len(task["cluster"]["worker"])) == ({"type": "worker", "index": 0}, 2)


def imported(kube, name):
    kube.kubectl("apply", "-f", "-", input=tensor("import", "-f", INPUTS / name).stdout)


def tf_config(pod):
    return json.loads(pod["spec"]["containers"][0]["env"][0]["value"])["cluster"]


def test_only_the_evaluator_hears_of_the_evaluator(kube):
    imported(kube, "evaluator.tfjob.yaml")
    assert list(eventually(lambda: tf_config(kube.pods("chief")[0]))) == ["chief"]
    assert "evaluator" in eventually(lambda: tf_config(kube.pods("evaluator")[0]))


def test_roles_on_the_nodes_network_keep_a_port_each(kube):
    imported(kube, "host-ports.tfjob.yaml")
    kube.wait(of="tc/ports")
    ports = {"ps": 21001, "worker": 21002}
    for job, port in ports.items():
        pod = kube.pods(job)[0]
        assert [each["containerPort"] for each in pod["spec"]["containers"][0]["ports"]] == [port]
        assert tf_config(pod) == {
            name: [f"{name}-0.ports.{kube.namespace}.svc:{number}"]
            for name, number in ports.items()
        }
