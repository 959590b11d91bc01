"""Clusters of real workers on loopback, and a limit on each test's time."""

import faulthandler
import os
from contextlib import closing

import pytest
import tensor_operator
from support.loopback import Loopback

TASKS = [("ps", 0), ("worker", 0), ("worker", 1)]


@pytest.fixture(scope="session")
def terminal(pytestconfig):
    """Standard error as it was before pytest captured it, which a dying process needs."""
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        return os.dup(2)


@pytest.fixture(autouse=True)
def still_alive(terminal):
    """A hang inside TensorFlow can hold the GIL, so only this kind of timer is sure to fire.

    It ends the whole run, so its limit leaves room for a busy machine. A long test calls this to
    start the timer again.
    """

    def restart(seconds=600):
        faulthandler.dump_traceback_later(seconds, exit=True, file=terminal)

    restart()
    yield restart
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def fine_slices(monkeypatch):
    """Has the tests' small models sliced and shared out as large ones are."""
    from tensor_operator._graph import owners, slices

    for name, size in [("_LEAST_BYTES", 48), ("_LEAST_TOTAL_BYTES", 0), ("_MOST_WHOLE_BYTES", 150)]:
        monkeypatch.setattr(slices, name, size)
    monkeypatch.setattr(slices, "_MOST_BYTES", 100)
    monkeypatch.setattr(owners, "_ONE_AT_A_TIME_BYTES", 0)
    monkeypatch.setattr(owners, "_BY_SLICES_BYTES", 100)


@pytest.fixture
def operator():
    with closing(Loopback()) as loopback:
        yield loopback


@pytest.fixture(scope="module")
def shared_cluster():
    """As `cluster`, but for all of a module's tests, which must then leave its tasks alone."""
    with closing(Loopback()) as loopback:
        for job, index in TASKS:
            loopback.add(job, index)
        with tensor_operator.connect("demo", gateway=loopback.address, timeout=30) as connection:
            connection.operator = loopback
            yield connection


@pytest.fixture
def cluster(operator):
    """A connection to one ps and two workers."""
    for job, index in TASKS:
        operator.add(job, index)
    connection = tensor_operator.connect("demo", gateway=operator.address, timeout=30)
    yield connection
    connection.close(wait=False)
