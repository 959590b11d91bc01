"""Work goes on while workers come and go, and while the way to them breaks."""

import math
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

import pytest
import tensor_operator
import tensorflow as tf
from support.functions import counting, hold, square, values
from support.loopback import wait_until
from tensor_operator._scheduling import core
from tensor_operator._transport.eager import context, runners


class Stream:
    """Submits numbered items without pause, so that every change meets work in progress."""

    def __init__(self, cluster):
        self.runs, self._run = counting(200_000)
        self.results = []
        self._cluster = cluster
        self._stop = threading.Event()
        self._thread = ThreadPoolExecutor(1)

    def __enter__(self):
        self._feeding = self._thread.submit(self._feed)
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.shutdown()
        self._feeding.result()  # An item that failed must fail the test.

    def await_progress(self):
        done = len(self.results)
        wait_until(lambda: len(self.results) > done + 20)

    def counts(self):
        assert self.results == list(range(len(self.results)))
        return set(self.runs.numpy()[: len(self.results)].tolist())

    def _feed(self):
        while not self._stop.is_set():
            start = len(self.results)
            for result in self._cluster.map(self._run, range(start, start + 50)):
                self.results.append(int(result))


def test_planned_changes_and_cuts_run_each_item_once(operator, cluster):
    chance = random.Random(1)
    with Stream(cluster) as stream:
        for _ in range(12):
            index = chance.randrange(1, 4)
            if ("worker", index) in operator.workers:
                operator.drain("worker", index)
            else:
                operator.add("worker", index)
            operator.reopen_forward()  # Often in the middle of the change.
            stream.await_progress()
    assert stream.counts() == {1}
    assert operator.gateway_metric("tensor_gateway_resumes_total") > 12


def test_items_of_killed_workers_run_again(operator, cluster):
    with Stream(cluster) as stream:
        for index in (0, 1, 1, 0, 1):
            stream.await_progress()
            worker = operator.replace("worker", index)
            wait_until(lambda worker=worker: worker.metric("tensor_worker_requests_total") > 50)
    assert min(stream.counts()) == 1
    # The items share calls, but each death repeats only the one that was under way.
    assert stream.runs.numpy().sum() <= len(stream.results) + 5


def test_a_killed_workers_item_runs_again_and_no_other_item_does(operator, cluster, tmp_path):
    runs, count = counting(2)

    @tf.function
    def held(item, started, gate):
        with tf.control_dependencies([count(item)]):
            return hold(started, gate)

    started = [tmp_path / f"started-{item}" for item in (0, 1)]
    futures = [cluster.submit(held, i, str(started[i]), f"{tmp_path}/gate") for i in (0, 1)]
    for file in started:
        wait_until(file.exists)
        file.unlink()
    operator.replace("worker", 0)
    wait_until(lambda: any(file.exists() for file in started))
    (tmp_path / "gate").touch()
    assert [future.result().numpy() for future in futures] == [b"done", b"done"]
    assert sorted(runs.numpy()) == [1, 2]


def test_a_long_item_neither_delays_newcomers_nor_loses_its_draining_worker(operator, tmp_path):
    operator.add("ps", 0)
    first = operator.add("worker", 0)
    with tensor_operator.connect("demo", gateway=operator.address) as cluster:
        runs = tf.Variable(0)

        @tf.function
        def long_item(started, gate):
            runs.assign_add(1)
            with tf.control_dependencies([hold(started, gate)]):
                return runs.assign_add(10)

        future = cluster.submit(long_item, f"{tmp_path}/started", f"{tmp_path}/gate")
        wait_until((tmp_path / "started").exists)
        operator.mark_draining("worker", 0)
        operator.add("worker", 1)
        assert values(cluster.map(square, range(20))) == [x * x for x in range(20)]
        assert first.metric("tensor_worker_inflight_requests") >= 1
        assert not operator.is_released("worker", 0)
        (tmp_path / "gate").touch()
        assert future.result() == 11
        wait_until(lambda: operator.is_released("worker", 0))


def test_the_programs_own_op_on_a_draining_worker_returns_its_result(operator, cluster, tmp_path):
    cluster.devices(at_least=2)
    with pytest.raises(tf.errors.NotFoundError), tf.device("/job:worker/task:1"):
        tf.io.read_file("/no/such/file")
    files = [tf.constant(f"{tmp_path}/{name}") for name in ("started", "gate")]

    def compute():
        with tf.device("/job:worker/task:1"):
            result = hold(*files)
        time.sleep(0.3)  # Stands for other work before the result is fetched.
        return result.numpy()

    with ThreadPoolExecutor() as thread:
        computed = thread.submit(compute)
        wait_until((tmp_path / "started").exists)
        operator.mark_draining("worker", 1)
        assert not wait([computed], timeout=1).done
        (tmp_path / "gate").touch()
        assert computed.result() == b"done"
    wait_until(lambda: operator.is_released("worker", 1))


def test_a_worker_that_is_listed_but_dead_holds_up_nobody(operator, cluster):
    operator.workers["worker", 1].kill()
    operator.add("worker", 2).kill()
    operator.add("worker", 3)
    fresh = tf.function(lambda x: x + 1)
    assert values(cluster.map(fresh, range(50))) == list(range(1, 51))
    wait_until(lambda: [name[-1] for name in cluster.devices()] == ["0", "3"])


def test_devices_lists_a_task_that_is_slow_to_answer(operator, cluster):
    cluster.devices()
    ps = operator.workers["ps", 0].process
    ps.send_signal(signal.SIGSTOP)
    os.waitpid(ps.pid, os.WUNTRACED)  # Until this returns, some of its threads may still answer.
    with ThreadPoolExecutor() as thread:
        listed = thread.submit(cluster.devices, "ps")
        assert not wait([listed], timeout=1.5).done
        ps.send_signal(signal.SIGCONT)
        assert listed.result() == ["/job:ps/replica:0/task:0"]


def test_devices_leaves_out_a_task_that_never_answers(operator, cluster):
    cluster.devices()
    operator.workers["ps", 0].kill()
    assert cluster.devices("ps") == []


@pytest.mark.parametrize("waiter", ["devices", "an item"])
def test_adding_tasks_may_take_longer_than_the_timeout(operator, monkeypatch, waiter):
    set_tasks = context.set_tasks

    def set_slowly(address, tasks):
        time.sleep(6 * any(it.job == "worker" for it in tasks))
        set_tasks(address, tasks)

    monkeypatch.setattr(context, "set_tasks", set_slowly)
    operator.add("ps", 0)
    with tensor_operator.connect("demo", gateway=operator.address, timeout=5) as cluster:
        runs, run = counting(1)
        operator.add("worker", 0)
        if waiter == "devices":
            assert cluster.devices(at_least=1) == ["/job:worker/replica:0/task:0"]
        else:
            assert cluster.submit(run, 0).result() == 0
            assert runs.numpy().tolist() == [1]


def test_a_dead_worker_does_not_fail_a_checkpoint(operator, cluster, tmp_path):
    weight = tf.Variable(3)
    list(cluster.map(square, range(10)))
    operator.workers["worker", 1].kill()
    here = tf.train.CheckpointOptions(experimental_io_device="/job:localhost")
    checkpoint = tf.train.Checkpoint(weight=weight)
    saved = checkpoint.save(tmp_path / "weight", options=here)
    weight.assign(4)
    checkpoint.restore(saved, options=here)
    assert int(weight) == 3


def test_an_item_of_a_frozen_worker_runs_elsewhere(operator, cluster):
    list(cluster.map(square, range(10)))
    operator.workers["worker", 1].process.send_signal(signal.SIGSTOP)
    assert values(cluster.map(square, range(50))) == [x * x for x in range(50)]


def test_an_item_that_keeps_killing_workers_is_given_up_and_spares_the_rest(
    operator, cluster, tmp_path
):
    operator.add("worker", 2)
    cluster.devices(at_least=3)
    future = cluster.submit(hold, f"{tmp_path}/started", f"{tmp_path}/never")
    killed = []
    while (
        wait_until(lambda: future.done() or (tmp_path / "started").exists()) and not future.done()
    ):
        (tmp_path / "started").unlink()
        (task,) = cluster._connection.scheduler.busy(is_joined=False)
        killed.append(task.index)
        operator.replace("worker", task.index)
    with pytest.raises(tensor_operator.WorkerLostError, match="cut short 3 times"):
        future.result()
    assert len(killed) == 3 and killed[1] == killed[2]
    assert cluster.submit(square, 3).result() == 9


def test_a_restarted_ps_is_reported_and_takes_new_variables(operator, cluster):
    _, run = counting(100)
    list(cluster.map(run, range(10)))
    operator.replace("ps", 0)
    with pytest.raises(tensor_operator.VariablesLostError):
        list(cluster.map(run, range(10)))
    runs, run = counting(10)
    list(cluster.map(run, range(10)))
    assert runs.numpy().tolist() == [1] * 10


def test_items_that_share_a_call_each_report_a_restarted_ps(operator, cluster, monkeypatch):
    # Items share calls once some have been quick, and here every call counts as quick.
    monkeypatch.setattr(core, "_CHUNK_SECONDS", math.inf)
    _, run = counting(200)
    list(cluster.map(run, range(200)))
    operator.replace("ps", 0)
    together = runners._Packed._run_together
    with mock.patch.object(runners._Packed, "_run_together", autospec=True) as shared:
        shared.side_effect = together
        futures = [cluster.submit(run, item) for item in range(40)]
        assert {type(it.exception()) for it in futures} == {tensor_operator.VariablesLostError}
    assert shared.called


def test_an_own_error_that_speaks_of_a_device_is_not_taken_for_a_restarted_ps(cluster):
    runs = tf.Variable(0)

    @tf.function
    def check(item):
        with tf.control_dependencies([runs.assign_add(1)]):
            tf.debugging.Assert(item < 0, ["the list contains an invalid device"])
        return item

    with pytest.raises(tf.errors.InvalidArgumentError, match="the list contains"):
        cluster.submit(check, tf.constant(1)).result()
    assert runs.numpy() == 1


def test_variables_and_the_reverse_path_outlive_the_gateway(operator, cluster):
    on_ps = tf.Variable(2)
    with tf.device("CPU"):
        on_client = tf.Variable(3)
    scaled = tf.function(lambda x: x * on_ps * on_client)
    assert values(cluster.map(scaled, range(4))) == [0, 6, 12, 18]
    operator.restart_gateway()
    fresh = tf.function(lambda x: x + on_ps)
    assert values(cluster.map(fresh, range(20))) == list(range(2, 22))
    assert values(cluster.map(scaled, range(20))) == list(range(0, 120, 6))


def test_plain_ops_wait_out_a_cut(operator, cluster):
    variable = tf.Variable(4)
    operator.forward.cut()
    with ThreadPoolExecutor() as thread:
        added = thread.submit(lambda: int(variable.assign_add(1)))
        assert not wait([added], timeout=1).done
        operator.reopen_forward()
        assert added.result() == 5


def test_the_programs_own_traces_and_ops_outlast_the_removal_of_a_task(operator, cluster):
    def churn():
        for _ in range(10):
            operator.add("worker", 2)
            cluster.devices(at_least=3)
            operator.drain("worker", 2)

    with ThreadPoolExecutor(1) as beside:
        churning, count = beside.submit(churn), 0
        while not churning.done():
            count += 1
            # An op is registered anew for each value of an attribute.
            assert tf.strings.to_hash_bucket_fast("", count) < count
            if count % 20 == 0:
                assert tf.function(lambda x: x + 1, autograph=False)(tf.constant(1)) == 2
                assert next(iter(tf.data.Dataset.range(3).map(lambda x: x + 1))) == 1
        churning.result()
