"""Company proxies, and kubeconfigs that kubectl, the plugin and the package must read alike."""

import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import INPUTS, ROOT, Kube, cluster, run
from support.cli import PROGRAM, running
from support.kube import LOCAL_CLUSTER
from support.steering import Program

# Go sends nothing for loopback through a proxy, so the clients run on the pods' network.
CLIENT = (LOCAL_CLUSTER, "client")
BY_ADDRESS, BY_NAME = "https://10.96.0.1", "https://kubernetes.default.svc"
PASS_TENSOR = """
import json, sys, tensorflow as tf
spec = {"worker": list(json.loads(sys.argv[1])["worker"].values())}
tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(spec))
with tf.device("/job:worker/task:0"):
    made = tf.range(1000.0) * 2
with tf.device("/job:worker/task:1"):
    print("total", int(tf.reduce_sum(made)))
"""


def test_tasks_reach_each_other_past_the_pods_proxy(kube):
    kube.kubectl("apply", "-f", INPUTS / "company-proxy.yaml")
    kube.wait(of="tc/proxied")
    spec = kube.get("configmap", "proxied-membership")["data"]["cluster.json"]
    assert (
        "total 999000" in run(*CLIENT, sys.executable, "-c", PASS_TENSOR, spec, timeout=90).stdout
    )


@pytest.fixture(scope="module")
def demo(module_namespace):
    kube = Kube(module_namespace)
    kube.apply(cluster({"replicas": 0}))
    kube.settle(0)
    return kube


@pytest.fixture(scope="module")
def proxy(demo):
    with running(
        *CLIENT, sys.executable, ROOT / "tests/support/programs/connect_proxy.py"
    ) as program:
        program.address = "127.0.0.1:" + program.until("\n").split()[1]
        yield program


@pytest.fixture(scope="module")
def package(demo):
    command = (*CLIENT, sys.executable, ROOT / "tests/support/programs/manage.py")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    with Program(*command, stdin=subprocess.PIPE, env=environment) as program:
        yield program


def home_with(folder, kube, **fields):
    """Returns the environment of a user in a pod, whose ~/.kube/config has these cluster fields."""
    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    config["clusters"][0]["cluster"] |= {key.replace("_", "-"): it for key, it in fields.items()}
    config["contexts"][0]["context"]["namespace"] = kube.namespace
    (folder / ".kube").mkdir()
    (folder / ".kube/config").write_text(yaml.safe_dump(config))
    return {
        "HOME": str(folder),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": "1",
    }


def works(program, environment, before=()):
    command = (
        [shutil.which("kubectl"), "get", "tc"] if program == "kubectl" else [PROGRAM, "status"]
    )
    variables = [f"{name}={value}" for name, value in environment.items()]
    return (
        run(*CLIENT, *before, "env", "-i", *variables, *command, "demo", check=False).returncode
        == 0
    )


@pytest.mark.parametrize(
    ("fields", "variables", "expected"),
    [
        ({"server": BY_ADDRESS}, {"HTTP_PROXY": "PROXY"}, "direct"),
        ({"server": BY_ADDRESS}, {"https_proxy": "PROXY", "NO_PROXY": "10.97.0.0/16"}, "proxied"),
        ({"server": BY_ADDRESS}, {"HTTPS_PROXY": "PROXY", "NO_PROXY": "a, 10.96.0.0/12"}, "direct"),
        ({"server": BY_NAME}, {"HTTPS_PROXY": "PROXY", "no_proxy": "*.SVC:443"}, "direct"),
        (
            {"server": BY_NAME},
            {"HTTPS_PROXY": "PROXY", "NO_PROXY": "svc:80,.kubernetes.default.svc"},
            "proxied",
        ),
        ({"server": BY_NAME, "proxy_url": "PROXY"}, {"NO_PROXY": "*"}, "proxied"),
        ({"server": "https://localhost:PORT", "tls_server_name": "kubernetes"}, {}, "direct"),
        ({"server": "https://localhost:PORT", "tls_server_name": "10.96.0.1"}, {}, "direct"),
        ({"server": "https://localhost:PORT"}, {}, "refused"),
        ({"server": BY_NAME, "tls_server_name": "another"}, {}, "refused"),
        (
            {"server": "https://api.test", "tls_server_name": "kubernetes"},
            {"HTTPS_PROXY": "PROXY"},
            "proxied",
        ),
    ],
    ids=str,
)
def test_every_client_takes_kubectls_way(
    demo, proxy, package, tmp_path, fields, variables, expected
):
    def filled(texts):
        url = f"http://me:p%40ss@{proxy.address}"
        return {
            k: v.replace("PROXY", url).replace("PORT", os.environ["CLUSTER_PORT"])
            for k, v in texts.items()
        }

    environment = home_with(tmp_path, demo, **filled(fields)) | filled(variables)
    ways = {}
    for program in ("kubectl", "plugin", "package"):
        seen = len(proxy.output())
        if program == "package":
            print(json.dumps(environment), file=package.process.stdin, flush=True)
            worked = package.expect("outcome: (.*)")[1] == "ok"
        else:
            worked = works(program, environment)
        sent = proxy.output()[seen:]
        ways[program] = "refused" if not worked else "proxied" if "CONNECT" in sent else "direct"
        assert "CONNECT" not in sent or base64.b64encode(b"me:p@ss").decode() in sent
    assert ways == dict.fromkeys(ways, expected)


@pytest.mark.parametrize("program", ["kubectl", "plugin"])
def test_without_a_ca_the_systems_are_trusted(demo, tmp_path, program):
    environment = home_with(tmp_path, demo, server=BY_NAME, certificate_authority_data="")
    # `client` gives the command a mount namespace of its own, so the machine's file stays.
    mount = 'mount --bind "$0" /etc/ssl/certs/ca-certificates.crt && exec "$@"'
    trusting = ("sh", "-c", mount, os.environ["CLUSTER_DIR"] + "/pki/ca.crt")
    assert (works(program, environment), works(program, environment, trusting)) == (False, True)
