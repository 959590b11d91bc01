"""TFJobs that `kubectl tensor import` has converted, running to their end."""

import json
import os
import re
from pathlib import Path

import yaml
from support import INPUTS, ROOT, eventually, run
from support.cli import on_path, tensor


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


def imported(kube, name):
    kube.kubectl("apply", "-f", "-", input=tensor("import", "-f", INPUTS / name).stdout)


def tf_config(pod):
    return json.loads(pod["spec"]["containers"][0]["env"][0]["value"])["cluster"]
