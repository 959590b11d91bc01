"""Mutual TLS between the real worker, gateway and client, on loopback."""

import json
import random
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import tensor_operator
import tensorflow as tf
from support import ROOT
from support.certificates import (
    Authority,
    certificate_at,
    certificate_in,
    copy_files,
    reply_to,
    trusting,
)
from support.disturbances import FIT, Disturb, events, start
from support.functions import square
from support.loopback import (
    NO_CLOUD,
    WORKER,
    Loopback,
    listening,
    run_altered_worker,
    wait_until,
)
from support.models import bytes_of, noisy
from tensor_operator._transport.eager import context, loopback

HTTP2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
GET = b"GET /v1/membership HTTP/1.0\r\n\r\n"


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def secured(authority):
    with closing(Loopback(authority.issue(key="rsa:2048"))) as loopback:
        yield loopback


def connect(secured, **options):
    return tensor_operator.connect("demo", gateway=secured.address, **options)


def address_of(text):
    return "127.0.0.1", int(text.rpartition(":")[2])


def test_every_port_refuses_all_but_the_clusters_certificates(secured, authority, tmp_path):
    worker = secured.add("worker", 0)
    strangers = [None, authority.issue(expired=True), Authority(tmp_path).issue()]
    with connect(secured, tls=secured.tls) as cluster:
        cluster.devices()  # Only a client that has joined has a port at the gateway.
        for address, request in [
            (("127.0.0.1", worker.port), HTTP2),
            (address_of(secured.address), GET),
            (address_of(cluster._connection.gateway.view.client_address), HTTP2),
        ]:
            assert reply_to(address, request, trusting(authority.issue()))
            for folder in strangers:
                assert reply_to(address, request, trusting(folder)) == b""
            plain = reply_to(address, request)
            if request is GET:
                assert plain.startswith(b"HTTP/1.1 426") and b"Secret ml/demo-tls" in plain
            else:
                assert plain[:1] in (b"", b"\x15")  # At most, it is a TLS alert.
    assert secured.gateway_metric("tensor_gateway_tls_refusals_total") >= 8


def relatives_of(authority, tmp_path):
    """Certificates that the root vouches for, and that are not the cluster's."""
    root, issuer = authority.folder / "root", authority.folder / "issuer"
    below = Authority(tmp_path, issuer, "below").issue()
    with (below / "tls.crt").open("a") as chain:
        chain.write(issuer.with_suffix(".crt").read_text())
    namesake, sibling = (Authority(tmp_path, root, it).issue() for it in ("issuer", "sibling"))
    return [namesake, sibling, below, authority.issue(by="root")]


@pytest.mark.parametrize("listed", [["root"], ["issuer"], ["issuer", "root"]], ids=" and ".join)
def test_only_the_clusters_own_intermediate_is_admitted(authority, tmp_path, listed):
    def issue():
        folder = authority.issue()
        (folder / "ca.crt").write_text(
            "".join((authority.folder / f"{it}.crt").read_text() for it in listed)
        )
        return folder

    with closing(Loopback(issue())) as secured:
        worker = secured.add("worker", 0)
        ports = [(("127.0.0.1", worker.port), HTTP2), (address_of(secured.address), GET)]
        with connect(secured, tls=issue()) as cluster:
            assert cluster.submit(square, 3).result() == 9
        for relative in relatives_of(authority, tmp_path):
            assert [reply_to(*it, trusting(relative)) for it in ports] == [b"", b""]
            # Nor does the client take one for its gateway, though that would let the client in.
            with (relative / "ca.crt").open("a") as roots:
                roots.write((authority.folder / "issuer.crt").read_text())
            with (
                closing(Loopback(relative)) as impostor,
                pytest.raises(tensor_operator.ClusterError, match="does not vouch for the gateway"),
            ):
                connect(impostor, tls=issue())


def test_another_sites_intermediate_is_admitted_once_it_is_listed(authority, tmp_path):
    other = Authority(tmp_path, authority.folder / "root", "other")
    ours, theirs = authority.issue(), other.issue()
    for folder, peer in [(ours, other), (theirs, authority)]:
        with (folder / "ca.crt").open("a") as roots:
            roots.write((peer.folder / "issuer.crt").read_text())
    with closing(Loopback(ours)) as secured:
        secured.add("worker", 0, TENSOR_TLS_DIR=str(theirs))
        with connect(secured, tls=theirs) as cluster:
            assert cluster.submit(square, 3).result() == 9


def test_a_worker_whose_hook_does_not_fire_refuses_to_serve(authority, tmp_path):
    """The copy's hook has another name, so libtensorflow gets gRPC's own credentials."""
    hook, folder = "InsecureServerCredentials", str(authority.issue())
    ended = run_altered_worker(tmp_path, hook, hook[:-1] + "z", TENSOR_TLS_DIR=folder)
    assert (ended.returncode, "refusing to serve in the clear" in ended.stderr) == (1, True)


def test_the_packages_ports_serve_its_own_process_alone(cluster):
    cluster.devices(at_least=1)
    gateway = cluster._connection.gateway
    task = min(gateway.view.membership.states)
    proxy = address_of(gateway.proxy)
    for identity in ("", "Proxy-Authorization: Basic Z3Vlc3M=\r\n"):
        request = f"CONNECT {task.endpoint} HTTP/1.0\r\n{identity}\r\n".encode()
        assert reply_to(proxy, request).startswith(b"HTTP/1.1 407")
    assert gateway.probe(task)
    server, source = context.start_server(), loopback.source_port()
    assert not listening("127.0.0.1", server) and not listening("::1", server)
    take_source = f"""
import os, socket
os.setuid(65534)
taken = socket.socket()
for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
    taken.setsockopt(socket.SOL_SOCKET, option, 1)
taken.bind(("127.0.0.9", {source}))
"""
    other_user = subprocess.run([sys.executable, "-c", take_source], capture_output=True, text=True)
    assert "Address already in use" in other_user.stderr
    with tf.device("CPU"):
        on_client = tf.Variable(1)
    assert cluster.submit(tf.function(lambda: on_client.assign_add(1))).result() == 2


def test_a_task_with_another_cas_certificate_gets_no_work(secured, tmp_path):
    secured.add("worker", 0)
    impostor = Authority(tmp_path).issue()
    # It would let the gateway in, so only the gateway's own check stands in its way.
    with (impostor / "ca.crt").open("a") as roots:
        roots.write((secured.tls / "ca.crt").read_text())
    secured.add("worker", 1, TENSOR_TLS_DIR=str(impostor))
    request = f"CONNECT worker-1.demo.ml.svc:{secured._task_port} HTTP/1.0\r\n\r\n".encode()
    answer = reply_to(address_of(secured.address), request, trusting(secured.tls))
    assert answer.startswith(b"HTTP/1.1 502") and b"its certificate is refused" in answer
    with connect(secured, tls=secured.tls) as cluster:
        assert cluster.devices(at_least=1) == ["/job:worker/replica:0/task:0"]


@pytest.mark.full
def test_a_renewal_and_a_change_of_ca_during_fit_lose_nothing(
    secured, authority, tmp_path, monkeypatch
):
    # Each has a copy of the Secret, as each pod has, so that a change reaches them one by one.
    mounts = {name: tmp_path / name for name in ("client", "ps", "worker")}
    for mount in mounts.values():
        mount.mkdir()
        copy_files(secured.tls, mount)
    monkeypatch.setenv("TENSOR_TLS_DIR", str(mounts["client"]))
    ports = {"gateway": address_of(secured.address)[1]}
    for job in ("ps", "worker"):
        ports[job] = secured.add(job, 0, TENSOR_TLS_DIR=str(mounts[job])).port
    mounts["gateway"] = secured.tls

    def change(new, *names):
        for name in names:
            copy_files(new, mounts[name])
        for port in [ports[name] for name in names if name in ports]:
            wait_until(lambda p=port: certificate_at(("127.0.0.1", p), new) == certificate_in(new))

    def change_with_laggards():
        """A new worker joins while `ps` and the client still have the old CA."""
        change(other, "gateway")
        secured.add("worker", 1)
        secured.reopen_forward()
        refusals = secured.gateway_metric("tensor_gateway_tls_refusals_total")
        wait_until(lambda: secured.gateway_metric("tensor_gateway_tls_refusals") > refusals + 5)
        change(other, "client", "worker")
        change(other, "ps")

    other = Authority(tmp_path).issue()
    actions = [
        lambda: change(authority.issue(), *mounts),
        secured.reopen_forward,
        change_with_laggards,
        lambda: secured.replace("worker", 0),
        secured.restart_gateway,
        events(secured)["kill every task"],
    ]
    with ThreadPoolExecutor(1) as beside, connect(secured) as cluster:
        calm, disturbed = noisy(), noisy()
        cluster.fit(calm, **FIT, epochs=7)
        disturb = Disturb([*actions, lambda: None], beside, random.Random(0))
        cluster.fit(disturbed, **FIT, epochs=7, callbacks=[disturb])
        assert len(cluster.devices(at_least=2)) == 2
    assert bytes_of(disturbed) == bytes_of(calm)


def test_spoilt_files_leave_the_last_certificate_in_use(secured, authority, capfd):
    worker = secured.add("worker", 0)
    secured.restart_gateway()  # Its log is captured only from here on.
    good, logged = authority.issue(), []
    (secured.tls / "tls.key").write_text("Not a key.")

    def both_warned():
        logged.append(capfd.readouterr().err)
        return "".join(logged).count("tls.key holds no unencrypted private key") == 2

    wait_until(both_warned)
    assert reply_to(("127.0.0.1", worker.port), HTTP2, trusting(good))
    assert reply_to(address_of(secured.address), GET, trusting(good)).startswith(b"HTTP/1.1 200")


def test_a_wrong_folder_is_named_at_once(secured, operator, authority, tmp_path):
    mixed = authority.issue()
    (mixed / "tls.key").write_text((secured.tls / "tls.key").read_text())
    for cluster, folder, message in [
        (secured, tmp_path, "has no ca.crt or tls.crt or tls.key"),
        (secured, mixed, "tls.crt and tls.key are not a certificate and its key"),
        (secured, Authority(tmp_path).issue(), "does not vouch for the gateway"),
        (secured, authority.issue(expired=True), "refused tls.crt .* SSLV3_ALERT_CERTIFICATE_EXP"),
        (operator, secured.tls, "the gateway does not speak TLS"),
    ]:
        with pytest.raises(tensor_operator.ClusterError, match="^cannot reach .*" + message):
            connect(cluster, tls=folder)
    with pytest.raises(ValueError, match="tls must be a folder"):
        connect(secured, tls=True)


def test_a_worker_does_not_start_without_a_usable_certificate(authority, tmp_path):
    job = {"name": "a", "tasks": {"0": "localhost:1"}}
    server_def = json.dumps({"cluster": {"job": [job]}, "jobName": "a", "protocol": "grpc+tls"})
    for folder, message in [
        ("", "set TENSOR_TLS_DIR"),
        (tmp_path, "ca.crt: No such file"),
        (authority.issue(expired=True), "tls.crt expired at 2020-01-02"),
        (authority.issue(extension="extendedKeyUsage=serverAuth"), "client auth"),
    ]:
        variables = {**NO_CLOUD, "TENSOR_SERVER_DEF": server_def, "TENSOR_TLS_DIR": str(folder)}
        ended = subprocess.run([WORKER], env=variables, capture_output=True, text=True, timeout=60)
        assert (ended.returncode, message in ended.stderr) == (1, True), ended.stderr


def test_a_stock_client_of_a_plain_port_gets_nothing_done(secured):
    start(secured, 1, ps=False)
    request = f"CONNECT worker-0.demo.ml.svc:{secured._task_port} HTTP/1.0\r\n\r\n".encode()
    with socket.create_connection(address_of(secured.address)) as plain:
        plain.sendall(request + HTTP2)
        assert plain.makefile("rb").read().count(b"HTTP/1.1") == 1
    assert secured.gateway_metric('tensor_gateway_connects_total{outcome="opened"}') == 0


@pytest.mark.parametrize("way", ["connect", "resolver"])
def test_the_clients_own_server_is_closed_to_other_machines(way):
    program = ROOT / "tests/support/programs/neighbour.py"
    package = {"PYTHONPATH": f"{ROOT}/python:{ROOT}/tests", "PATH": "/usr/sbin:/usr/bin"}
    command = ["unshare", "--net", sys.executable, program, way]
    reached = subprocess.check_output(command, env=NO_CLOUD | package, text=True)
    assert json.loads(reached) == {"an open port": True, "TensorFlow": False}
