"""Two federated sites on loopback, each with its own gateway. The test plays the operators."""

import os
import random
import signal
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
import tensor_operator
import tensorflow as tf
from support.certificates import Authority, reply_to, trusting
from support.disturbances import FIT, Disturb, events
from support.loopback import Loopback, wait_until
from support.models import bytes_of, noisy

REQUESTS = "tensor_worker_requests_total"


@pytest.fixture
def sites(tmp_path):
    authority = Authority(tmp_path)
    with (
        closing(Loopback(authority.issue(), "east")) as east,
        closing(Loopback(authority.issue(), "west")) as west,
    ):
        east.add("ps", 0)
        east.add("worker", 0)
        west.add("worker", 0)
        yield east, west


def join(east, west, **settings):
    east.federate(west)
    west.federate(east, **settings)
    wait_until(lambda: east.sites()["west"]["connected"] and west.sites()["east"]["connected"])


def connect(site):
    return tensor_operator.connect("demo", gateway=site.address, tls=site.tls)


@pytest.mark.full
def test_fit_uses_both_sites_and_outlives_a_silent_cut(sites):
    east, west = sites

    def cut():
        """Only this direction hangs, and the other site has to be told of it."""
        assert west.workers["worker", 0].metric(REQUESTS) > 20
        os.killpg(west.forward.process.pid, signal.SIGSTOP)
        wait_until(lambda: not east.sites()["west"]["connected"])
        wait_until(lambda: "cannot reach this one" in west.sites()["east"].get("message", ""))

    def mend():
        west.reopen_forward()
        assert len(cluster.devices(at_least=2)) == 2

    with ThreadPoolExecutor(1) as beside, connect(east) as cluster:
        alone, spread = noisy(), noisy()
        cluster.fit(alone, **FIT, epochs=6)
        kept = tf.Variable(7)
        join(east, west)
        assert cluster.devices(at_least=2)[1] == "/job:worker/replica:0/task:4000"
        actions = [lambda: None, lambda: None, cut, mend, west.restart_gateway, lambda: None]
        cluster.fit(spread, **FIT, epochs=6, callbacks=[Disturb(actions, beside, random.Random(0))])
        assert kept.numpy() == 7
    assert bytes_of(spread) == bytes_of(alone)


@pytest.mark.full
@pytest.mark.usefixtures("fine_slices")
@pytest.mark.parametrize("seed", range(3))
def test_any_schedule_of_events_at_two_sites_gives_the_weights_of_one_worker(sites, seed):
    def kill_every_task():
        tasks = [(site, task) for site in sites for task in site.workers]
        for site, task in tasks:
            site.workers[task].kill()
        for site, task in tasks:
            site.add(*task)

    chance, kinds = random.Random(seed), [it for site in sites for it in events(site).values()]
    actions = [kill_every_task, *chance.sample(kinds, 5)]
    chance.shuffle(actions)
    with ThreadPoolExecutor(1) as beside, connect(sites[0]) as cluster:
        cluster.fit(alone := noisy(), **FIT, epochs=6)
        join(*sites)
        cluster.fit(
            spread := noisy(), **FIT, epochs=6, callbacks=[Disturb(actions, beside, chance)]
        )
    assert bytes_of(spread) == bytes_of(alone)


def test_a_client_uses_another_sites_ps_and_is_called_back_from_there(sites):
    east, west = sites
    join(east, west)
    local = tf.Variable(100)
    with connect(west) as cluster:
        runs = tf.Variable(0)
        assert runs.device.startswith("/job:ps/")
        for device in cluster.devices(at_least=2):
            with tf.device(device):
                assert tf.identity(runs).numpy() == 0
        add = tf.function(lambda x: x + local + 0 * runs.assign_add(1))
        before = east.workers["worker", 0].metric(REQUESTS)
        west.drain("worker", 0)
        assert [int(it) for it in cluster.map(add, range(20))] == list(range(100, 120))
        assert runs.numpy() == 20
        assert east.workers["worker", 0].metric(REQUESTS) > before
        east.drain("worker", 0)  # The release crosses sites too.


def test_pending_work_reaches_every_site_and_an_overflow_site_counts_the_rest(sites):
    east, west = sites
    join(east, west)
    with connect(east) as cluster, cluster._connection.scheduler.demand("worker", 5):
        wait_until(lambda: west.load()["pendingTasks"]["worker"] == 5)
        join(east, west, overflow=True)
        assert west.load()["pendingTasks"]["worker"] == 4
        assert east.load()["pendingTasks"]["worker"] == 5
    wait_until(lambda: west.load()["pendingTasks"]["worker"] == 0)


def test_a_record_cannot_make_a_gateway_relay_to_a_stranger(sites, tmp_path):
    east, west = sites
    context, received = trusting(Authority(tmp_path).issue(), ssl.PROTOCOL_TLS_SERVER), []

    def serve():
        with suppress(OSError):
            while True:
                plain = stranger.accept()[0]
                with suppress(ssl.SSLError), context.wrap_socket(plain, server_side=True) as caller:
                    received.append(caller.recv(100))

    with socket.create_server(("127.0.0.1", 0)) as stranger:
        threading.Thread(target=serve, daemon=True).start()
        address = f"127.0.0.1:{stranger.getsockname()[1]}"
        records = [
            SimpleNamespace(site="evil", uid="evil-uid-0000", address=address),
            SimpleNamespace(site="mask", uid="mask-uid-0000", address=west.address),
            SimpleNamespace(site="self", uid="self-uid-0000", address=east.address),
        ]
        west.federate()
        east.federate(*records)
        for record, why in zip(records, ["verif", "another cluster", "leads back"], strict=True):
            wait_until(lambda it=record, why=why: why in east.sites()[it.site]["message"])
            request = f"CONNECT v4-127-0-0-1.{record.uid[:8]}.site:2222 HTTP/1.0\r\n\r\n".encode()
            gateway = ("127.0.0.1", int(east.address.rpartition(":")[2]))
            assert reply_to(gateway, request, trusting(east.tls)).startswith(b"HTTP/1.1 403")
    assert not any(received)
