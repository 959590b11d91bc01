"""Each way to connect that the manual gives, as a program of its own."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from elastic.steering import Demo, Program, port_forward
from harness import ROOT, chart, eventually

MANUAL = (ROOT / "docs" / "connecting.md").read_text()


def code_under(heading, language):
    return re.search(f"```{language}\n(.*?)```", MANUAL[MANUAL.index(heading) :], re.DOTALL)[1]


def first_program(namespace):
    program = code_under("# Connecting", "python").replace('"ml"', repr(namespace))
    return program + "print(tensor_operator.__file__, sum(map(int, results)))"


def cluster_json(demo):
    return demo.get("configmap", "demo-membership")["data"]["cluster.json"]


@pytest.fixture(scope="module")
def demo(module_namespace):
    return Demo(module_namespace, workers=2)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_package_installs_outside_the_checkout(demo, tmp_path, source):
    def run(*command):
        subprocess.run(command, check=True, cwd=tmp_path)

    ignored = shutil.ignore_patterns("build", "*.egg-info", "__pycache__", ".*")
    shutil.copytree(ROOT / "python", tmp_path / "repository" / "python", ignore=ignored)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    if source == "wheel":
        run(*pip, "wheel", *offline, "./repository/python")
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", "repository", "-c", "user.name=e2e", "-c", "user.email=e2e@localhost"]
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the package"]):
            run(*git, *command)
        requirement = f"git+file://{tmp_path}/repository#subdirectory=python"
    run(*pip, "install", *offline, "--target=site", requirement)
    shutil.rmtree(tmp_path / "repository")

    installed = tmp_path / "site" / "tensor_operator"
    assert (installed / "py.typed").exists()
    environment = {"PYTHONPATH": str(installed.parent)}
    with Program.python("-c", first_program(demo.namespace), env=environment, cwd=tmp_path) as user:
        assert user.finish() == f"{installed}/__init__.py 328350\n"


def test_in_the_pods_network_it_needs_neither_kubectl_nor_credentials(demo):
    as_in_a_pod = [
        "env",
        "-i",
        "KUBERNETES_SERVICE_HOST=10.96.0.1",
        "NO_GCE_CHECK=true",
        "PATH=/no",
    ]
    python = [f"PYTHONPATH={ROOT}/python", sys.executable, "-c", first_program(demo.namespace)]
    with Program(ROOT / "e2e" / "local-cluster", "client", *as_in_a_pod, *python) as user:
        assert user.finish().endswith(" 328350\n")


def test_stock_tensorflow_computes_by_the_steps_in_the_helm_notes(demo, tmp_path):
    notes = chart.helm("get", "notes", chart.RELEASE).stdout
    steps = re.search(r"(.*port-forward.*)\n((?:.*\n)*?END\n)", notes)
    assert steps[1].split()[3:] == ["port-forward", "service/demo-gateway", "8080", "&"]
    with port_forward(demo) as port:  # The same, but on a port that is sure to be free.
        script = steps[2].replace(f"-n {chart.RELEASE}", f"-n {demo.namespace}")
        with Program("bash", "-ec", script.replace("8080", str(port)), cwd=tmp_path) as user:
            assert "tf.Tensor(45," in user.finish()


def test_parameter_server_strategy_runs_on_the_resolver(demo):
    with Program.python(ROOT / "e2e" / "elastic" / "coordinator_client.py", demo.namespace) as user:
        assert user.finish() == "2 workers counted to 50\n"


def test_the_c_api_client_keeps_its_tensor_while_the_pool_changes(demo):
    with port_forward(demo) as port:
        environment = {**os.environ, "grpc_proxy": f"http://127.0.0.1:{port}", "no_grpc_proxy": ""}
        program = ROOT / "build" / "bin" / "c-api-client"
        with Program(program, stdin=subprocess.PIPE, env=environment) as user:
            for workers, total in [(2, 2), (3, 5), (2, 7)]:
                demo.resize(workers)
                eventually(lambda n=workers: len(json.loads(cluster_json(demo))["worker"]) == n)
                print(cluster_json(demo), file=user.process.stdin, flush=True)
                user.expect(f"^{workers} workers, total {total}$")
            user.process.stdin.close()
            user.finish()
