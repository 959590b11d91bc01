"""spec.tls on real pods, with the Secrets that the operator makes and those that users bring."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
import tensor_operator
import yaml
from support import PLAIN, ROOT, Kube, busybox, cluster, eventually, python_task, run, scaler
from support.certificates import FILES, Authority
from support.cli import tensor
from support.kube import LOCAL_CLUSTER, PROGRAMS, new_namespace
from support.steering import Demo, Program, gateway_get, port_forward

IN_PODS_NETWORK = [LOCAL_CLUSTER, "client"]
TLS = {"enabled": True}
MARKER = "a marked tensor."
# The marker goes from the client to ps, from there to a worker, and from the client to a worker.
MOVE_MARKER = f"""
import sys, tensorflow as tf, tensor_operator
marked = {MARKER!r} * 4096
on_client = tf.Variable(marked)
with tensor_operator.connect("demo", namespace=sys.argv[1]) as cluster:
    on_ps = tf.Variable(marked)
    joined = cluster.submit(tf.function(lambda: on_ps + on_client)).result()
    assert joined == 2 * marked
"""
STAY_JOINED = """
import sys, tensor_operator
with tensor_operator.connect("demo", namespace=sys.argv[1]) as cluster:
    cluster.devices(at_least=1)
    print("reached at", cluster._connection.gateway.view.client_address)
    sys.stdin.read()
"""
STOCK = """
import sys, tensorflow as tf
tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec({"worker": [sys.argv[1]]}))
with tf.device("/job:worker/task:0"):
    print("sum", int(tf.reduce_sum(tf.range(10))))
"""


def put_secret(kube, name, folder):
    data = {key: (folder / key).read_text() for key in FILES}
    metadata = {"name": name}
    kube.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})


def test_a_stranger_runs_nothing_unless_tls_is_turned_off(kube, volume, tmp_path):
    """This node enforces no NetworkPolicy."""
    shutil.copy(ROOT / "tests/support/programs/stranger.py", volume)
    (tmp_path / "private").write_text("a laptop's file")
    ways = {}
    with ExitStack() as stack:
        other = Kube(stack.enter_context(new_namespace("plain")))
        clusters = {"default": kube, "plain": other}
        kube.apply(cluster({}, gateway=True))
        other.apply(cluster({}, gateway=True, tls=PLAIN))
        for name, each in clusters.items():
            client = Program.python("-uc", STAY_JOINED, each.namespace, stdin=subprocess.PIPE)
            ways[name] = {"client": stack.enter_context(client), "namespace": each.namespace}
        for way in ways.values():
            way["client"] = way["client"].expect(r"reached at (\S+)")[1]
        job = python_task(volume, "stranger.py", json.dumps(ways), str(tmp_path / "private"))
        kube.apply(cluster(job, name="stranger", runPolicy={"backoffLimit": 0}))
        kube.wait("Succeeded", of="tc/stranger")
        with port_forward(kube) as port:
            assert "<title>" in gateway_get(port, "/")
            assert "worker-0" in gateway_get(port, "/page/membership")
            assert "takes only TLS" in gateway_get(port, "/v1/membership")
        assert "delete the cluster" in other.wait("Encrypted", "False", "Open")["message"]
        assert "Not encrypted" in tensor("-n", other.namespace, "status", "demo").stdout
    reached = {"task": 45, "gateway": 45, "client": "a laptop's file", "page": 200}
    assert json.loads((volume / "got").read_text()) == {
        "default": dict.fromkeys(reached) | {"page": 426},
        "plain": reached,
    }


def test_a_run_that_fails_beside_encrypted_tasks_is_told_of_the_setting(kube):
    chief = {"name": "chief", **busybox("exit 1")}
    kube.apply(cluster(chief, {"replicas": 0}, runPolicy={"backoffLimit": 0}))
    assert "spec.tls.enabled: false" in kube.wait("Failed")["message"]


@pytest.mark.full
def test_a_secret_whose_ca_is_an_intermediate_gives_a_working_cluster(kube, tmp_path):
    authority = Authority(tmp_path)
    files = authority.issue()
    shutil.copy(authority.folder / "issuer.crt", files / "ca.crt")
    put_secret(kube, "team", files)
    kube.apply(cluster({"name": "ps"}, {}, gateway=True, tls={"secretName": "team"}))
    kube.wait()
    with Program.python("-c", MOVE_MARKER, kube.namespace) as client:
        client.finish()


@pytest.mark.full
@pytest.mark.parametrize("tls", [True, False])
def test_a_capture_between_pods_shows_a_tensor_only_without_tls(namespace, tls):
    Demo(namespace, workers=1, tls={"enabled": tls})
    capture = [*IN_PODS_NETWORK, sys.executable, ROOT / "tests/support/programs/capture.py", MARKER]
    with Program(*capture, stdin=subprocess.PIPE) as tap:
        tap.expect("capturing")
        with Program.python("-c", MOVE_MARKER, namespace) as client:
            client.finish()
        tap.process.stdin.close()
        marked, total, missed = map(int, tap.expect(r"(\d+) (\d+) (\d+)").groups())
    assert missed == 0
    assert total > 4 * 4096 * len(MARKER)
    assert (marked == 0) == tls


@pytest.mark.full
def test_a_pool_wakes_for_a_client_in_the_pods_network_that_has_the_files(kube, tmp_path):
    pending = {"metric": {"name": "pending_tasks"}, "target": {"type": "Value", "value": 1}}
    scaled = {"autoscaling": scaler({"type": "External", "external": pending}, least=0, most=1)}
    custom = busybox('cd "$TENSOR_TLS_DIR" && ls; trap exit TERM; sleep inf & wait')
    kube.apply(cluster(scaled, {"name": "ps"}, {"name": "own", **custom}, gateway=True, tls=TLS))
    kube.wait()
    assert kube.kubectl("logs", "demo-own-0").stdout.split() == list(FILES)
    in_a_pod = {
        "KUBERNETES_SERVICE_HOST": "10.96.0.1",
        "KUBECONFIG": "",
        "HOME": str(tmp_path),
        "PYTHONPATH": str(ROOT / "python"),
        "TENSOR_TLS_DIR": str(kube.save_secret(tmp_path)),
    }
    program = [sys.executable, "-c", MOVE_MARKER, kube.namespace]
    run(*IN_PODS_NETWORK, *program, env=os.environ | in_a_pod)
    kube.delete("tc", "demo")
    eventually(lambda: not kube.list("secret"), "removal of the Secrets")


@pytest.mark.full
def test_a_users_secret_is_checked_and_followed_by_forward_and_by_pods(kube, tmp_path):
    kube.apply(cluster({}, gateway=True, tls=TLS | {"secretName": "mine"}))
    assert "mine does not exist" in kube.wait("Degraded", reason="InvalidSecret")["message"]
    put_secret(kube, "mine", Authority(tmp_path).issue(expired=True))
    eventually(lambda: "tls.crt expired at" in kube.wait("Degraded")["message"])
    put_secret(kube, "mine", Authority(tmp_path).issue(key="rsa:2048"))
    kube.wait()
    before = kube.identities()
    address = json.loads(kube.get("configmap", "demo-membership")["data"]["cluster.json"])
    command = [PROGRAMS / "kubectl-tensor", "-n", kube.namespace, "forward", "demo", "--port=0"]
    with Program(*command) as forward:
        proxy, port = forward.expect(r"grpc_proxy=(\S+:(\d+))").groups()
        assert "<title>" in gateway_get(port, "/")
        new = Authority(tmp_path).issue()
        put_secret(kube, "mine", new)
        for pod in kube.list("pod"):
            name = pod["metadata"]["name"]
            eventually(lambda n=name: kube.kubectl("logs", n).stdout.count("using a cert") == 2)
        eventually(lambda: "worker" in gateway_get(port, "/v1/membership"))
        variables = {"grpc_proxy": proxy, "no_grpc_proxy": "localhost"}
        with Program.python("-c", STOCK, address["worker"]["0"], env=variables) as stock:
            stock.expect("sum 45")
    assert kube.identities() == before
    assert [secret["metadata"]["name"] for secret in kube.list("secret")] == ["mine"]


def test_someone_who_may_not_read_the_secret_is_told_so(kube, tmp_path, monkeypatch):
    kube.apply(cluster({"replicas": 0}, gateway=True, tls=TLS))
    kube.wait()
    kube.kubectl("create", "serviceaccount", "user")
    resources = "--resource=pods,pods/portforward,services,tensorclusters"
    kube.kubectl("create", "role", "user", "--verb=get,list,create", resources)
    account = f"--serviceaccount={kube.namespace}:user"
    kube.kubectl("create", "rolebinding", "user", "--role=user", account)
    config = yaml.safe_load(run("kubectl", "config", "view", "--raw").stdout)
    config["users"][0]["user"] = {"token": kube.kubectl("create", "token", "user").stdout.strip()}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    folder = kube.save_secret(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("KUBECONFIG", str(tmp_path / "config"))
        told = tensor("-n", kube.namespace, "forward", "demo", "--port=0", check=False).stderr
        assert f"you may not read the Secret demo-tls in the namespace {kube.namespace}" in told
        with pytest.raises(
            tensor_operator.ClusterError, match="may not read its Secret 'demo-tls'"
        ):
            tensor_operator.connect("demo", namespace=kube.namespace)
        tensor_operator.connect("demo", namespace=kube.namespace, tls=folder).close()


def test_the_operator_can_neither_list_secrets_nor_overwrite_a_strangers(kube):
    def may(verb):
        who = "--as=system:serviceaccount:tensor-operator:tensor-operator"
        return kube.kubectl("auth", "can-i", verb, "secrets", who, check=False).returncode == 0

    verbs = ["get", "create", "update", "list", "watch", "patch", "delete"]
    assert list(filter(may, verbs)) == verbs[:3]
    kube.kubectl("create", "secret", "generic", "demo-tls", "--from-literal=a=b")
    kube.apply(cluster({"replicas": 0}, tls=TLS))
    kube.wait("Degraded", reason="NameTaken")
    assert list(kube.get("secret", "demo-tls")["data"]) == ["a"]


@pytest.mark.parametrize(
    ("job", "first", "encrypted"),
    [({}, {}, True), ({}, {"tls": PLAIN}, False), (busybox(), {}, False)],
    ids=["default", "plain", "custom"],
)
def test_a_running_cluster_takes_only_the_tls_that_it_has(kube, job, first, encrypted):
    def takes(**spec):
        manifest = cluster(job | {"replicas": 0}, gateway=True, **spec)
        command = ["apply", "--dry-run=server", "-f", "-"]
        refusal = kube.kubectl(*command, input=json.dumps(manifest), check=False).stderr
        assert not refusal or "tls is immutable" in refusal
        return not refusal

    kube.apply(cluster(job | {"replicas": 0}, **first))
    kube.wait("Encrypted", str(encrypted))
    assert takes() and takes(tls={"enabled": encrypted})
    assert not takes(tls={"enabled": not encrypted}) and not takes(tls={"secretName": "a"})
    assert takes(federation={"name": "a"}) == encrypted
