"""What a TensorCluster becomes, and that it stays so."""

import json
import os
import re
import sys

import pytest
from support import ROOT, Kube, busybox, chart, cluster, condition, eventually, run
from support.cli import tensor
from support.kube import CHILDREN, KUBERNETES_VERSION, LABEL, call
from support.manifests import resource_metric, scaler, template
from support.runs import load_driver_image


def variables(pod):
    (container,) = (each for each in pod["spec"]["containers"] if each["name"] == "tensorflow")
    return {each["name"]: each.get("value") for each in container["env"]}


def operator_metric(pattern):
    (pod,) = Kube(chart.RELEASE).list("pod")
    text = call(
        "GET", Kube(chart.RELEASE).path("pod", pod["metadata"]["name"]) + ":9090/proxy/metrics"
    )[1]
    values = [float(line.split()[-1]) for line in text.splitlines() if re.match(pattern, line)]
    assert values, text
    return sum(values)


def test_the_demo_trains_grows_and_rolls(namespace):
    load_driver_image()
    environment = {**os.environ, "CLUSTER_REUSE": "1", "NAMESPACE": namespace}
    shown = run(ROOT / "hack/demo", env=environment, timeout=600).stdout
    assert f"worker-1.demo.{namespace}.svc:2222" in shown
    assert float(re.search(r"held-out accuracy: (\S+)", shown)[1]) >= 0.95
    assert float(re.search(r"Keras accuracy: (\S+);", shown)[1]) >= 0.95
    assert "Both runs have the same weights" in shown
    assert "scaled from 3 to 4" in shown
    assert re.search(r"[1-9]\d* items were computed", shown)


def test_scaling_restarts_nobody_and_the_size_is_kept(kube):
    manifest = cluster({})
    kube.apply(manifest)
    kube.settle(1)
    kube.kubectl("scale", "tp/demo-worker", "--replicas", 2)
    kube.settle(2)
    first = kube.identities()
    for size in (5, 3):
        kube.kubectl("scale", "tp/demo-worker", "--replicas", size)
        kube.settle(size)
        assert first.items() <= kube.identities().items()
    assert sorted(kube.pods()) == [0, 1, 2]

    kube.apply(cluster({"replicas": 3}))
    eventually(lambda: kube.get("tp", "demo-worker")["spec"]["pinnedReplicas"])
    refusal = kube.kubectl("scale", "tp/demo-worker", "--replicas", 4, check=False)
    assert "spec.jobs[].replicas" in refusal.stderr

    kube.apply(cluster({}, suspend=True))
    kube.wait(status="False", reason="Suspended")
    eventually(lambda: not kube.pods(), "end of the pods")
    kube.apply(manifest)
    kube.wait()
    assert len(kube.pods()) == 3


def test_tensorflow_reads_what_is_generated(kube):
    custom = [{"name": name, "replicas": 1, **busybox()} for name in ("chief", "evaluator")]
    kube.apply(cluster({"name": "ps"}, {"replicas": 2}, *custom, port=2345))
    kube.wait()
    given = {
        "server_def": variables(kube.pods()[1])["TENSOR_SERVER_DEF"],
        "cluster": kube.get("configmap", "demo-membership")["data"]["cluster.json"],
        "tf_configs": [variables(kube.pods(job["name"])[0])["TF_CONFIG"] for job in custom],
    }
    program = ROOT / "tests/support/programs/read_generated.py"
    read = json.loads(run(sys.executable, program, input=json.dumps(given)).stdout)

    def address(task):
        return f"{task}.demo.{kube.namespace}.svc:2345"

    everyone = {job: [address(f"{job}-0")] for job in ("chief", "evaluator", "ps", "worker")}
    everyone["worker"].append(address("worker-1"))
    trainers = {job: tasks for job, tasks in everyone.items() if job != "evaluator"}
    assert read == [
        ["worker", 1, 2345, {"worker": {"1": address("worker-1")}}],
        everyone,
        ["chief", 0, address("chief-0"), trainers],
        ["evaluator", 0, address("evaluator-0"), everyone],
    ]


def test_an_idle_cluster_costs_no_writes_and_leaves_nothing(kube):
    kube.kubectl(
        "label", "namespace", kube.namespace, "pod-security.kubernetes.io/enforce=restricted"
    )
    worker = {
        "autoscaling": scaler(resource_metric("cpu", averageUtilization=70)),
        "template": template(resources={"requests": {"cpu": "200m"}}),
    }
    kube.apply(cluster({"name": "ps"}, worker, gateway=True))
    kube.wait()
    kube.wait("ScalingActive", of="tp/demo-worker")
    eventually(lambda: kube.events("Ready"))

    def after_reconciles(count):
        series = r'tensor_operator_reconcile_seconds_count{controller="autoscaler"'
        goal = operator_metric(series) + count
        eventually(lambda: operator_metric(series) >= goal)
        return operator_metric(r'tensor_operator_api_requests_total{.*method="(?!GET)')

    assert after_reconciles(4) == after_reconciles(16)
    assert operator_metric(rf'tensor_operator_pool_tasks{{.*{kube.namespace}.*"ready"') == 2

    def left():
        return [kind for kind in CHILDREN if kube.list(kind, f"{LABEL}/cluster")]

    assert left() == CHILDREN
    kube.delete("tc", "demo")
    eventually(lambda: not left(), "clean namespace")


def test_what_is_deleted_or_edited_is_repaired(kube):
    peer = {"namespaceSelector": {"matchLabels": {"team": "ml"}}}
    kube.apply(cluster({"replicas": 1}, gateway=True, networkPolicy={"allowFrom": [peer]}))
    kube.wait()
    operator = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": chart.RELEASE}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "tensor-operator"}},
    }
    assert kube.get("networkpolicy", "demo")["spec"] == {
        "podSelector": {"matchLabels": {f"{LABEL}/cluster": "demo"}},
        "policyTypes": ["Ingress"],
        "ingress": [
            {"from": [{"podSelector": {}}, peer]},
            {"from": [operator], "ports": [{"port": 9090, "protocol": "TCP"}]},
        ],
    }
    worker = kube.identities()

    def essence(kind, name):
        found = kube.get(kind, name)
        return [found["metadata"].get("labels"), *map(found.get, ("spec", "data", "rules"))]

    no_label = {"metadata": {"labels": {f"{LABEL}/cluster": None}}}
    for kind, name, patch in [
        ("service", "demo", {"spec": {"publishNotReadyAddresses": False}}),
        ("service", "demo", {"spec": {"selector": {"extra": "key"}}}),
        ("service", "demo", no_label),
        ("configmap", "demo-membership", {"data": {"cluster.json": "{}"}}),
        ("networkpolicy", "demo", {"spec": {"ingress": [{}]}}),
        ("role", "demo-gateway", {"rules": []}),
        ("pdb", "demo-worker", {"spec": {"minAvailable": 7}}),
        ("tp", "demo-worker", {"spec": {"pinnedReplicas": None, "drainSeconds": 1}}),
        ("pod", "demo-worker-0", no_label),
        ("pod", "demo-worker-0", {"metadata": {"labels": {f"{LABEL}/revision": "other"}}}),
    ]:
        before = essence(kind, name)
        kube.patch(kind, name, patch)
        eventually(lambda: essence(kind, name) == before, f"repair of {patch}")  # noqa: B023
    assert kube.identities() == worker

    for kind in CHILDREN[1:] + CHILDREN[:1]:
        for old in kube.list(kind, f"{LABEL}/cluster"):
            name, uid = old["metadata"]["name"], old["metadata"]["uid"]
            if not name.startswith("demo-gateway-"):
                kube.delete(kind, name)
                eventually(lambda: kube.get(kind, name)["metadata"]["uid"] != uid, name)  # noqa: B023
    kube.settle(1)

    kube.apply(cluster({"name": "other"}, networkPolicy={"enabled": False}))
    kube.settle(1, "demo-other")
    gone = [("tp", "demo-worker"), ("networkpolicy", "demo"), ("deployment", "demo-gateway")]
    eventually(lambda: not any(kube.get(*each) for each in gone), "removal")


def test_the_template_reaches_the_pod_and_a_wasted_gpu_is_named(kube):
    sidecar = {"name": "sidecar", "image": "localhost/pause:local"}
    mount = {"name": "scratch", "mountPath": "/scratch"}
    toleration = {"key": "gpu", "operator": "Exists"}
    pod = template(resources={"limits": {"nvidia.com/gpu": 1}}, volumeMounts=[mount])
    pod["metadata"] = {"labels": {"team": "ml"}}
    pod["spec"]["containers"].insert(0, sidecar)
    pod["spec"] |= {"volumes": [{"name": "scratch", "emptyDir": {}}], "tolerations": [toleration]}
    kube.apply(cluster({"template": pod}))

    made = eventually(lambda: kube.pods()[0])
    first, ours = made["spec"]["containers"]
    assert first["name"] == "sidecar" and made["metadata"]["labels"]["team"] == "ml"
    assert ours["resources"]["limits"] == {"nvidia.com/gpu": "1"} and mount in ours["volumeMounts"]
    assert toleration in made["spec"]["tolerations"]
    assert made["spec"]["automountServiceAccountToken"] is False
    assert eventually(lambda: kube.events("GpuUnused"))[0]["type"] == "Warning"
    eventually(
        lambda: "nvidia.com/gpu" in kube.wait("Progressing")["message"], "scheduler's reason"
    )


def claiming(name):
    pod = template(resources={"claims": [{"name": "device"}]})
    pod["spec"]["resourceClaims"] = [{"name": "device", "resourceClaimTemplateName": name}]
    return {"name": name, "replicas": 0, "template": pod}


@pytest.mark.skipif(
    int(KUBERNETES_VERSION.removeprefix("1.")) < 34,
    reason="Kubernetes serves resource.k8s.io/v1 only from 1.34",
)
def test_a_gpu_that_is_claimed_by_its_device_class_is_named(kube):
    for name, device_class in [("gpu", "gpu.nvidia.com"), ("network", "dra.net")]:
        requests = [{"name": "one", "exactly": {"deviceClassName": device_class}}]
        claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
        spec = {"spec": {"devices": {"requests": requests}}}
        kube.apply(claim | {"metadata": {"name": name}, "spec": spec})
    manifest = cluster(claiming("network"), claiming("gpu"), claiming("absent"))
    kube.apply(manifest)
    kube.wait()

    def warnings():
        return {it["message"].partition(", but")[0] for it in kube.events("GpuUnused")}

    eventually(lambda: len(warnings()) >= 2, "warnings")
    assert warnings() == {
        "the job gpu asks for a GPU",
        "the job absent may ask for a GPU through absent, which cannot be read",
    }
    rendered = tensor("render", "-f", "-", input=json.dumps(manifest))
    assert "through gpu, whose device class cannot be known offline" in rendered.stderr


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"template": template(imagePulPolicy="Never")}, "imagePulPolicy"),
        ({"template": template(volumeMounts=[{"name": "no", "mountPath": "/a"}])}, "Not found"),
        ({"template": {"spec": {"containers": "all"}}}, "template.spec.containers must be a list"),
        ({"replicas": 3900, **busybox()}, "set elastic: true"),
    ],
)
def test_a_refused_template_degrades_only_its_cluster(kube, job, cause):
    kube.apply(cluster(job))
    assert cause in kube.wait("Degraded", reason="InvalidTemplate")["message"]
    kube.apply(cluster(busybox(), name="other"))
    kube.wait(of="tc/other")
    kube.apply(cluster({"replicas": 1, **busybox()}))
    kube.wait()
    assert condition(kube.get("tc", "demo"), "Degraded")["status"] == "False"


def test_scaling_past_the_limit_and_a_quota_are_reported(kube):
    quota = ("quota", "few", "--hard", "pods=1")
    kube.kubectl("create", *quota)
    kube.kubectl("wait", "quota/few", "--for", "jsonpath={.status.used.pods}=0")
    reserve = {
        "name": "big",
        "autoscaling": scaler(resource_metric("cpu", averageValue=1), most=3998),
    }
    kube.apply(cluster(busybox() | {"elastic": True}, reserve))
    kube.wait("Degraded", reason="QuotaExceeded")
    kube.kubectl("delete", "quota/few")
    kube.wait()

    kube.scale("demo-worker", 100_000)
    assert "2 fit" in kube.wait("Degraded", reason="TooManyTasks")["message"]
    kube.settle(2)


def test_foreign_objects_are_left_alone(kube):
    label = {f"{LABEL}/cluster": "demo", f"{LABEL}/job": "worker", f"{LABEL}/index": "0"}
    bodies = {
        ("service", "demo"): {"spec": {"ports": [{"port": 80}]}},
        ("configmap", "demo-membership"): {"data": {"mine": "yes"}},
        ("pod", "demo-worker-0"): busybox()["template"],
    }
    foreign = {}
    for (kind, name), body in bodies.items():
        metadata = {"name": name, "labels": label if kind == "pod" else {}}
        foreign[kind, name] = call("POST", kube.path(kind), {"metadata": metadata, **body})[1]
    kube.apply(cluster({"replicas": 2}))
    eventually(lambda: kube.pods()[1], "pod beside the foreign one")

    for kind, name in sorted(bodies, key=lambda each: (each[0] == "pod", each)):
        eventually(lambda: f"{name} exists" in kube.wait("Degraded", reason="NameTaken")["message"])  # noqa: B023
        found, made = kube.get(kind, name), foreign[kind, name]
        assert found["metadata"]["uid"] == made["metadata"]["uid"]
        assert not {"ownerReferences", "deletionTimestamp"} & found["metadata"].keys()
        assert found.get("data") == made.get("data")
        assert found.get("spec", {}).get("ports") == made.get("spec", {}).get("ports")
        kube.delete(kind, name)
    kube.wait()
