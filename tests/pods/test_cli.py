"""kubectl tensor, against running clusters."""

import json
import os
import pty
import re
import shlex
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
import yaml
from support import ROOT, Kube, busybox, cluster, eventually, run, scaler
from support.cli import PROGRAM, on_path, refusal, running, tensor
from support.manifests import resource_metric, version

CHATTY = busybox(
    r"printf 'hello from %s \033]0;title\007\n\033[32mgreen\033[0m\n' $HOSTNAME;"
    "trap exit TERM; sleep inf & wait"
)


@pytest.fixture(scope="module")
def shared(module_namespace):
    kube = Kube(module_namespace)
    jobs = {"name": "ps", "replicas": 1}, {"drainSeconds": 1}
    kube.apply(cluster(*jobs, gateway=True))
    return kube


@pytest.fixture
def demo(shared):
    """Native tasks and a gateway, at rest."""
    eventually(lambda: shared.get("tp", "demo-worker"))
    shared.scale("demo-worker", 1)
    shared.settle(1)
    return shared


def at(kube):
    return "-n", kube.namespace


def status(kube):
    return json.loads(tensor("status", "demo", "-o", "json", *at(kube)).stdout)


def kubeconfig(path, change):
    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    change(config)
    path.write_text(yaml.safe_dump(config))
    return path


def account(kube, path, name):
    """A kubeconfig for a new ServiceAccount, which has no permissions."""
    kube.kubectl("create", "serviceaccount", name)
    token = kube.kubectl("create", "token", name).stdout
    return kubeconfig(path, lambda config: config["users"][0].update(user={"token": token}))


def test_status_shows_jobs_tasks_revisions_and_load(demo):
    eventually(lambda: "loadError" not in status(demo), "live load")
    ps, worker = status(demo)["jobs"]
    assert ps["explanation"] == "pinned at 1 by replicas"
    assert worker["pendingTasks"] == 0
    assert worker["tasks"][0]["load"]["memory"] > 10e6
    revision = demo.get("tp", "demo-worker")["status"]["updateRevision"]
    text = run("kubectl", "tensor", "status", "tc/demo", *at(demo), env=on_path()).stdout
    assert re.search(rf"^worker +1/1 +1 +{revision} +0 +stays at 1 until it is scaled$", text, re.M)
    assert re.search(rf"^worker-0 +Ready +{revision} +0 +[\d.]+ +[\d.]+Mi +0 +0$", text, re.M)
    assert "\x1b" not in text
    as_yaml = yaml.safe_load(tensor("status", "demo", "-oyaml", *at(demo)).stdout)
    assert as_yaml["jobs"][1]["updateRevision"] == revision


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(demo, no_color, coloured):
    ours, theirs = pty.openpty()
    environment = on_path(TERM="xterm", NO_COLOR=no_color)
    subprocess.run(
        [PROGRAM, "status", "demo", *at(demo)], stdout=theirs, env=environment, check=True
    )
    assert (b"\x1b[32mReady" in os.read(ours, 4096)) == coloured
    os.close(ours)
    os.close(theirs)


def test_a_viewer_gets_status_without_load(demo, tmp_path):
    config = account(demo, tmp_path / "config", "viewer")
    subject = f"--serviceaccount={demo.namespace}:viewer"
    demo.kubectl("create", "rolebinding", "viewer", "--clusterrole=view", subject)
    flags = ("demo", "--kubeconfig", config, *at(demo))
    text = eventually(lambda: tensor("status", *flags, check=False).stdout)
    assert "worker-0" in text
    assert re.search("Live load is missing: .* is forbidden", text)
    assert "cannot patch" in refusal("suspend", *flags)


def test_serverdef_is_what_the_pod_has(demo):
    def serverdef(*flags):
        return tensor("serverdef", "demo", "worker/0", *flags, *at(demo)).stdout

    variables = demo.pods()[0]["spec"]["containers"][0]["env"]
    (given,) = (each["value"] for each in variables if each["name"] == "TENSOR_SERVER_DEF")
    assert json.loads(serverdef()) == json.loads(given)
    assert [job["name"] for job in json.loads(serverdef("--full"))["cluster"]["job"]] == [
        "ps",
        "worker",
    ]
    assert "the job has 1 task" in refusal("serverdef", "demo", "worker/1", *at(demo))

    from google.protobuf import json_format, text_format
    from tensorflow.core.protobuf.tensorflow_server_pb2 import ServerDef

    command = [PROGRAM, "serverdef", "demo", "worker/0", "-o", "binary", *at(demo)]
    expected = json_format.Parse(given, ServerDef())
    assert ServerDef.FromString(subprocess.check_output(command)) == expected
    assert text_format.Parse(serverdef("-o", "text"), ServerDef()) == expected


def test_render_prints_what_the_operator_made(demo):
    manifest = demo.kubectl("get", "tc", "-o", "yaml").stdout
    rendered = list(yaml.safe_load_all(tensor("render", "-f", "-", input=manifest).stdout))
    kinds = "tp,pod,svc,cm,sa,role,rolebinding,deploy,netpol,pdb,controllerrevision"
    listed = demo.kubectl("get", kinds, "-l", "tensor-operator.dev/cluster", "-o", "json").stdout
    live = {
        (each["kind"], each["metadata"]["name"]): each
        for each in json.loads(listed)["items"]
        if each["metadata"]["ownerReferences"][0]["kind"].startswith("Tensor")
    }
    made = {(each["kind"], each["metadata"]["name"]): each for each in rendered}
    assert made.keys() == live.keys()
    for key in ("Pod", "demo-ps-0"), ("Pod", "demo-worker-0"):
        assert made[key]["metadata"]["labels"] == live[key]["metadata"]["labels"]
    assert made["NetworkPolicy", "demo"]["spec"] == live["NetworkPolicy", "demo"]["spec"]


def test_forward_reconnects_on_the_same_port(demo):
    def membership(port):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(opener.open(f"http://127.0.0.1:{port}/v1/membership", timeout=30))

    with running(PROGRAM, "forward", "demo", "--port", "0", *at(demo)) as forward:
        port = re.search(r"export grpc_proxy=http://127.0.0.1:(\d+)", forward.until("the page"))[1]
        assert membership(port)["uid"] == demo.get("tc", "demo")["metadata"]["uid"]
        assert "choose another with --port" in refusal("forward", "demo", "--port", port, *at(demo))
        tensor("restart", "demo", "gateway", *at(demo))
        forward.until("reconnected")
        assert "worker" in membership(port)["jobs"]
    assert tensor("logs", "demo", "gateway", *at(demo)).stdout.startswith("[gateway] ")

    def closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(port))) != 0

    eventually(closed, "end of kubectl port-forward")


def test_restart_spares_ps_unless_it_is_named(demo):
    ps, worker = demo.identities("ps"), demo.identities()
    assert "job ps is left running" in tensor("restart", "demo", *at(demo)).stderr
    assert "job worker: rolled out" in tensor("rollout", "status", "demo", *at(demo)).stdout
    assert (demo.identities("ps") == ps, demo.identities() == worker) == (True, False)
    worker = demo.identities()
    tensor("restart", "demo", "ps", *at(demo))
    tensor("rollout", "status", "demo", "ps", *at(demo))
    demo.settle(1, "demo-ps")
    assert (demo.identities("ps") == ps, demo.identities() == worker) == (False, True)


def test_status_says_what_holds_the_size(kube):
    hungry = scaler(resource_metric("memory", averageValue="1Mi"), most=9, up=(1, 300))
    kube.apply(cluster({"autoscaling": hungry}))
    eventually(lambda: kube.get("tp", "demo-worker"))
    with running(PROGRAM, "status", "demo", "--watch", *at(kube)) as watch:
        text = watch.until("held at 2 by the policy of 1 pod per 300 s for another", times=2)
    assert re.search(r"wants \d+, held at 2 by .* for another \d+ s$", text, re.M)
    assert "worker last scaled from 1 to 2" in text
    assert "between 1 and 9" in refusal("scale", "demo", "--replicas", "10", *at(kube))
    assert "autoscaling rests" in tensor("scale", "demo", "--replicas", "0", *at(kube)).stderr
    assert kube.get("tp", "demo-worker")["spec"]["replicas"] == 0


def test_scale_logs_suspend_and_resume(kube):
    kube.apply(cluster({"elastic": True, **CHATTY}, {"name": "side", "replicas": 0, **CHATTY}))
    kube.settle(1)
    with running(PROGRAM, "logs", "demo", "worker", "-f", *at(kube)) as follow:
        follow.until("[worker-0] green")
        tensor("scale", "demo", "--replicas", "2", *at(kube))
        assert follow.until("[worker-1] green").count("hello") == 2
    assert tensor("logs", "demo", *at(kube)).stdout.splitlines() == [
        line
        for task in ("worker-0", "worker-1")
        for line in (rf"[{task}] hello from {task} \x1b]0;title\x07", f"[{task}] green")
    ]
    assert tensor("logs", "demo", "worker/1", "--tail=1", *at(kube)).stdout == "[worker-1] green\n"
    assert refusal("logs", "demo", "side", *at(kube)) == "side has no pod now"
    assert "container nope is not valid" in refusal(
        "logs", "demo", "worker/0", "-c", "nope", *at(kube)
    )
    assert "has no gateway" in refusal("forward", "demo", *at(kube))

    assert tensor("suspend", "demo", *at(kube)).stdout == "demo suspended\n"
    eventually(lambda: not kube.pods())
    assert status(kube)["jobs"][0]["explanation"] == "suspended; resumes at 2"
    tensor("scale", "demo", "side", "--replicas", "1", *at(kube))
    assert [job.get("replicas") for job in kube.get("tc", "demo")["spec"]["jobs"]] == [None, 1]
    tensor("resume", "demo", *at(kube))
    kube.settle(2)
    kube.settle(1, "demo-side")


def test_rollouts_are_followed_listed_and_undone(kube):
    def rollout(*arguments):
        return tensor("rollout", arguments[0], "demo", *arguments[1:], *at(kube)).stdout

    def template():
        return kube.get("tc", "demo")["spec"]["jobs"][0].get("template")

    def change(new):
        kube.patch("tc", "demo", [{"op": "add", "path": "/spec/jobs/0/template", "value": new}])

    kube.apply(cluster({"drainSeconds": 0}))
    rollout("status")
    assert "no earlier revision" in refusal("rollout", "undo", "demo", *at(kube))
    change(version(2))
    assert "rolled out revision" in rollout("status", "--timeout", "2m")
    for broken in ({"spec": {"containerz": []}}, {"spec": {"volumez": []}}):
        change(broken)
        failed = tensor("rollout", "status", "demo", *at(kube), check=False)
        assert (failed.returncode, "InvalidTemplate" in failed.stderr) == (1, True)
    history = json.loads(rollout("history", "-o", "json"))
    assert [each["state"] for each in history] == ["", "current", "", "new"]
    assert history[1]["template"] == version(2)
    assert re.search(rf"^worker +2 +{history[1]['hash']} .* current ", rollout("history"), re.M)

    assert rollout("undo") == "job worker is returning to revision 2\n"
    assert template() == version(2)
    assert "no revision 9" in refusal("rollout", "undo", "demo", "--to-revision=9", *at(kube))
    rollout("undo", "--to-revision", "1")
    assert template() is None
    assert f"rolled out revision {history[0]['hash']}" in rollout("status")

    change({"spec": {"nodeSelector": {"no": "where"}}})
    waited = tensor("rollout", "status", "demo", "--timeout=1s", *at(kube), check=False)
    assert (waited.returncode, waited.stderr) == (
        1,
        "error: the rollout has not ended within 1 s\n",
    )
    assert "waiting for" in rollout("status", "--watch=false")


def test_a_failed_run_shows_its_message(kube):
    job = busybox(r"printf 'no such \033[2Jdata set'; exit 3")
    kube.apply(cluster(job, runPolicy={"backoffLimit": 0}))
    followed = tensor("logs", "demo", "-f", *at(kube)).stdout
    assert followed == "[worker-0] no such \\x1b[2Jdata set\n"
    text = tensor("status", "demo", *at(kube)).stdout
    assert re.search(
        r"^Failed .*worker-0 exited with code 3: no such \\x1b\[2Jdata set$", text, re.M
    )
    assert "has ended" in refusal("resume", "demo", *at(kube))


COMMANDS = [
    "status {}",
    "forward {}",
    "logs {} -f",
    "scale {} --replicas 1",
    "suspend {}",
    "resume {}",
    "restart {}",
    "rollout status {}",
    "rollout history {}",
    "rollout undo {}",
    "serverdef {} worker/0",
]


def test_each_failure_is_one_clear_line(shared, tmp_path):
    nobody = account(shared, tmp_path / "nobody", "nobody")
    with socket.socket() as deaf:  # Bound, so that the port is ours, but not listening.
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        away = kubeconfig(
            tmp_path / "away",
            lambda config: config["clusters"][0]["cluster"].update(server=f"https://{address}"),
        )
        for command in COMMANDS:
            words = (*command.format("demo").split(), *at(shared))
            unreachable = refusal(*words, "--kubeconfig", away)
            assert unreachable.startswith(f"cannot reach the API server at {address}")
            assert 'cannot get resource "tensorclusters"' in refusal(*words, "--kubeconfig", nobody)
            missing = refusal(*command.format("nope").split(), *at(shared))
            assert missing == f'TensorCluster "nope" not found in the namespace {shared.namespace}'
    assert refusal("logs", "demo", "wroker", *at(shared)).endswith("it has ps, worker")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_kubeconfig_from_windows_and_its_contexts(shared, tmp_path, encoding):
    def add_context(config):
        mine = config["contexts"][0]["context"] | {"namespace": shared.namespace}
        config["contexts"].append({"name": "mine", "context": mine})

    path = kubeconfig(tmp_path / "config", add_context)
    path.write_text("# mine\n---\n" + path.read_text(), encoding=encoding, newline="\r\n")
    command = ("rollout", "status", "demo", "--watch=false", "--kubeconfig", path)
    assert "job ps: " in tensor(*command, "--context", "mine").stdout
    assert refusal(*command, "--context", "yours") == f'{path}: there is no context named "yours"'


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ro", ["rollout"]),
        ("rollout ", ["status", "history", "undo"]),
        ("status -n NS ", ["demo"]),
        ("scale --namespace=NS demo ", ["ps", "worker"]),
        ("status demo --wa", ["--watch"]),
        ("serverdef demo ps/0 -o ", ["json", "text", "binary"]),
    ],
)
def test_completion_through_kubectl_and_bash(shared, typed, offered):
    words = typed.replace("NS", shared.namespace).split(" ")
    answer = run("kubectl", "__complete", "tensor", *words, env=on_path()).stdout
    assert answer.split() == [*offered, ":4"]
    script = (
        "source <(kubectl-tensor completion bash);"
        'COMP_WORDS=(kubectl-tensor "$@") COMP_CWORD=$#; _kubectl_tensor; echo "${COMPREPLY[@]}"'
    )
    assert run("bash", "-c", script, "-", *words, env=on_path()).stdout.split() == offered


def test_every_command_in_the_manual(demo, tmp_path):
    config = kubeconfig(
        tmp_path / "config",
        lambda config: config["contexts"][0]["context"].update(namespace=demo.namespace),
    )
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    options = {"env": on_path(KUBECONFIG=str(config)), "cwd": tmp_path}
    page = (ROOT / "docs/cli.md").read_text()
    lines = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S)).replace("\\\n", "")
    assert len(lines.splitlines()) > 10
    printed = ""
    for line in lines.splitlines():
        if line.startswith("kubectl tensor forward"):
            with running(*shlex.split(line), "--port=0", **options) as forward:
                printed += re.sub(r"1:\d+", "1:8080", forward.until("the page"))
        else:
            printed += run("bash", "-o", "pipefail", "-c", line, **options).stdout
    for quoted in re.findall(r"^```output\n(.*?)^```", page, re.M | re.S):
        assert [
            line for line in quoted.splitlines() if line not in [*printed.splitlines(), "..."]
        ] == []
