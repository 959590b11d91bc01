"""`connect`, `map` and `submit` on a cluster that stays as it is."""

import concurrent.futures
import gc
import io
import itertools
import math
import os
import re
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import wait
from pathlib import Path

import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from support.functions import counting, hold, square, values
from support.loopback import WORKERS_VERSION, free_port, wait_until
from support.plugins import compile_plugin
from tensor_operator import _tensorflow
from tensor_operator._scheduling import core

PACKAGE = Path(tensor_operator.__file__).parents[1]


def test_results_keep_their_order_and_come_from_every_worker(operator, cluster):
    assert values(cluster.map(counting(200)[1], range(200))) == list(range(200))
    for index in (0, 1):
        assert operator.workers["worker", index].metric("tensor_worker_requests_total") > 50


def requests_for(operator, work):
    def count():
        return sum(it.metric("tensor_worker_requests_total") for it in operator.workers.values())

    before = count()
    work()
    return count() - before


def test_small_pure_items_share_calls_and_an_error_keeps_its_place(operator, cluster):
    found = []
    assert requests_for(operator, lambda: found.extend(cluster.map(square, range(2000)))) < 4000
    assert values(found) == [x * x for x in range(2000)]
    divide = tf.function(lambda x: 1000 // (x - 900))
    results = cluster.map(divide, range(1000))
    assert values(itertools.islice(results, 900)) == [1000 // (x - 900) for x in range(900)]
    with pytest.raises(tf.errors.InvalidArgumentError, match="division by zero"):
        next(results)


@pytest.mark.parametrize(("counters", "most_requests"), [(1000, 0.5), (100_000, 0.9)])
def test_items_with_a_variable_share_calls_and_none_runs_twice_after_an_error(
    operator, cluster, monkeypatch, counters, most_requests
):
    # Items share a call only while calls are quick, which they are not on a busy machine.
    monkeypatch.setattr(core, "_CHUNK_SECONDS", math.inf)
    runs = tf.Variable(tf.zeros(counters, tf.int32))
    futures = []

    @tf.function
    def picky(item):
        with tf.control_dependencies([runs.scatter_add(tf.IndexedSlices(1, item), True)]):
            return 1000 // (item % 300 - 299)

    def work():
        futures.extend(cluster.submit(picky, item) for item in range(1000))
        wait(futures)

    alone = requests_for(operator, lambda: [cluster.submit(picky, 0).result() for _ in range(10)])
    runs.assign(tf.zeros_like(runs))
    assert requests_for(operator, work) < most_requests * 100 * alone
    for item, future in enumerate(futures):
        if item % 300 == 299:
            assert "division by zero" in str(future.exception())
        else:
            assert future.result() == 1000 // (item % 300 - 299)
    assert set(runs.numpy()[:1000]) == {1}


def test_twenty_scalars_travel_as_one(operator, cluster):
    each = tf.function(lambda numbers: [number + 1 for number in numbers])
    mixed = [1, 0.5, np.int32([2, 3]), 4, np.int32([5, 6]), 7.5]
    assert values(cluster.submit(each, mixed).result()) == [2, 1.5, [3, 4], 5, [6, 7], 8.5]

    def requests(count):
        def work():
            for _ in range(10):
                assert values(cluster.submit(each, [1] * count).result()) == [2] * count

        return requests_for(operator, work)

    assert requests(20) < 1.5 * requests(1)


def test_a_buffer_bounds_what_is_drawn_and_the_rest_still_counts_as_pending(operator):
    numbers = itertools.count()
    with tensor_operator.connect("demo", gateway=operator.address) as cluster:
        sized = cluster.map(square, range(500), buffersize=3)
        wait_until(lambda: operator.load()["pendingTasks"] == {"worker": 500})
        sized.close()
        wait_until(lambda: operator.load()["pendingTasks"] == {"worker": 3})
        endless = cluster.map(square, numbers, buffersize=3)
        operator.add("worker", 0)
        assert values(itertools.islice(endless, 5)) == [0, 1, 4, 9, 16]
        assert next(numbers) == 5 + 3
        with pytest.raises(ValueError, match="buffersize must be"):
            cluster.map(square, [], buffersize=0)


def test_unordered_results_pass_a_slow_item_which_then_times_out(cluster, tmp_path):
    gates = [f"{tmp_path}/never", *[str(tmp_path)] * 3]
    results = cluster.map(
        hold, [f"{tmp_path}/{x}" for x in range(4)], gates, ordered=False, timeout=6
    )
    assert [it.numpy() for it in itertools.islice(results, 3)] == [b"done"] * 3
    with pytest.raises(concurrent.futures.TimeoutError, match="6 s after its start"):
        next(results)
    (tmp_path / "never").touch()


def test_a_worker_with_two_slots_runs_two_items_at_once(operator, tmp_path):
    operator.add("worker", 0, TF_NUM_INTEROP_THREADS="4")
    with tensor_operator.connect("demo", gateway=operator.address, slots=2) as cluster:
        futures = [cluster.submit(hold, f"{tmp_path}/{x}", f"{tmp_path}/go") for x in range(3)]
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        assert [future.running() for future in futures] == [True, True, False]
        (tmp_path / "go").touch()


def test_a_map_that_nobody_reads_still_runs(cluster):
    runs, run = counting(5)
    cluster.map(run, range(5))
    wait_until(lambda: runs.numpy().tolist() == [1] * 5)


def test_a_bool_stays_one_unless_the_function_wants_a_tensor(cluster):
    @tf.function(autograph=False)
    def step(x, training):
        return x * 2 if training else x

    assert values(cluster.submit(step, 3, training=it).result() for it in (True, False)) == [6, 3]
    for function in (lambda it: tf.cast(it, tf.int32), lambda it: tf.ones(it.shape, tf.int32)):
        assert cluster.submit(tf.function(function), True).result() == 1


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("size", [1, 10_000])
def test_a_function_is_not_kept_alive(cluster, size, compiled):
    function = tf.function(lambda x: x + 1, jit_compile=compiled)
    concrete = function.get_concrete_function(tf.zeros(size))
    assert cluster.submit(function, tf.zeros(size)).result()[0] == 1
    watched = weakref.ref(concrete)
    del function, concrete
    wait_until(lambda: gc.collect() is not None and watched() is None, seconds=10)


def test_an_op_that_the_worker_lacks_is_named_with_both_versions(cluster, tmp_path):
    """A process of its own loads the op, as this one would send it to the tasks of later tests."""
    compile_plugin("triple_op.cc", tmp_path)
    program = """
import sys, tensor_operator, tensorflow as tf
triple = tf.load_op_library(sys.argv[2]).triple
with tensor_operator.connect("demo", gateway=sys.argv[1]) as cluster:
    print(repr(cluster.submit(tf.function(triple), 1).exception().message))
    calls = tf.Variable(0)
    impure = tf.function(lambda x: triple(x) + calls.assign_add(1), autograph=False)
    print(repr(cluster.submit(impure, 1).exception().message))
"""
    arguments = [cluster._connection.route.gateway, tmp_path / "triple_op.so"]
    lines = subprocess.check_output(
        [sys.executable, "-c", program, *arguments], cwd=PACKAGE, text=True
    )
    wording = f"has TensorFlow {WORKERS_VERSION}.*Triple.*{tf.__version__}"
    assert [bool(re.search(wording, it)) for it in lines.splitlines()] == [True, True], lines


def test_arguments_and_results_of_every_shape(cluster):
    @tf.function
    def mixed(pair, scale=1.0):
        return {"sum": (pair[0] + pair[1]) * scale, "ragged": tf.ragged.range([1, 2]), "none": None}

    result = cluster.submit(mixed, (np.float32([1, 2]), 3.0), scale=2.0).result()
    assert result["sum"].numpy().tolist() == [8, 10]
    assert "/job:localhost" in result["sum"].device
    assert result["ragged"].to_list() == [[0], [0, 1]]
    assert result["none"] is None

    typed = tf.function(lambda x, y: x + y, input_signature=[tf.TensorSpec([2], tf.float64)] * 2)
    for function in (typed, typed.get_concrete_function()):
        assert values(cluster.map(function, [[1, 2]], [[10, 20]])) == [[11, 22]]
    assert values(cluster.map(tf.function(lambda x: x + 1, jit_compile=True), [1, 2])) == [2, 3]
    assert list(cluster.map(square, [])) == []


def test_results_computed_on_the_client_come_back(cluster):
    in_python = tf.function(lambda x: tf.py_function(lambda y: y + 1, [x], tf.int32))
    assert values(cluster.map(in_python, [1, 2])) == [2, 3]
    numbers = iter(tf.data.Dataset.range(7, 9))
    assert cluster.submit(tf.function(lambda: next(numbers))).result() == 7


def test_python_numbers_do_not_retrace(cluster):
    double = tf.function(lambda x: 2 * x)
    assert values(cluster.map(double, range(10))) == list(range(0, 20, 2))
    assert double.experimental_get_tracing_count() == 1
    mixed = [
        1,
        2**40,
        -(2**31),
        3,
        0.5,
        1e-300,
        np.inf,
        np.float64(0.1),
        np.int8(2),
        np.float32([1, 2]),
        np.int32([1, 2]),
    ]
    found, expected = cluster.map(double, mixed * 2), [2 * tf.constant(it) for it in mixed * 2]
    assert list(map(repr, found)) == list(map(repr, expected))


def test_variables_go_to_ps_unless_told_otherwise(operator):
    before = tf.Variable(2.0)
    for job, index in [("ps", 0), ("ps", 1), ("worker", 0)]:
        operator.add(job, index)
    with tensor_operator.connect("demo", gateway=operator.address) as cluster:
        first, second = tf.Variable(3.0), tf.Variable(5.0)
        with tf.device("CPU"):
            local = tf.Variable(7.0)
        assert "/job:ps/replica:0/task:0" in first.device
        assert "/job:ps/replica:0/task:1" in second.device
        assert "/job:localhost" in local.device
        # The worker reaches two of these by the reverse path.
        product = tf.function(lambda: before * first * second * local)
        assert cluster.submit(product).result() == 210
    assert "/job:localhost" in tf.Variable(1.0).device
    assert before + local == 9
    assert "grpc_proxy" not in os.environ


def test_a_variable_made_before_the_first_connection_can_still_be_assigned():
    """Unaided, TensorFlow gets this right in half of all processes, so try it in several."""
    program = """
import ctypes, os, tensorflow as tf
from tensor_operator._transport.eager.context import start_server
for attempt in range(10):
    if os.fork() == 0:
        for size in range(37 * attempt):  # The outcome depends on addresses.
            ctypes.CDLL(None).malloc(8 + size % 200)
        variable = tf.Variable(1)
        start_server()
        variable.assign(2)
        print(variable.numpy(), end="", flush=True)
        os._exit(0)
    os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=PACKAGE) == b"2" * 10


def test_the_functions_own_error_is_raised_once_and_the_cluster_goes_on(cluster):
    runs = tf.Variable(0)

    @tf.function
    def picky(x):
        with tf.control_dependencies([runs.assign_add(tf.cast(x == 3, tf.int32))]):
            tf.debugging.assert_none_equal(x, 3, message="no threes")
        return x

    results = cluster.map(picky, range(6))
    assert values(next(results) for _ in range(3)) == [0, 1, 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match="no threes"):
        next(results)
    assert runs.numpy() == 1
    with pytest.raises(tf.errors.NotFoundError, match="/no/such/file"):
        cluster.submit(tf.function(tf.io.read_file), "/no/such/file").result()
    assert values(cluster.map(picky, [4, 5])) == [4, 5]


def test_mistakes_are_named_at_the_call(operator, cluster):
    with pytest.raises(TypeError, match=r"@tf\.function"):
        cluster.map(lambda x: x, [1])
    with pytest.raises(ValueError, match=r"no Native job 'gpu'.*\['ps', 'worker'\]"):
        cluster.submit(square, 1, job="gpu")
    cluster.close()
    with pytest.raises(tensor_operator.ClusterError, match="closed"):
        cluster.submit(square, 1)


def test_pending_work_is_reported_and_cancelled_work_is_not(operator):
    with tensor_operator.connect("demo", gateway=operator.address) as cluster:
        futures = [cluster.submit(square, x) for x in range(5)]
        wait_until(lambda: operator.load()["pendingTasks"] == {"worker": 5})
        assert futures[0].cancel()
        wait_until(lambda: operator.load()["pendingTasks"] == {"worker": 4})
        operator.add("worker", 0)
        assert not concurrent.futures.wait(futures, timeout=30).not_done
        wait_until(lambda: operator.load()["pendingTasks"] == {"worker": 0})
        futures += [cluster.submit(square, x) for x in range(5, 50)]
    assert values(future.result(0) for future in futures[1:]) == [x * x for x in range(1, 50)]
    assert operator.gateway_metric("tensor_gateway_clients") == 0


def test_closing_does_not_wait_for_a_running_item_when_told_not_to(cluster, tmp_path):
    futures = [cluster.submit(hold, f"{tmp_path}/{x}", f"{tmp_path}/never") for x in range(3)]
    wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
    cluster.close(wait=False)
    assert isinstance(futures[0].exception(0), tensor_operator.ClusterError)
    assert futures[2].cancelled()


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_alone(cluster, monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    list(cluster.map(square, range(7)))
    assert ("7/7" in screen.getvalue()) == terminal


def test_timeouts_say_what_was_missing(operator):
    timed_out = tensor_operator.ClusterTimeoutError
    with pytest.raises(timed_out, match=r"gateway of cluster 'demo'.*Connect call failed"):
        tensor_operator.connect("demo", gateway=f"127.0.0.1:{free_port()}", timeout=3)
    with (
        tensor_operator.connect("demo", gateway=operator.address, timeout=3) as cluster,
        pytest.raises(timed_out, match=r"'worker' wants 0 tasks.*tensorpool demo-worker"),
    ):
        cluster.submit(square, 1).result()
    operator.replicas["ps"] = 1
    operator.publish()
    with (
        tensor_operator.connect("demo", gateway=operator.address, timeout=3),
        pytest.raises(timed_out, match=r"every ps.*wants 1 tasks, and has 0 ready"),
    ):
        tf.Variable(1)


def test_another_clusters_gateway_is_refused(operator):
    with pytest.raises(tensor_operator.ClusterError, match="belongs to cluster 'demo'"):
        tensor_operator.connect("other", gateway=operator.address)


def test_only_a_version_outside_the_range_is_named(operator, monkeypatch):
    def join():
        with tensor_operator.connect("demo", gateway=operator.address) as cluster:
            cluster.devices(at_least=1)

    operator.add("worker", 0)
    theirs = WORKERS_VERSION
    monkeypatch.setattr(tf, "__version__", "2.22.9")
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        join()
    monkeypatch.setattr(tf, "__version__", "2.99.0")
    with pytest.warns(RuntimeWarning, match=f"has TensorFlow 2.99.0, but .*task:0 has {theirs}"):
        join()


def test_private_calls_are_checked_against_the_version():
    with pytest.warns(RuntimeWarning, match="untested with 2.18.0"):
        _tensorflow.check_version("2.18.0")
    with pytest.raises(tensor_operator.ClusterError, match=r"3.0.0 lacks .*update_server_def"):
        _tensorflow.check_version("3.0.0", object())
