"""Three nodes, of which one is drained, dies or is cut off, and NetworkPolicy that is enforced."""

import contextlib
import faulthandler
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensor_operator
import tensorflow as tf
from support import Kube, busybox, chart, cluster, eventually, run, scaler
from support.kube import LOCAL_CLUSTER, call, is_ready, is_serving, new_namespace
from support.manifests import resource_metric
from tensorflow.python.data.experimental.ops.testing import sleep

pytestmark = [pytest.mark.bare, pytest.mark.nodes]
HOST = "kubernetes.io/hostname"
# Kubernetes' own default is 300 s, which would only make the tests that much longer.
TOLERATION = 5
ON_FIRST = {
    "nodeSelector": {HOST: "node"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
}
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def monitor_crd(kind):
    """Prometheus' own kind, so that the chart can be installed with its monitors."""
    group, plural = "monitoring.coreos.com", kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    return {"metadata": {"name": f"{plural}.{group}"}, "spec": spec | {"versions": [version]}}


@pytest.fixture(scope="module", autouse=True)
def operator(installed_operator):
    assert os.environ.get("CLUSTER_NODES") == "3", "run these with hack/test-nodes"
    run("kubectl", "taint", "node", "node", "system=yes:NoSchedule", "--overwrite")
    for kind in ("ServiceMonitor", "PodMonitor"):
        assert call("POST", CRDS, monitor_crd(kind))[0] in (201, 409)
    run("kubectl", "wait", "crd", "--all", "--for", "condition=Established")
    chart.install(
        "--set-json",
        ",".join(f"{key}={json.dumps(value)}" for key, value in ON_FIRST.items()),
        "--set",
        "serviceMonitor.enabled=true",
    )


@pytest.fixture(autouse=True)
def healthy_nodes(operator):
    eventually(lambda: not any(node["spec"].get("taints") for node in nodes()[1:]), "healthy nodes")
    faulthandler.dump_traceback_later(600, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def nodes():
    return call("GET", "/api/v1/nodes")[1]["items"]


def start_demo(kube, **worker):
    """Starts a worker on each of the other nodes, and ps and the gateway on the tainted first."""
    first = {"spec": ON_FIRST}
    lost = [
        {
            "key": f"node.kubernetes.io/{state}",
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": TOLERATION,
        }
        for state in ("not-ready", "unreachable")
    ]
    spread = {
        "maxSkew": 1,
        "topologyKey": HOST,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": {"matchLabels": {"tensor-operator.dev/job": "worker"}},
    }
    pod = {"spec": {"tolerations": lost, "topologySpreadConstraints": [spread]}}
    manifest = cluster(
        {"name": "ps", "template": first}, {"replicas": 2, "template": pod, **worker}, gateway=True
    )
    manifest["spec"]["gateway"]["template"] = first
    kube.apply(manifest)
    kube.settle(2)
    assert places(kube) == ["node-2", "node-3"]


def places(kube):
    return sorted(pod["spec"].get("nodeName") for pod in kube.pods().values() if is_serving(pod))


def map_through(kube, event):
    """Maps until `event` returns, which starts with the first item. Returns how often each ran."""
    with (
        tensor_operator.connect("demo", namespace=kube.namespace) as demo,
        ThreadPoolExecutor() as beside,
    ):
        runs = tf.Variable(tf.zeros(20_000, tf.int32))

        @tf.function
        def count(item):
            runs.scatter_add(tf.IndexedSlices(1, item), use_locking=True)
            return tf.data.Dataset.from_tensors(item).apply(sleep(100_000)).get_single_element()

        results, happening, longest, ended = [], None, 0.0, False
        while not ended:
            ended = happening is not None and happening.done()
            started = time.monotonic()
            results += demo.map(count, range(len(results), len(results) + 20), progress=False)
            longest = max(longest, time.monotonic() - started) if happening else 0
            happening = happening or beside.submit(event)
        happening.result()
        assert [int(result) for result in results] == list(range(len(results)))
        counts = runs.numpy()[: len(results)].tolist()
    print(f"{len(counts)} items, {sum(counts)} runs; the slowest 20 took {longest:.1f} s")
    return counts


@contextlib.contextmanager
def timed(what):
    started = time.monotonic()
    yield
    print(f"{what}: {time.monotonic() - started:.1f} s")


def test_a_drain_runs_each_item_once(kube):
    def drain():
        with timed("from the drain to a whole pool"):
            run("kubectl", "drain", "node-2", "--delete-emptydir-data")
            eventually(lambda: places(kube) == ["node-3", "node-3"], "moved worker")

    start_demo(kube)
    try:
        assert set(map_through(kube, drain)) == {1}
    finally:
        run("kubectl", "uncordon", "node-2")


def test_a_node_that_dies_loses_no_result(kube):
    def die():
        # Cut off first, it sends no goodbye on any connection.
        run(LOCAL_CLUSTER, "cut", "node-2")
        run(LOCAL_CLUSTER, "stop", "node-2")
        with timed("from the death to a whole pool"):
            with timed("from the death until Kubernetes sees it"):
                eventually(lambda: places(kube) == ["node-3"], "unready worker")
            eventually(lambda: places(kube) == ["node-3", "node-3"], "moved worker")

    start_demo(kube, forceDeleteAfterSeconds=5, drainSeconds=5)
    try:
        assert min(map_through(kube, die)) == 1
        assert kube.events("ForceDeleted")
    finally:
        run(LOCAL_CLUSTER, "mend", "node-2")
        run(LOCAL_CLUSTER, "start", "node-2")


def test_a_node_that_is_cut_off_and_returns_loses_no_result(kube):
    def partition():
        run(LOCAL_CLUSTER, "cut", "node-3")
        try:
            with timed("from the cut to Degraded"):
                assert "node-3" in kube.wait("Degraded", reason="PodStuck", timeout=180)["message"]
        finally:
            run(LOCAL_CLUSTER, "mend", "node-3")
        with timed("from the return to a whole pool"):
            kube.settle(2)

    start_demo(kube, drainSeconds=5)
    assert min(map_through(kube, partition)) == 1
    kube.wait("Degraded", "False")


def test_another_namespace_reaches_a_worker_only_once_it_is_allowed(kube):
    def visitor(namespace, name, **labels):
        pod = {"metadata": {"name": name, "labels": labels}, **busybox()["template"]}
        Kube(namespace).apply({"apiVersion": "v1", "kind": "Pod", **pod})
        eventually(lambda: is_ready(Kube(namespace).get("pod", name)))
        address = kube.pods()[0]["status"]["podIP"]
        return lambda port: (
            Kube(namespace)
            .kubectl("exec", name, "--", "nc", "-w", "2", address, port, "-e", "true", check=False)
            .returncode
            == 0
        )

    # The pool grows only if the operator gets through to its metrics.
    job = {"autoscaling": scaler(resource_metric("memory", averageValue="1Mi"), most=2)}
    kube.apply(cluster(job))
    kube.settle(2)
    with new_namespace("outside") as outside:
        neighbour, stranger = visitor(kube.namespace, "a"), visitor(outside, "b")
        prometheus = visitor(outside, "c", **{"app.kubernetes.io/name": "prometheus"})
        eventually(lambda: neighbour(2222) and prometheus(9090), "admitted visitors")
        assert (stranger(2222), stranger(9090), prometheus(2222)) == (False, False, False)
        peer = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": outside}}}
        kube.apply(cluster(job, networkPolicy={"allowFrom": [peer]}))
        eventually(lambda: stranger(2222), "admitted stranger")
