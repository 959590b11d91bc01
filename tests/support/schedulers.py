"""Real queues and gang schedulers, built from their Go modules, and run in the node's network."""

import base64
import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml

from support.certificates import Authority
from support.kube import LOCAL_CLUSTER, ROOT, eventually, run
from support.loopback import DIES_WITH_US, free_port

RECOVERY_SECONDS = 60  # A group that restarts may wait 30 s for DNS.


def built(module, package):
    return Path(run(ROOT / "hack/go-program", module, package, timeout=3600).stdout.strip())


def apply(*manifests, **options):
    text = yaml.safe_dump_all(manifests)
    return run("kubectl", "apply", "--server-side", "-f", "-", input=text, **options)


@contextmanager
def installed(crds):
    """CRDs, with the one version that is stored, so that none needs a conversion webhook."""
    manifests = [yaml.load(file.read_text(), yaml.CSafeLoader) for file in crds]
    for each in manifests:
        each["spec"]["versions"] = [it for it in each["spec"]["versions"] if it["storage"]]
    names = [f"crd/{each['metadata']['name']}" for each in manifests]
    run("kubectl", "create", "-f", "-", input="\n".join(map(json.dumps, manifests)))
    try:
        run("kubectl", "wait", "--for=condition=Established", *names)
        yield
    finally:
        run("kubectl", "delete", "--wait=false", *names)


@contextmanager
def running(folder, *command, setup="true"):
    """`setup` runs first, in the mount namespace that the program has to itself."""
    inside = [LOCAL_CLUSTER, "client", "sh", "-c", setup + ' && exec "$@"', "sh"]
    variables = {name: os.environ[name] for name in ("PATH", "CLUSTER_DIR", "CLUSTER_PORT")}
    with (folder / "log").open("a") as log:
        process = subprocess.Popen(
            [*inside, *DIES_WITH_US, *command], env=variables, stdout=log, stderr=log
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print((folder / "log").read_text()[-20_000:])


@contextmanager
def kueue(folder):
    home, port = built("sigs.k8s.io/kueue@v0.19.2", "cmd/kueue"), free_port()
    components = home / "source/config/components"
    files = Authority(folder).issue(extension="subjectAltName=IP:127.0.0.1")
    config = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"127.0.0.1:{free_port()}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"port": port, "host": "127.0.0.1", "certDir": str(files)},
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": ["pod", "deployment"]},
        # By default it waits 30 minutes for a member that is no longer ready.
        "waitForPodsReady": {"timeout": "30m", "recoveryTimeout": f"{RECOVERY_SECONDS}s"},
        "featureGates": {"VisibilityOnDemand": False},
    }
    (folder / "config").write_text(json.dumps(config))
    hooks = list(yaml.safe_load_all((components / "webhook/manifests.yaml").read_text()))
    for each in hooks:
        each["metadata"]["name"] = "kueue"
        each["webhooks"] = [
            it for it in each["webhooks"] if re.search("-v1-pod|-v1-deployment|kueue-x", str(it))
        ]
        for hook in each["webhooks"]:
            hook["clientConfig"] = {
                "url": f"https://127.0.0.1:{port}{hook['clientConfig']['service']['path']}",
                "caBundle": base64.b64encode((files / "ca.crt").read_bytes()).decode(),
            }
    # Kueue insists on this folder, so it gets an /etc of its own with the folder in it.
    etc = folder / "etc"
    (etc / "kueue/metrics").mkdir(parents=True)
    (etc / "kueue/metrics/certs").symlink_to(files)
    command = [
        home / "kueue",
        "--config",
        folder / "config",
        "--kubeconfig",
        os.environ["KUBECONFIG"],
    ]
    with (
        installed((components / "crd/bases").iterdir()),
        running(folder, *command, setup=f"mount --bind {etc} /etc"),
    ):
        apply(*hooks)
        try:
            flavor = kueue_object("ResourceFlavor", "any")
            eventually(lambda: apply(flavor, check=False).returncode == 0, "Kueue's webhook")
            yield
            run("kubectl", "delete", "clusterqueues,resourceflavors", "--all", "--timeout=60s")
        finally:
            run("kubectl", "delete", "-f", "-", input=yaml.safe_dump_all(hooks))


def kueue_object(kind, name, **fields):
    metadata = {"name": name, **fields.pop("metadata", {})}
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, **fields}


@contextmanager
def volcano(folder, actions="enqueue, allocate, backfill"):
    home = built("volcano.sh/volcano@v1.14.1", "cmd/scheduler")
    crds = (home / "source/config/crd/volcano/bases").iterdir()
    command = [home / "scheduler", "--kubeconfig", os.environ["KUBECONFIG"], "--leader-elect=false"]
    command += ["--enable-metrics=false", "--enable-healthz=false"]
    tiers = [["priority", "gang", "conformance"], ["drf", "predicates", "proportion", "nodeorder"]]
    tiers = [{"plugins": [{"name": it} for it in tier]} for tier in tiers]
    (folder / "config").write_text(yaml.safe_dump({"actions": actions, "tiers": tiers}))
    command += ["--scheduler-conf", folder / "config"]
    with installed(crds), running(folder, *command, setup=f"cd {folder}"):
        for name in ("root", "default", "research"):
            queue = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
            apply(queue | {"metadata": {"name": name}, "spec": {"weight": 1}})
            # Volcano's own controller would open it.
            opened = json.dumps({"status": {"state": "Open"}})
            patch = ["--subresource=status", "--type=merge", "-p", opened]
            run("kubectl", "patch", f"queues.scheduling.volcano.sh/{name}", *patch)
        yield


@contextmanager
def scheduler_plugins(folder):
    home = built("sigs.k8s.io/scheduler-plugins@v0.33.5", "cmd/scheduler")
    profile = {"schedulerName": "scheduler-plugins-scheduler"}
    profile["plugins"] = {"multiPoint": {"enabled": [{"name": "Coscheduling"}]}}
    profile["plugins"]["queueSort"] = {
        "enabled": [{"name": "Coscheduling"}],
        "disabled": [{"name": "*"}],
    }
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": os.environ["KUBECONFIG"]},
        "leaderElection": {"leaderElect": False},
        "profiles": [profile],
    }
    (folder / "config").write_text(json.dumps(config))
    crd = home / "source/config/crd/bases/scheduling.x-k8s.io_podgroups.yaml"
    command = [home / "scheduler", "--config", folder / "config", "--secure-port=0"]
    # The plugin leaves some pods that it turned away to the scheduler's timer, of five minutes.
    command += ["--pod-max-in-unschedulable-pods-duration=5s"]
    with installed([crd]), running(folder, *command):
        yield
