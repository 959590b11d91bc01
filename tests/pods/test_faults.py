"""The operator against a real API server, through a proxy that injects faults."""

import itertools
import json
import random
import signal
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import PLAIN, busybox, chart, cluster, condition, eventually, run, scaler
from support.checks import fewest_serving, most_within, seconds, size_changes
from support.kube import LABEL, LOCAL_CLUSTER, call
from support.manifests import pods_metric, resource_metric, shell, version
from support.operators import Operator

pytestmark = pytest.mark.bare
ALONE = "--leader-elect=false"
# No kubelet runs these, so they come and go at once.
UNSCHEDULED = {"template": {"spec": {"schedulerName": "nobody"}}}


@pytest.fixture(scope="module", autouse=True)
def crds(installed_operator):
    chart.apply_crds()


@pytest.fixture
def start(namespace, tmp_path):
    operators = []

    def start_operator(*flags, **options):
        operators.append(Operator(tmp_path / str(len(operators)), namespace, flags, **options))
        if len(operators) == 1:
            operators[0].wait_until_working()
        return operators[-1]

    yield start_operator
    for operator in operators:
        operator.finish()


def has_pods(kube, count):
    eventually(lambda: sorted(kube.pods()) == list(range(count)), f"{count} pods")


def test_a_rollout_survives_crashes_with_one_task_down_at_most(kube, start):
    operator = start(ALONE)
    job = {"replicas": 6, "rollout": {"maxUnavailable": 1}}
    kube.apply(cluster(job))
    kube.settle(6)
    old = kube.identities()
    with kube.record("pod") as states:
        kube.apply(cluster({**job, "template": version(2)}))
        for method in ("PATCH", "DELETE", "POST") * 2:  # A drain, a removal, a replacement.
            seen = len(operator.proxy.writes("pods", method))
            eventually(lambda: len(operator.proxy.writes("pods", method)) > seen, method)  # noqa: B023
            operator.crash_and_restart()
        kube.wait()
    assert fewest_serving(states) == 5
    assert not set(old.values()) & set(kube.identities().values())


def test_a_pod_can_be_evicted_although_kubernetes_cannot_read_its_pools_size(kube, start):
    """That read fails just after the CRDs are installed, and Kubernetes does not retry it."""

    def serves_scale():
        resources = call("GET", f"/apis/{LABEL}/v1alpha1")[1]["resources"]
        return "tensorpools/scale" in [it["name"] for it in resources]

    removal = json.dumps([{"op": "remove", "path": "/spec/versions/0/subresources/scale"}])
    run("kubectl", "patch", "crd", f"tensorpools.{LABEL}", "--type=json", "--patch", removal)
    try:
        eventually(lambda: not serves_scale(), "an end to the scale subresource")
        start(ALONE)
        kube.apply(cluster({"replicas": 3, "elastic": True, **busybox()}))
        kube.settle(3)
        eventually(lambda: kube.get("pdb", "demo-worker")["status"]["disruptionsAllowed"] == 1)
    finally:
        chart.apply_crds()
        eventually(serves_scale, "the scale subresource")


def test_only_a_cluster_that_names_a_scheduler_causes_a_request_about_one(kube, start):
    def asked():
        paths = [each.path for each in operator.proxy.exchanges]
        return [path for path in paths if "x-k8s.io" in path or "volcano.sh" in path]

    operator = start(ALONE)
    kube.apply(cluster({"name": "ps"}, {"replicas": 1}))
    kube.settle(1)
    kube.delete("tc", "demo")
    eventually(lambda: not kube.list("pod"), "an end to the pods")
    assert asked() == []
    kube.apply(cluster({"name": "ps"}, scheduling={"podGroup": "Volcano"}))
    eventually(asked, "a request for the PodGroup")


def test_a_policy_holds_across_crashes(kube, start):
    operator = start(ALONE)
    always_more = scaler(resource_metric("memory", averageValue="1Mi"), most=6, up=(2, 5))
    with kube.record("tp") as states:
        kube.apply(cluster({"autoscaling": always_more}))
        for changes in (1, 2):
            eventually(lambda: len(size_changes(states)) >= changes, "growth")  # noqa: B023
            operator.crash_and_restart()
        kube.settle(6)
    assert most_within(size_changes(states), period=5) == 2


def apply_small(kube, name):
    manifest = cluster({"replicas": 2, **UNSCHEDULED}, name=name, tls=PLAIN)
    assert call("POST", kube.path("tc"), manifest)[0] == 201


def test_new_clusters_get_their_pods_before_all_that_no_pod_waits_for(kube, start):
    names = [f"c{at}" for at in range(12)]
    for name in names:
        apply_small(kube, name)
    operator = start(ALONE)
    for name in names:
        kube.wait("Progressing", reason="Starting", of=f"tc/{name}")
    eventually(lambda: len(kube.list("pdb")) == len(names), "every budget")
    assert all(kube.get("configmap", f"{it}-membership") for it in names)
    assert not [it for it in operator.proxy.exchanges if "dryRun" in it.path]

    writes, pods = operator.proxy.writes(), operator.proxy.writes("pods")
    assert len(pods) == 2 * len(names)
    # On a busy machine the operator may itself pause for so long that the rest is due.
    times = [writes[0].time, *(it.time for it in pods)]
    pauses = [early for early, late in itertools.pairwise(times) if late - early > 0.25]
    # Its first half second runs from when it lists the clusters, and a slow start can use that up.
    listed = next(it.time for it in operator.proxy.exchanges if it.touches("tensorclusters"))
    if pods[2].time - listed > 0.4:
        pauses.append(listed + 0.5)
    first = [it for it in writes if it.time < min([*pauses, times[-1], times[0] + 4])]
    kinds = {it.path.partition("?")[0].rpartition("/")[2] for it in first}
    assert kinds <= {"services", "networkpolicies", "tensorpools", "controllerrevisions", "pods"}


def test_an_endless_stream_of_new_clusters_starves_none(kube, start):
    start(ALONE)
    names = (f"c{at}" for at in itertools.count())

    def is_whole_beside_one_more():
        apply_small(kube, next(names))
        children = kube.get("pdb", "c1-worker") and kube.get("configmap", "c1-membership")
        reports = kube.get("tp", "c1-worker"), kube.get("tc", "c1")
        return children and all(it["status"]["conditions"] for it in reports)

    eventually(is_whole_beside_one_more, "the second cluster's status", timeout=30)


def test_late_events_cause_no_extra_writes(kube, start):
    operator = start(ALONE)
    kube.apply(cluster({"replicas": 0, **UNSCHEDULED}))
    kube.wait()
    operator.proxy.watch_delay = 5
    for size in (10, 9):
        kube.apply(cluster({"replicas": size, **UNSCHEDULED}))
        has_pods(kube, size)
    # Once this has come through, so has every event before it.
    kube.apply(cluster({"replicas": 9, "drainSeconds": 7, **UNSCHEDULED}))
    kube.wait("Progressing", reason="Starting")
    assert [each.method for each in operator.proxy.writes("pods")] == ["POST"] * 10 + ["DELETE"]


@pytest.mark.parametrize("expired", [False, True], ids=["silent", "410"])
def test_a_broken_watch_loses_nothing(kube, start, expired):
    operator = start(ALONE, "--watch-timeout=2")
    kube.apply(cluster({"replicas": 2, **UNSCHEDULED}))
    has_pods(kube, 2)
    lost = kube.identities()[0]

    if expired:
        gone = json.dumps({"type": "ERROR", "object": {"code": 410}}).encode() + b"\n"
        operator.proxy.fault = lambda each: each.is_watch and each.answer(200, gone)
    operator.proxy.silence_watches()
    kube.delete("pod", "demo-worker-0")
    kube.apply(cluster({"name": "late", **UNSCHEDULED}, name="other"))
    eventually(lambda: kube.identities()[0] != lost and kube.pods("late"), "recovery")


def test_health_fails_while_a_watch_is_stale(start):
    operator = start(ALONE, "--watch-timeout=1")
    assert operator.http("/healthz")[0] == 200
    operator.proxy.fault = lambda each: each.touches("pods") and each.answer(500)
    eventually(lambda: operator.http("/healthz")[0] == 503)
    operator.proxy.fault = lambda each: None
    eventually(lambda: operator.http("/healthz")[0] == 200)


def test_it_converges_through_429s_500s_and_half_replies(kube, start):
    operator = start(ALONE, "--watch-timeout=2")
    chance = random.Random(1)
    injected = set()

    def harm(exchange):
        fault = chance.choice(["429", "500", "applied, then 500", "half"] + [None] * 12)
        injected.add(fault)
        exchange.cut = fault == "half"
        exchange.forward = fault == "applied, then 500" and not exchange.is_watch
        if fault == "429":
            exchange.answer(429, Retry_After=1)
        elif fault in ("500", "applied, then 500"):
            exchange.answer(500)

    operator.proxy.fault = harm
    job = {"replicas": 3, "rollout": {"maxUnavailable": 1}}
    kube.apply(cluster(job))
    kube.settle(3)
    with kube.record("pod") as states:
        kube.apply(cluster({**job, "template": version(2)}))
        kube.wait()
    assert fewest_serving(states) == 2 and len(injected) == 5


def test_it_outlives_a_restart_of_the_api_server(kube, start):
    operator = start()
    kube.apply(cluster(UNSCHEDULED))
    has_pods(kube, 1)
    run(LOCAL_CLUSTER, "stop", "kube-apiserver")
    try:
        eventually(lambda: operator.metric("tensor_operator_leader") == 0, "missed renew deadline")
    finally:
        run(LOCAL_CLUSTER, "start", "kube-apiserver")
        eventually(lambda: call("GET", "/readyz")[0] == 200, "API server")
    kube.apply(cluster({"replicas": 3, **UNSCHEDULED}))
    has_pods(kube, 3)
    assert operator.process.poll() is None


@pytest.mark.parametrize("outage", ["API server", "operator", "freeze"])
def test_an_outage_does_not_count_toward_a_deadline(kube, start, volume, outage):
    def job(name):
        probe = {"exec": {"command": ["cat", f"/data/{name}"]}, "periodSeconds": 1}
        fields = shell(volume, "sleep inf & wait", elastic=True, drainSeconds=1)
        fields["template"]["spec"]["containers"][0]["readinessProbe"] = probe
        return fields | {"rollout": {"progressDeadlineSeconds": 14}}

    operator = start()
    (volume / "first").touch()
    kube.apply(cluster(job("first")))
    kube.settle(1)
    old = kube.identities()[0]
    kube.apply(cluster(job("second")))
    eventually(lambda: kube.identities()[0] != old, "new pod")
    since = eventually(lambda: kube.get("tp", "demo-worker")["status"]["rollout"]["waitingSince"])
    if outage == "operator":
        operator.process.terminate()
        operator.process.wait()
    elif outage == "freeze":
        operator.process.send_signal(signal.SIGSTOP)
    else:
        operator.proxy.fault = lambda each: each.answer(503)
    eventually(lambda: time.time() > seconds(since) + 16, "the deadline")
    operator.process.send_signal(signal.SIGCONT)
    operator.proxy.fault = lambda each: None
    if outage == "operator":
        operator.start()
        operator.wait_until_working()
    eventually(lambda: operator.metric("tensor_operator_leader") == 1, "leader")
    touch = {"metadata": {"labels": {"look": "again"}}}
    operator.await_reconciles(1, "pool", lambda: kube.patch("tp", "demo-worker", touch))
    (volume / "second").touch()
    kube.settle(1)
    assert condition(kube.get("tc", "demo"), "Degraded")["status"] == "False"
    assert "/data/second" in json.dumps(kube.pods()[0]["spec"])


def test_watches_that_end_during_an_outage_do_not_shorten_it(kube, start):
    operator, refused = start("--watch-timeout=600"), []  # So only the test ends a watch.

    def refuse(exchange):
        refused.append(time.time())
        exchange.answer(503)
        if exchange.touches("leases"):  # The operator tries these twice a second.
            operator.proxy.end_a_watch()

    kube.apply(cluster({"rollout": {"progressDeadlineSeconds": 14}, **UNSCHEDULED}))
    since = eventually(lambda: kube.get("tp", "demo-worker")["status"]["rollout"]["waitingSince"])
    operator.proxy.fault = refuse
    eventually(lambda: not operator.proxy.watches, "the end of every watch")
    operator.proxy.fault = lambda each: None
    eventually(lambda: "ProgressDeadlineExceeded" in operator.log.read_text(), "the deadline")
    outage = refused[-1] - refused[0]
    assert outage > 4
    assert time.time() > seconds(since) + 14 + outage - 2


def test_a_watch_that_fails_slowly_backs_off(start):
    operator = start(ALONE, "--watch-timeout=2")
    tries = []

    def fail_slowly(exchange):
        if exchange.is_watch and exchange.touches("pods"):
            time.sleep(1.1)
            tries.append(time.monotonic())
            exchange.answer(500)

    operator.proxy.fault = fail_slowly
    eventually(lambda: len(tries) > 1 and tries[-1] - tries[-2] > 2.5, "longer pause", timeout=40)


def test_a_rotated_token_is_picked_up(kube, start, tmp_path):
    token = tmp_path / "token"

    def issue(account):
        kube.kubectl("create", "serviceaccount", account)
        subject = f"--serviceaccount={kube.namespace}:{account}"
        kube.kubectl("create", "rolebinding", account, "--clusterrole=cluster-admin", subject)
        token.write_text(kube.kubectl("create", "token", account).stdout)

    issue("old")
    operator = start(ALONE, "--watch-timeout=2", user={"tokenFile": str(token)})
    issue("new")
    kube.delete("serviceaccount", "old")
    eventually(lambda: any(each.status == 401 for each in operator.proxy.exchanges), "refusal")
    kube.apply(cluster(UNSCHEDULED))
    has_pods(kube, 1)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_standby_takes_over(kube, start, blow):
    leader, standby = start(), start()
    kube.apply(cluster(UNSCHEDULED))
    has_pods(kube, 1)
    eventually(lambda: standby.proxy.exchanges, "standby")
    assert not standby.proxy.writes()

    leader.process.send_signal(blow)
    struck = time.time()
    kube.apply(cluster({"replicas": 2, **UNSCHEDULED}))
    has_pods(kube, 2)
    assert 10 < standby.proxy.writes("leases")[0].time - struck < 20

    woken = time.time()
    leader.process.send_signal(signal.SIGCONT)
    assert leader.process.wait(timeout=60) == (1 if blow == signal.SIGSTOP else -blow)
    assert not [each for each in leader.proxy.writes() if each.time > woken]

    standby.process.terminate()
    assert standby.process.wait(timeout=60) == 0
    assert not kube.list("lease")[0]["spec"]["holderIdentity"]


def test_an_injected_sidecar_causes_no_rolling(kube, start):
    operator = start(ALONE)

    def inject(exchange):
        if exchange.method == "POST" and exchange.touches("pods"):
            pod = json.loads(exchange.body)
            pod["spec"]["containers"].insert(0, {"name": "mesh", "image": "localhost/pause:local"})
            exchange.body = json.dumps(pod).encode()

    operator.proxy.fault = inject
    rules = scaler(resource_metric("memory", averageUtilization=90), least=2, most=3)
    job = {"autoscaling": rules, "template": version(1)}
    job["template"]["spec"]["containers"][0]["resources"] = {"requests": {"memory": "512Mi"}}
    kube.apply(cluster(job))
    kube.settle(2)
    kube.wait("ScalingActive", of="tp/demo-worker")  # The sidecar's lack of a request is no matter.
    before = kube.identities()
    operator.crash_and_restart()
    operator.wait_until_working()
    operator.await_reconciles(6)
    # The pool controller is the one that would replace a pod, so it must have had its say.
    eventually(lambda: operator.metric('tensor_operator_reconcile_seconds_count{controller="pool"'))
    assert operator.metric("tensor_operator_reconcile_errors_total") == 0
    assert kube.identities() == before
    assert {pod["spec"]["containers"][0]["name"] for pod in kube.pods().values()} == {"mesh"}
    assert [each.method for each in operator.proxy.writes("pods")] == ["POST"] * 2


def test_a_deleted_namespace_goes_without_a_storm(kube, start):
    operator = start(ALONE)
    kube.apply(cluster({"replicas": 2}, gateway=True))
    kube.wait()
    before = len(operator.proxy.writes())
    namespace = f"/api/v1/namespaces/{kube.namespace}"
    call("DELETE", namespace)
    eventually(lambda: call("GET", namespace)[0] == 404, "end of the namespace")
    since = operator.proxy.writes()[before:]
    assert len(since) < 30 and sum(each.status == 403 for each in since) <= 3


@pytest.mark.parametrize("fault", ["hang", "garbage"])
def test_unreadable_metrics_shrink_nothing_and_delay_nobody(kube, start, fault):
    operator = start(ALONE, "--threads=1")
    over = threading.Event()

    def spoil(exchange):
        if "/demo-worker-2:9090/" in exchange.path and not over.is_set():
            exchange.answer(200, b"\xff<html>\ntensor_worker_inflight_requests NaN\n")
            over.wait(60 if fault == "hang" else 0)

    operator.proxy.fault = spoil
    kube.apply(cluster({"replicas": 3}))
    kube.settle(3)
    kube.apply(cluster({"autoscaling": scaler(pods_metric("inflight_requests", 1))}))
    eventually(
        lambda: (
            "demo-worker-2" in condition(kube.get("tp", "demo-worker"), "ScalingActive")["message"]
        )
    )
    growing = scaler(resource_metric("memory", averageValue="1Mi"), most=2)
    kube.apply(cluster({"name": "busy", "autoscaling": growing}, name="other"))
    kube.settle(2, "other-busy")
    operator.await_reconciles(15)
    assert kube.get("tp", "demo-worker")["spec"]["replicas"] == 3
    over.set()
    kube.settle(1)


def test_a_custom_job_scales_on_the_metrics_api_and_holds_without_it(kube, start):
    operator = start(ALONE)
    job = busybox(resources={"requests": {"cpu": "100m"}})
    kube.apply(cluster({"replicas": 2, "elastic": True, **job}))
    kube.settle(2)
    rules = scaler(resource_metric("cpu", averageUtilization=50), most=3)
    kube.apply(cluster({"autoscaling": rules, **job}))
    failed = kube.wait("ScalingActive", "False", "FailedGetResourceMetric", of="tp/demo-worker")
    assert "install metrics-server" in failed["message"]
    assert kube.get("tp", "demo-worker")["spec"]["replicas"] == 2

    def serve(cpu):
        usage = {"window": "1s", "containers": [{"usage": {"cpu": cpu, "memory": "1Mi"}}]}

        def answer(exchange):
            if exchange.path.startswith("/apis/metrics.k8s.io/v1beta1/"):
                now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
                items = [
                    {"metadata": pod["metadata"], "timestamp": now, **usage}
                    for pod in kube.pods().values()
                ]
                exchange.answer(200, {"items": items})

        operator.proxy.fault = answer

    serve("90000000n")
    kube.settle(3)
    serve("1m")
    kube.settle(1)


def test_ipv6_addresses_are_bracketed(kube, start):
    hosts = []

    class Gauge(BaseHTTPRequestHandler):
        def do_GET(self):
            hosts.append(self.headers["Host"])
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nqueue 20\n")

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6

    try:
        task = Server(("::1", 0), Gauge)
    except OSError as error:
        pytest.skip(f"this machine has no IPv6 loopback: {error}")
    threading.Thread(target=task.serve_forever, daemon=True).start()
    port = task.server_address[1]
    start(ALONE, "--probe=direct", host="::1")
    job = busybox(ports=[{"name": "metrics", "containerPort": port}])
    job["template"]["spec"]["schedulerName"] = "nobody"
    kube.apply(cluster({"autoscaling": scaler(pods_metric("queue", 10), most=2), **job}))
    has_pods(kube, 1)
    ready = {
        "phase": "Running",
        "podIP": "::1",
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    kube.patch("pod", "demo-worker-0/status", {"status": ready})
    has_pods(kube, 2)
    task.shutdown()
    assert set(hosts) == {f"[::1]:{port}"}
