"""Pure work, which leaves the client's process as it found it, and what else needs it to join."""

import gc
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from support.functions import square, values
from support.loopback import NO_CLOUD
from support.models import LABELS, X, bytes_of, noisy
from tensor_operator._gateway import versions
from tensor_operator._transport import hooks, messages, pure
from tensor_operator._transport.eager import context, loopback

PACKAGE = Path(tensor_operator.__file__).parents[1]
PURE_PROGRAM = """
import json, os, socket, subprocess, sys
import keras, numpy as np, tensorflow as tf, tensor_operator
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

def process():
    listening = subprocess.check_output(["ss", "-Hltnp"], text=True).count(f"pid={os.getpid()},")
    kinds = [pywrap_tfe, keras.Model, keras.Variable, tf.Variable, type(model.weights[0].value)]
    members = [{key: id(it) for key, it in vars(kind).items()} for kind in kinds]
    return [dict(os.environ), listening, members, context.get_server_def()]

for name in ("fork", "killpg", "setsid", "getuid"):
    delattr(os, name)
del socket.AF_UNIX, socket.socketpair
model, x = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)]), np.ones((8, 2), "float32")
model.compile("sgd", "mse")
model.fit(x, x[:, 0], verbose=0)
before = process()
with tensor_operator.connect("demo", gateway=sys.argv[1]) as cluster:
    cluster.fit(model, x, x[:, 0], epochs=2, verbose=0)
    cluster.evaluate(model, x, x[:, 0], verbose=0)
    mapped = next(cluster.map(tf.function(lambda x: model(x), autograph=False), [x]))
    np.testing.assert_allclose(mapped, cluster.predict(model, x, verbose=0), atol=1e-6)
    assert process() == before and before[1] == 0
    print(json.dumps([it for it in sys.modules if "tensor_operator._transport.eager" in it]))
"""


@pytest.fixture
def fresh(shared_cluster):
    with tensor_operator.connect("demo", gateway=shared_cluster.operator.address) as cluster:
        yield cluster


def has_joined(cluster):
    return cluster._connection._member is not None


def local_variable(value):
    with tf.device("CPU"):
        return tf.Variable(value)


def test_it_starts_no_server_patches_nothing_and_sets_no_variable(shared_cluster):
    # gRPC would pass by a proxy for addresses that `no_proxy` lists, and take the one named here.
    proxies = {"no_proxy": "127.0.0.0/8", "grpc_proxy": "http://127.0.0.1:1"}
    command = [sys.executable, "-c", PURE_PROGRAM, shared_cluster.operator.address]
    variables = NO_CLOUD | proxies | {"PATH": "/usr/sbin:/usr/bin"}
    assert json.loads(subprocess.check_output(command, cwd=PACKAGE, env=variables)) == []


def test_threads_may_each_connect(shared_cluster):
    def trained(model):
        with tensor_operator.connect("demo", gateway=shared_cluster.operator.address) as cluster:
            cluster.fit(model, X, LABELS, epochs=2, shuffle=False, verbose=0)
            return bytes_of(model), values(cluster.map(square, range(3)))

    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(trained, [noisy() for _ in range(3)]))
    assert results == [(results[0][0], [0, 1, 4])] * 3


def test_the_search_for_variables_holds_no_tuple_that_is_being_built(monkeypatch):
    def items():
        yield 0
        # This stands for another thread, which is switched out while it has what it found.
        hooks._instances(tf.Variable)
        yield from range(100)

    held = []
    for name in ("get_objects", "get_referrers"):
        real = getattr(gc, name)
        monkeypatch.setattr(gc, name, lambda *it, real=real: held.append(real(*it)) or held[-1])
    variable = local_variable(0)
    assert len(tuple(items())) == 101
    assert any(it is variable for it in hooks._instances(tf.Variable))


def test_a_function_reads_the_clients_variables_and_tables_as_they_are_now(shared_cluster, fresh):
    large, carried = local_variable(tf.ones([1000, 250])), shared_cluster.operator.forward.carried
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
    function = tf.function(lambda at, key: tf.nn.embedding_lookup(large, at)[0] + table[key])
    before = carried()
    assert values(fresh.map(function, range(40), "a" * 40)) == [0] * 40
    assert carried() - before < 2.2 * 4 * 1000 * 250  # That is once for each worker.
    large.assign_add(tf.ones_like(large))
    table.insert("a", 5.0)
    assert values(fresh.map(function, range(40), "ab" * 20)) == [7, 1] * 20
    assert fresh.submit(tf.function(lambda it: it[0, 0]), large).result() == 2
    assert not has_joined(fresh)


def test_a_function_takes_any_number_of_shapes(fresh):
    spec = tf.TensorSpec([None, 2])
    function = tf.function(lambda x: tf.reduce_sum(x), input_signature=[spec], autograph=False)
    assert values(fresh.map(function, [np.ones([it, 2]) for it in range(12)])) == [*range(0, 24, 2)]


def test_a_worker_forgets_functions_that_are_gone(fresh, monkeypatch):
    monkeypatch.setattr(pure, "_MOST_GARBAGE_BYTES", 0)
    sessions = []
    for number in range(6):
        assert (
            fresh.submit(tf.function(lambda x, n=number: x + n, autograph=False), 1).result()
            == number + 1
        )
        sessions += fresh._connection._sessions._by_task.values()
        gc.collect()
    assert len(set(sessions)) > 2


def writes():
    variable = local_variable(1)
    return lambda: variable.assign_add(1)


def names_a_task():
    def function():
        with tf.device("/job:ps/task:0"):
            return tf.constant(1) + 1

    return function


@pytest.mark.parametrize(
    "make", [writes, names_a_task, lambda: lambda: tf.numpy_function(np.int32, [2], tf.int32)]
)
def test_a_function_that_needs_it_joins(fresh, make):
    assert not has_joined(fresh)
    assert fresh.submit(tf.function(make(), autograph=False)).result() == 2
    assert has_joined(fresh)


def test_the_first_variable_on_ps_may_be_made_within_a_trace(fresh):
    made = []

    @tf.function(autograph=False)
    def count():
        made[:] = made or [tf.Variable(0)]
        return made[0].assign_add(1)

    assert [fresh.submit(count).result() for _ in range(2)] == [1, 2]
    assert "/job:ps" in made[0].device


def test_only_one_connection_can_join(shared_cluster, fresh):
    fresh.devices()
    with tensor_operator.connect("demo", gateway=shared_cluster.operator.address) as second:
        with pytest.raises(tensor_operator.ClusterError, match="another of its connections"):
            second.devices()
        assert second.submit(square, 3).result() == 9
        fresh.close()
        assert len(second.devices(at_least=2)) == 2


def test_where_the_server_cannot_be_confined_joining_is_refused_first(fresh, monkeypatch):
    monkeypatch.setattr(loopback, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(context, "start_server", pytest.fail)
    variable = tf.Variable(3)
    assert fresh.submit(tf.function(lambda: variable * 2)).result() == 6
    for joining in (
        fresh.devices,
        lambda: fresh.submit(tf.function(lambda: variable.assign(1))),
        lambda: tensor_operator.ClusterResolver("demo", gateway="127.0.0.1:1"),
    ):
        with pytest.raises(
            tensor_operator.ClusterError, match="On win32 its port cannot be closed"
        ):
            joining()


def test_on_macos_joining_is_refused_beside_another_user(monkeypatch):
    monkeypatch.setattr(loopback, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(loopback.os, "getuid", lambda: 501)
    for listed, is_refused in [("0 88 501 -2", False), ("0 501 502", True)]:
        running = SimpleNamespace(run=lambda *_, it=listed, **__: SimpleNamespace(stdout=it))
        monkeypatch.setattr(loopback, "subprocess", running)
        assert bool(loopback.obstacle()) == is_refused


def test_a_gateway_of_another_release_is_named_with_both_versions(shared_cluster, monkeypatch):
    ours, address = tensor_operator.__version__, shared_cluster.operator.address
    monkeypatch.setattr(versions, "__version__", ours.rpartition(".")[0] + ".99")
    tensor_operator.connect("demo", gateway=address).close()
    monkeypatch.setattr(versions, "__version__", "9.1.0")
    with pytest.raises(tensor_operator.ClusterError, match=f"{ours}, and this package is 9.1.0"):
        tensor_operator.connect("demo", gateway=address, timeout=None)


@pytest.mark.parametrize("timeout", [None, float("inf"), np.int64(30), np.float32(30)])
def test_numpys_numbers_and_endless_timeouts_are_taken(shared_cluster, timeout):
    one, options = np.int64(1), {"gateway": shared_cluster.operator.address, "timeout": timeout}
    with tensor_operator.connect("demo", slots=one, **options) as cluster:
        assert list(cluster.map(square, [2, 3], buffersize=one, timeout=timeout)) == [4, 9]
        assert list(cluster.map(square, [2], ordered=False, timeout=timeout)) == [4]
    with pytest.raises(ValueError, match="timeout must be a number of seconds or None, not nan"):
        tensor_operator.connect("demo", **options | {"timeout": float("nan")})


def test_what_is_past_the_limit_is_refused_before_it_is_copied(fresh):
    huge = np.broadcast_to(np.float32(1), [2**29 + 1])  # It takes no memory until it is copied.
    with pytest.raises(ValueError, match=r"an item has 2\.15 GB"):
        fresh.submit(square, huge)
    with pytest.raises(ValueError, match=r"an item's result has 2\.15 GB"):
        fresh.submit(tf.function(lambda x: tf.fill(huge.shape, x)), 1.0)


def test_a_batch_or_a_result_that_turns_out_too_large_is_refused(fresh, monkeypatch):
    for module in (messages, pure):
        monkeypatch.setattr(module, "MOST_BYTES", 1000)
    with pytest.raises(tf.errors.InvalidArgumentError, match="result may have 1000 bytes at most"):
        fresh.submit(tf.function(lambda count: tf.zeros([count])), 251).result()
    model = keras.Sequential([keras.Input([6]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    for epochs in (1, 2):
        with pytest.raises(ValueError, match="a batch has"):
            fresh.fit(model, X, LABELS, batch_size=43, epochs=epochs, verbose=0)
