"""Each way to connect that the manual gives, as a program of its own."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml
from support import ROOT, chart, cluster, eventually, run
from support.kube import LOCAL_CLUSTER
from support.plugins import compile_plugin
from support.steering import Demo, Program, gateway_get, tensor_forward

COUNTING = """
with strategy.scope():
    total = tf.Variable(0)
on_chief = tf.Variable(1)  # Workers read it by the reverse path.
step = tf.function(lambda: total.assign_add(on_chief, use_locking=True), autograph=False)
for _ in range(50):
    coordinator.schedule(step)
coordinator.join()
print(resolver.cluster_spec().num_tasks("worker"), "workers counted to", int(total))
"""
USING_PLUGINS = """
import sys, tensorflow as tf, tensor_operator
ops = tf.load_op_library(sys.argv[2])
both = tf.function(lambda x, name: (ops.triple(x), tf.io.matching_files(name)), autograph=False)
with tensor_operator.connect("demo", namespace=sys.argv[1]) as cluster:
    print(*(each.numpy() for each in cluster.submit(both, 14, "echo://a").result()))
"""


def code_under(heading, language, page="connecting.md"):
    text = (ROOT / "docs" / page).read_text()
    return re.search(f"```{language}\n(.*?)```", text[text.index(heading) :], re.DOTALL)[1]


def kubeconfig_for(namespace, folder):
    """Variables under which that namespace is the default."""
    variables = {"KUBECONFIG": shutil.copy(os.environ["KUBECONFIG"], folder)}
    command = ["kubectl", "config", "set-context", "--current", f"--namespace={namespace}"]
    subprocess.run(command, check=True, env=os.environ | variables)
    return variables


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
    def run_here(*command):
        run(*command, cwd=tmp_path)

    ignored = shutil.ignore_patterns("build", "*.egg-info", "__pycache__", ".*")
    shutil.copytree(ROOT / "python", tmp_path / "repository" / "python", ignore=ignored)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    if source == "wheel":
        in_a_checkout = shlex.split(code_under("# Connecting", "sh"), comments=True)[-1]
        run_here(*pip, "wheel", *offline, f"./repository/{in_a_checkout}")
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", "repository", "-c", "user.name=e2e", "-c", "user.email=e2e@localhost"]
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the package"]):
            run_here(*git, *command)
        requirement = f"git+file://{tmp_path}/repository#subdirectory=python"
    run_here(*pip, "install", *offline, "--target=site", requirement)
    shutil.rmtree(tmp_path / "repository")

    installed = tmp_path / "site" / "tensor_operator"
    assert (installed / "py.typed").exists()
    environment = {"PYTHONPATH": str(installed.parent)}
    with Program.python("-c", first_program(demo.namespace), env=environment, cwd=tmp_path) as user:
        assert user.finish() == f"{installed}/__init__.py 328350\n"


def test_in_the_pods_network_it_needs_only_the_certificate(demo, tmp_path):
    as_in_a_pod = [
        "env",
        "-i",
        "KUBERNETES_SERVICE_HOST=10.96.0.1",
        "NO_GCE_CHECK=true",
        "AWS_EC2_METADATA_DISABLED=true",
        "PATH=/no",
        f"TENSOR_TLS_DIR={demo.save_secret(tmp_path)}",
    ]
    python = [f"PYTHONPATH={ROOT}/python", sys.executable, "-c", first_program(demo.namespace)]
    with Program(LOCAL_CLUSTER, "client", *as_in_a_pod, *python) as user:
        assert user.finish().endswith(" 328350\n")


def test_the_program_in_the_helm_notes_computes(demo):
    notes = chart.helm("get", "notes", chart.RELEASE).stdout
    program = re.search(r"python - <<END\n(.*?)END\n", notes, re.DOTALL)[1]
    with Program.python("-c", program.replace(f'"{chart.RELEASE}"', repr(demo.namespace))) as user:
        assert "tf.Tensor(45," in user.finish()


def test_stock_tensorflow_computes_by_the_steps_in_the_manual(demo, tmp_path):
    forward, steps = code_under("## Stock TensorFlow", "sh").split("\n", 1)
    assert forward == "kubectl tensor forward demo &"
    program = "import json, tensorflow as tf\n" + code_under("## Stock TensorFlow", "python")
    with tensor_forward(demo) as port:
        script = steps.replace("8080", str(port)) + f"python - <<'END'\n{program}END"
        environment = os.environ | kubeconfig_for(demo.namespace, tmp_path)
        with Program("bash", "-ec", script, cwd=tmp_path, env=environment) as user:
            assert "tf.Tensor(45," in user.finish()


def test_the_membership_has_the_fields_in_the_manual(demo):
    def fields(document):
        job = document["jobs"]["worker"]
        return [{key: type(part[key]) for key in part} for part in (document, job, job["tasks"][0])]

    with tensor_forward(demo) as port:
        served = json.loads(gateway_get(port, "/v1/membership"))
    assert fields(served) == fields(json.loads(code_under("## Routes", "json", "gateway.md")))


def test_the_resolver_gets_its_workers_from_a_pool_at_zero(kube):
    manifest = yaml.safe_load(code_under("# tensor-operator", "yaml", "../README.md"))
    manifest["spec"]["jobs"].append({"name": "ps"})
    # With such a target, the resolver has to ask for far more than its workers.
    manifest["spec"]["jobs"][0]["autoscaling"]["metrics"][0]["external"]["target"][
        "averageValue"
    ] = 25
    kube.apply(manifest)
    start = code_under("## ParameterServerStrategy", "python").replace('"ml"', repr(kube.namespace))
    program = "import tensor_operator, tensorflow as tf\n" + start + COUNTING
    with Program.python("-c", program) as user:
        assert "2 workers counted to 50" in user.finish()
    assert kube.get("tp", "demo-worker")["spec"]["replicas"] == 2


def test_parameter_server_strategy_runs_on_the_resolver(demo):
    start = code_under("## ParameterServerStrategy", "python").replace('"ml"', repr(demo.namespace))
    with Program.python(
        "-c", "import tensor_operator, tensorflow as tf\n" + start + COUNTING
    ) as user:
        assert user.finish() == "2 workers counted to 50\n"


def test_the_c_api_client_keeps_its_tensor_while_the_pool_changes(demo):
    with tensor_forward(demo) as port:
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


def test_the_notebook_calls_in_the_manual_run_in_order(kube, tmp_path):
    program = "import tensor_operator\n" + code_under("## Managing clusters", "python")
    with (
        kube.record("tp") as pools,
        Program.python("-c", program, env=kubeconfig_for(kube.namespace, tmp_path)) as user,
    ):
        user.finish()
        statuses = (state.get("demo-worker", {}).get("status", {}) for _, state in pools)
        assert any(status.get("readyReplicas") == 4 for status in statuses)
    assert kube.get("tc", "demo") is None


def test_workers_load_plugins_from_a_volume(kube, volume):
    for source in ("echo_filesystem.cc", "triple_op.cc"):
        compile_plugin(source, volume)
    (volume / "README").write_text("Not a plugin.")

    template = yaml.safe_load(code_under("## Plugins", "yaml", "worker.md"))["template"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "check"}, **template}
    pod = json.dumps(pod).replace('"name": "tensorflow"', '"name": "tensorflow", "image": "any"')
    kube.kubectl("create", "--dry-run=server", "-f", "-", input=pod)
    template["spec"]["volumes"] = [{"name": "plugins", "hostPath": {"path": str(volume)}}]
    kube.apply(cluster({"template": template}, gateway=True))
    with Program.python("-c", USING_PLUGINS, kube.namespace, volume / "triple_op.so") as user:
        assert user.finish() == "42 [b'echo://a']\n"
