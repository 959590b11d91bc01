"""What the package says and does when a name, a context or a login is wrong."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensor_operator
import yaml
from support import PLAIN, ROOT, Kube, cluster, eventually, python_task, run
from support.steering import gateway_get
from tensor_operator._gateway import GatewayClient, Route

CA = Path(os.environ["CLUSTER_DIR"]) / "pki/ca.crt"
PROMPT = "Open the login page, and enter the code 1234: "


@pytest.fixture(scope="module")
def demo(module_namespace):
    kube = Kube(module_namespace)
    kube.apply(cluster({"replicas": 0}, gateway=True, tls=PLAIN))
    kube.apply(cluster({"replicas": 0}, name="closed"))
    kube.wait()
    return kube


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    """Returns a function that changes the kubeconfig, and returns the name of its context."""

    def change(edit):
        config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
        edit(config)
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        return config["contexts"][0]["name"]

    return change


def logging_in_by(script):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
    plugin |= {"command": "sh", "args": ["-c", script]}
    return lambda config: config["users"][0].update(user={"exec": plugin})


def open_gateway(name, namespace, context=None):
    """With no limit, so that only a refusal ends a wait."""
    return GatewayClient(Route.choose(name, namespace, context, None), float("inf"))


def test_a_wrong_name_namespace_or_context_is_refused_without_a_wait(demo):
    for arguments, message in [
        (("absent", demo.namespace), "there is no cluster 'absent' in namespace"),
        (("demo", "absent"), "there is no cluster 'demo' in namespace 'absent'"),
        (("demo", demo.namespace, "absent"), "context.*absent"),
        (("closed", demo.namespace), "has no gateway; see spec.gateway.enabled"),
    ]:
        with pytest.raises(tensor_operator.ClusterError, match=message):
            open_gateway(*arguments)


@pytest.mark.full
@pytest.mark.parametrize("role", ["view", None])
def test_a_wrong_name_is_refused_in_a_pod(kube, volume, role):
    if role:
        account = f"--serviceaccount={kube.namespace}:default"
        kube.kubectl("create", "rolebinding", "it", f"--clusterrole={role}", account)
    shutil.copytree(ROOT / "python/tensor_operator", volume / "tensor_operator")
    # Only Kubernetes can tell within the shorter of these.
    opening = f"GatewayClient(Route.choose('absent', None, None, None), {30 if role else 300})"
    program = f"from tensor_operator._gateway import *; {opening}"
    spec = python_task(volume, "-c", program)["template"]["spec"] | {"restartPolicy": "Never"}
    kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "user"}, "spec": spec})
    eventually(lambda: kube.get("pod", "user")["status"]["phase"] == "Failed", "its end")
    assert "there is no absent-gateway; check the name" in kube.kubectl("logs", "user").stdout


def test_a_context_may_be_named_in_a_kubeconfig_that_has_no_current_one(demo, kubeconfig):
    context = kubeconfig(lambda config: config.pop("current-context"))
    tensor_operator.wait("demo", namespace=demo.namespace, context=context, timeout=None)
    open_gateway("demo", demo.namespace, context).close()
    with pytest.raises(tensor_operator.ClusterError, match="no current context"):
        tensor_operator.wait("demo")


@pytest.mark.full
def test_python_3_13_takes_a_ca_that_kubectl_takes(demo):
    """This cluster's CA names no key usage, as those of older installers do not."""
    assert "Key Usage" not in run("openssl", "x509", "-text", "-in", CA).stdout
    program = f"import tensor_operator; tensor_operator.wait('demo', namespace='{demo.namespace}')"
    python = [ROOT / "hack/with-tools", "python313", "python"]
    run(*python, "-c", program, env=os.environ | {"PYTHONPATH": str(ROOT / "python")}, timeout=900)


def test_a_failing_credential_plugin_is_named(demo, kubeconfig):
    kubeconfig(logging_in_by("echo the login has expired >&2; exit 1"))
    with pytest.raises(tensor_operator.ClusterError, match="credential plugin sh gave no"):
        tensor_operator.wait("demo", namespace=demo.namespace)
    with pytest.raises(tensor_operator.ClusterError, match=r"login has expired.*sh failed"):
        open_gateway("demo", demo.namespace)


def test_a_prompt_to_log_in_is_shown_while_the_plugin_waits(demo, kubeconfig, tmp_path):
    demo.kubectl(
        "create", "rolebinding", "it", "--clusterrole=edit", "--group=system:authenticated"
    )
    token = demo.kubectl("create", "token", "default").stdout.strip()
    credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    credential = json.dumps(credential | {"status": {"token": token}})
    done = tmp_path / "done"
    wait = f"printf '{PROMPT}' >&2; until [ -e {done} ]; do sleep 0.1; done"
    kubeconfig(logging_in_by(f"[ -e {done} ] || {{ {wait}; }}; echo '{credential}'"))
    program = "from tensor_operator._gateway import GatewayClient, Route\n"
    route = f"Route.choose('demo', '{demo.namespace}', None, None)"
    program += f"GatewayClient({route}, float('inf')).close()"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", program], env=variables, stderr=-1) as user:
        shown = user.stderr.read(len(PROMPT))
        done.touch()
        assert (shown.decode(), user.wait(60)) == (PROMPT, 0)


def test_the_port_forward_serves_no_other_process_and_follows_a_new_cluster(kube):
    def forwarded_port():
        helper = str(gateway._process.pid)
        kubectl = subprocess.run(["pgrep", "-P", helper, "-f", "port-forward"], capture_output=True)
        listening = subprocess.check_output(["ss", "-Hltnp"], text=True)
        return int(re.search(rf":(\d+) .*pid={kubectl.stdout.decode().strip()},", listening)[1])

    kube.apply(cluster({"replicas": 0}, gateway=True, tls=PLAIN))
    gateway = open_gateway("demo", kube.namespace)
    try:
        port = eventually(forwarded_port)
        for path in ("/", "/v1/membership"):
            assert gateway_get(port, path) == "this port is for the process that forwarded it\n"
        kube.kubectl("delete", "tc/demo", "--cascade=foreground")
        kube.apply(cluster({"name": "other", "replicas": 0}, gateway=True))
        eventually(lambda: "other" in gateway.view.membership.replicas, "the new membership")
    finally:
        gateway.close()


def test_numpys_numbers_and_paths_are_taken_and_none_is_no_size(kube):
    where = {"namespace": kube.namespace}
    container = {"name": "tensorflow", "workingDir": Path("/tmp")}
    job = {
        "name": "worker",
        "replicas": np.int64(3),
        "template": {"spec": {"containers": [container]}},
    }
    tensor_operator.create("demo", {"jobs": [job], "suspend": np.True_}, **where)
    tensor_operator.scale("demo", np.int32(2), **where)
    with pytest.raises(ValueError, match="replicas must be a whole number of at least 0, not None"):
        tensor_operator.scale("demo", None, **where)
    assert kube.get("tc", "demo")["spec"]["jobs"][0]["replicas"] == 2
