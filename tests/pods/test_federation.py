"""Two Kubernetes clusters with the same pod IPs and no route between them, but for two relays."""

import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from support import ROOT, Kube, chart, cluster, condition, eventually, run, scaler
from support.certificates import FILES, Authority
from support.cli import tensor
from support.clients import metric
from support.etcd import NODE_IP, CoreDns, Etcd
from support.keras_example import held_training
from support.kube import LOCAL_CLUSTER
from support.operators import Operator

pytestmark = [pytest.mark.bare, pytest.mark.full]

ZONE = "tensor.example"
WEST_PORT = 18443


class Site:
    """One local cluster, which is this process's own unless `variables` say otherwise."""

    def __init__(self, name, **variables):
        self.name, self.env = name, os.environ | variables

    def kubectl(self, *arguments, namespace="ml", **options):
        return run("kubectl", "-n", namespace, *arguments, env=self.env, **options).stdout

    def apply(self, manifest):
        self.kubectl("apply", "-f", "-", input=json.dumps(manifest))

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-o", "json"))

    def federated(self, reason, text=""):
        def holds():
            found = condition(self.get("tc/demo"), "Federated")
            return found["reason"] == reason and text in found["message"] and found

        return eventually(holds, f"{reason} {text} at {self.name}")

    def install(self, etcd):
        for namespace in (chart.RELEASE, "ml"):
            self.kubectl("create", "namespace", namespace, check=False)
        files = [f"--from-file={etcd.client / name}" for name in FILES]
        self.kubectl("create", "secret", "generic", "etcd", *files, namespace=chart.RELEASE)
        federation = {
            "endpoints": [f"https://{NODE_IP}:{port}" for port in etcd.ports],
            "site": self.name,
            "clientCertSecret": "etcd",
            "domain": ZONE,
        }
        values = {"federation": federation, "watchNamespaces": ["ml"]}
        values["certificateLifetime"] = "1m"  # So certificates are renewed during every test.
        command = ["install", chart.RELEASE, ROOT / "helm", "--wait", "-f", "-"]
        chart.helm(*command, input=json.dumps(values), env=self.env)


class Relay:
    """Carries one port of a site's node to a target in another site's network, or on loopback."""

    def __init__(self, folder, near, port, far, target):
        path = folder / f"{near.name}-{port}"

        def socat(site, *ends):
            inside = [LOCAL_CLUSTER, "client"] if site else []
            return subprocess.Popen(
                [*inside, "socat", "-b262144", *ends],
                env=site and site.env,
                start_new_session=True,
                stderr=subprocess.DEVNULL,
            )

        listen = f"TCP-LISTEN:{port},bind={NODE_IP},fork,reuseaddr,nodelay,backlog=64"
        self._ends = [
            socat(far, f"UNIX-LISTEN:{path},fork,backlog=64", f"TCP:{target},nodelay"),
            socat(near, listen, f"UNIX:{path}"),
        ]

    def send(self, number):
        for end in self._ends:
            os.killpg(end.pid, number)

    def close(self):
        self.send(signal.SIGKILL)
        for end in self._ends:
            end.wait()


def manifest(*jobs, least, **federation):
    target = {"type": "AverageValue", "averageValue": 2}
    pending = {
        "type": "External",
        "external": {"metric": {"name": "pending_tasks"}, "target": target},
    }
    worker = {"autoscaling": scaler(pending, least=least, most=1)}
    federation = {"name": "shared", **federation}
    return cluster(worker, *jobs, gateway=True, tls={"enabled": True}, federation=federation)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """The tests below run in order, and the last one ends the second site."""
    folder, other = tmp_path_factory.mktemp("f"), "/var/tmp/local-cluster-16450"
    east = Site("east")
    west = Site("west", CLUSTER_PORT="16450", CLUSTER_DIR=other, KUBECONFIG=f"{other}/kubeconfig")
    with ExitStack() as stack:

        def own(thing):
            return stack.enter_context(closing(thing))

        stack.callback(run, LOCAL_CLUSTER, "down", env=west.env)
        run(ROOT / "hack/up", "--bare", env=west.env)
        etcd = own(Etcd(folder, Authority(folder)))
        stack.callback(east.kubectl, "delete", "secret", "etcd", namespace=chart.RELEASE)
        stack.callback(chart.uninstall)
        stack.callback(east.kubectl, "delete", "namespace", "ml")
        for site in (east, west):
            for port in etcd.ports:
                own(Relay(folder, site, port, None, f"127.0.0.1:{port}"))
            site.install(etcd)
        east.apply(manifest({"name": "ps"}, least=1, serviceType="NodePort"))
        Kube("ml").wait()
        authority = east.get("secret/demo-tls-ca") | {"metadata": {"name": "demo-tls-ca"}}
        west.apply(authority)
        node_port = east.get("service/demo-site")["spec"]["ports"][0]["nodePort"]
        relays = [
            own(Relay(folder, west, node_port, east, f"{NODE_IP}:{node_port}")),
            own(Relay(folder, east, WEST_PORT, west, "demo-gateway.ml.svc:8080")),
        ]
        with held_training("ml") as alone:
            expected = alone.finish(180)
        west.apply(manifest(least=0, address=f"{NODE_IP}:{WEST_PORT}", overflow=True))
        for site in (east, west):
            site.federated("SitesConnected", "1 other site")
        dns = own(CoreDns(etcd, ZONE))
        yield SimpleNamespace(**locals())


def requests_at_west(world):
    path = "/api/v1/namespaces/ml/pods/demo-worker-0:9090/proxy/metrics"
    lines = world.west.kubectl("get", "--raw", path, check=False).splitlines()
    return sum(float(it.split()[1]) for it in lines if it.startswith("tensor_worker_requests_t"))


def wake_west(world, training):
    training.begin_epoch()
    sites = lambda: world.east.get("tc/demo")["status"]["sites"]  # noqa: E731
    eventually(lambda: sites()[1]["readyTasks"], "a worker at west")
    before = requests_at_west(world)
    while requests_at_west(world) < before + 20:
        training.begin_epoch()


def test_fit_wakes_the_second_site_and_gives_the_same_weights_with_etcd_down(world):
    assert world.west.get("tp/demo-worker")["spec"]["replicas"] == 0
    with held_training("ml") as training:
        wake_west(world, training)
        names = [
            f"{it}.{site}.shared.{ZONE}"
            for site in ("east", "west")
            for it in ("worker-0", "gateway")
        ]
        ips = [
            site.get("pod/demo-worker-0")["status"]["podIP"] for site in (world.east, world.west)
        ]
        expected = [[ips[0]], [NODE_IP], [ips[1]], [NODE_IP]]
        eventually(lambda: list(map(world.dns.resolve, names)) == expected, "DNS records")
        world.etcd.stop()
        world.east.federated("EtcdUnreachable")
        before = requests_at_west(world)
        training.begin_epoch()
        training.begin_epoch()
        assert requests_at_west(world) > before
        assert training.finish() == world.expected
    assert condition(world.east.get("tc/demo"), "Ready")["status"] == "True"
    world.etcd.start()
    world.east.federated("SitesConnected")


def test_fit_gives_the_same_weights_when_the_second_site_is_cut_off(world):
    with held_training("ml") as training:
        wake_west(world, training)
        for relay in world.relays:
            relay.send(signal.SIGSTOP)
        assert training.finish() == world.expected
    world.east.federated("SiteMissing", "site west: cannot use its gateway")
    shown = " ".join(tensor("-n", "ml", "status", "demo").stdout.split())
    assert f"west Missing 0 {NODE_IP}:{WEST_PORT} cannot use its gateway" in shown
    for relay in world.relays:
        relay.send(signal.SIGCONT)
    world.east.federated("SitesConnected")


def test_a_renewal_and_a_change_of_ca_during_fit_lose_nothing(world):
    def taken_up():
        return [kube.kubectl("logs", pod).stdout.count("using a certificate") for pod in pods]

    kube, pods = Kube("ml"), ["demo-worker-0", "demo-ps-0", "deploy/demo-gateway"]
    identities = kube.identities(), kube.identities("ps")
    with held_training("ml") as training:
        for change in (lambda: None, lambda: kube.delete("secret", "demo-tls-ca")):
            training.begin_epoch()
            before, old = taken_up(), kube.get("secret", "demo-tls")["data"]
            change()
            eventually(
                lambda b=before: all(now > was for now, was in zip(taken_up(), b, strict=True)),
                "new certificates",
            )
        eventually(lambda: kube.get("secret", "demo-tls")["data"]["ca.crt"] != old["ca.crt"])
        # The second site gets the new CA by hand, as it got the first.
        world.west.apply(kube.get("secret", "demo-tls-ca") | {"metadata": {"name": "demo-tls-ca"}})
        assert training.finish() == world.expected
    assert (kube.identities(), kube.identities("ps")) == identities
    assert metric(kube, kube.pods()[0], "tensor_worker_requests_total") > 0


def test_any_one_member_of_etcd_may_fail_and_a_malformed_record_is_passed_over(world):
    for member in range(3):
        world.etcd.stop(member)
        key = f"/tensor-operator/federations/shared/bad-{member}"
        eventually(lambda key=key: world.etcd.ctl("put", key, "{oops", check=False).returncode == 0)
        warnings = lambda: [it["message"] for it in Kube("ml").events("MalformedRecord")]  # noqa: E731
        eventually(
            lambda key=key, warnings=warnings: any(key in it for it in warnings()), "warning"
        )
        world.east.federated("SitesConnected", "1 other site")
        world.etcd.start()


def test_two_prefixes_never_see_each_other(world, kube, tmp_path):
    flags = [
        "--federation-endpoints=" + ",".join(world.etcd.urls),
        f"--federation-cert-dir={world.etcd.client}",
        "--federation-site=north",
        "--federation-path-prefix=/tensor-operator-2",
    ]
    tenant = Operator(tmp_path / "operator", kube.namespace, flags)
    key = "/tensor-operator-2/federations/shared/north"
    try:
        kube.apply(manifest(least=0, address="192.0.2.1:1"))
        assert "0 other sites" in kube.wait("Federated")["message"]
        assert key in world.etcd.stored()
        assert [it["name"] for it in world.east.get("tc/demo")["status"]["sites"]] == [
            "east",
            "west",
        ]
        second = manifest(least=0, address="192.0.2.1:2") | {"metadata": {"name": "second"}}
        kube.apply(second)
        kube.wait("Federated", "False", "SiteTaken", of="tc/second")
        for name in ("second", "demo"):
            kube.delete("tc", name)
        eventually(lambda: key not in world.etcd.stored(), "removal of the record", timeout=10)
    finally:
        tenant.finish()


def test_a_dead_sites_records_go_within_30_seconds(world):
    name = f"gateway.west.shared.{ZONE}"
    eventually(lambda: world.dns.resolve(name), "DNS record")
    began = time.monotonic()
    run(LOCAL_CLUSTER, "down", env=world.west.env)
    eventually(lambda: not any("west" in key for key in world.etcd.stored()), "expiry", timeout=30)
    print(f"the records went after {time.monotonic() - began:.1f} s")
    assert world.dns.resolve(name) == []
    assert world.dns.resolve(f"gateway.east.shared.{ZONE}") == [NODE_IP]
    world.east.federated("SiteMissing", "its record in etcd is gone")
