"""s3:// on real workers, against a real S3 server. Small fakes stand in only to fail."""

import base64
import hashlib
import itertools
import json
import math
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import keras
import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from support import ROOT
from support.certificates import Authority, trusting
from support.fake_s3 import connected, error_body, fake_server, proxy_to, read
from support.loopback import NO_CLOUD, wait_until
from support.models import LABELS, WEIGHTS, X, bytes_of, classifier, noisy, state_of
from support.s3 import SECRET, S3Server

MIB = 2**20
FETCHED = "tensor_worker_block_cache_fetched_bytes_total"
glob = tf.function(lambda pattern: tf.io.matching_files(pattern))


@tf.function
def write(url, content):
    tf.io.write_file(url, content)
    return True


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with closing(S3Server(tmp_path_factory.mktemp("s3"))) as server:
        yield server


def test_objects_are_written_read_and_globbed_past_a_thousand(operator, s3):
    s3.curl("many/[0000-1099].txt", "-XPUT", "-d1")
    large = os.urandom(20 * MIB + 1)
    with connected(operator, s3.variables) as cluster:
        for key, content in [("empty", b""), ("a b+c%20é&?#", b"odd"), ("large", large)]:
            cluster.submit(write, f"s3://data/files/{key}", content).result()
            assert s3.curl("files/" + urllib.parse.quote(key)) == content
            assert cluster.submit(read, f"s3://data/files/{key}").result().numpy() == content
        assert len(cluster.submit(glob, "s3://data/many/*.txt").result()) == 1100
        found = cluster.submit(glob, "s3://data/ma*/109[89].txt").result().numpy().tolist()
        assert found == [b"s3://data/many/1098.txt", b"s3://data/many/1099.txt"]


def test_a_changed_object_is_never_served_as_a_mix(operator, s3):
    def replace_after_one_block(request):
        if "bytes=8388608-" in request.headers.get("Range", "") and not changed:
            changed.append(s3.put("changing", b"b" * 12 * MIB))

    changed = []
    s3.put("changing", b"a" * 12 * MIB)
    with fake_server(proxy_to(s3, replace_after_one_block)) as port:
        variables = s3.variables | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        with connected(operator, variables | {"TENSOR_BLOCK_CACHE_MIB": "16"}) as cluster:
            with pytest.raises(
                tf.errors.FailedPreconditionError, match="changing: the object chan"
            ):
                cluster.submit(read, "s3://data/changing").result()
            assert set(cluster.submit(read, "s3://data/changing").result().numpy()) == set(b"b")


def test_throttling_is_retried_and_a_failed_write_leaves_nothing(operator, s3):
    def misbehave(request):
        requests.append(request.path)
        if "partNumber=2" in request.path:
            return 403, error_body("QuotaExceeded")
        return (503, error_body("SlowDown")) if len(requests) <= 4 else None

    requests = []
    with fake_server(proxy_to(s3, misbehave)) as port:
        variables = s3.variables | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        with connected(operator, variables) as cluster:
            cluster.submit(write, "s3://data/kept", b"old").result()
            with pytest.raises(tf.errors.PermissionDeniedError, match="s3://data/kept: QuotaExc"):
                cluster.submit(write, "s3://data/kept", b"n" * 30 * MIB).result()
    assert s3.curl("kept") == b"old"
    assert s3.listed("kept", "uploads=") == []


@pytest.mark.parametrize(
    ("url", "variables", "message"),
    [
        ("s3://data/absent", {}, "there is no such object"),
        ("s3://absent/key", {}, "NoSuchBucket"),
        ("s3://data/ready", {"AWS_SECRET_ACCESS_KEY": SECRET + "!"}, "SignatureDoesNotMatch"),
        ("s3://data/ready", {"AWS_ACCESS_KEY_ID": "nobody"}, "InvalidAccessKeyId"),
        ("s3:///key", {}, "expected s3://BUCKET/KEY"),
        ("s3://data/ready", None, "the server stalled"),
    ],
)
def test_an_error_names_the_url_and_the_cause(operator, s3, url, variables, message):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        if variables is None:
            variables = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        with connected(operator, s3.variables | variables) as cluster:
            began = time.monotonic()
            error = cluster.submit(read, url).exception()
    print(f"it failed after {time.monotonic() - began:.1f} s")
    assert f"{url}: {message}" in str(error)
    assert SECRET not in str(error)


def test_https_is_verified(operator, s3, tmp_path):
    files = Authority(tmp_path).issue(extension="subjectAltName=IP:127.0.0.1")
    context = trusting(files, ssl.PROTOCOL_TLS_SERVER)
    with fake_server(proxy_to(s3, lambda _: None), context) as port:
        variables = s3.variables | {"AWS_ENDPOINT_URL": f"https://127.0.0.1:{port}"}
        operator.add("wary", 0, **variables)
        with connected(operator, variables | {"AWS_CA_BUNDLE": str(files / "ca.crt")}) as cluster:
            assert cluster.submit(read, "s3://data/ready").result() == "yes"
            refusal = cluster.submit(read, "s3://data/ready", job="wary").exception()
    assert "certificate" in str(refusal)


def test_a_web_identity_is_exchanged_for_keys(tmp_path):
    """The SDK dials AWS's own name for this, so the test runs in a network of its own."""
    program = ROOT / "tests/support/programs/web_identity.py"
    package = {"PYTHONPATH": f"{ROOT}/python:{ROOT}/tests", "PATH": os.environ["PATH"]}
    command = ["unshare", "--net", "--mount", sys.executable, program, tmp_path]
    seen = json.loads(subprocess.check_output(command, env=NO_CLOUD | package))
    assert seen == {"token": "a-web-token", "key": "exchanged", "session": "a-session"}


def test_a_checkpoint_outlives_ps(operator, s3):
    model = noisy()
    with connected(operator, s3.variables, "ps", "worker") as cluster:
        step = tf.Variable(7)
        with pytest.raises(tf.errors.NotFoundError):
            cluster.restore("s3://data/saved/one", [step])
        cluster.save("s3://data/saved/one", {"step": step})
        cluster.save("s3://data/saved/model", model.variables)
        assert s3.listed("saved/one") == ["saved/one.data-00000-of-00001", "saved/one.index"]
        operator.workers["ps", 0].kill()
        operator.add("ps", 0, **s3.variables)
        connection = cluster._connection
        wait_until(lambda: connection._member.reconciler.joined == {*connection.membership.states})
        wait_until(lambda: cluster.submit(read, "s3://data/ready", job="ps").result())
        step, expected = tf.Variable(0), bytes_of(model)
        model.set_weights([it + 1 for it in model.get_weights()])
        cluster.restore("s3://data/saved/one", {"step": step})
        cluster.restore("s3://data/saved/model", model.variables)
        assert (step.numpy(), bytes_of(model)) == (7, expected)
        with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
            cluster.restore("s3://data/saved/one", {"step": tf.Variable([1, 2])})


def write_records(url, count, bad_row=-1, compression=None):
    def record(row):
        with tf.control_dependencies([tf.debugging.assert_none_equal(row, np.int64(bad_row))]):
            return tf.strings.as_string(row, width=1000)

    rows = tf.data.Dataset.range(count).map(record)
    tf.data.experimental.TFRecordWriter(url, compression).write(rows)
    return True


@pytest.mark.parametrize("count", [10, pytest.param(10_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("way", ["in a function", "op by op"])
def test_no_failed_write_of_records_changes_an_object_or_succeeds(operator, s3, way, count):
    def deny(request):
        is_last = (request.command == "POST" and "uploadId" in request.path) or count == 10
        return (403, error_body("AccessDenied")) if denying and is_last else None

    def write(*arguments):
        if way == "in a function":
            return cluster.submit(tf.function(lambda: write_records(url, *arguments))).result()
        with tf.device(cluster.devices(at_least=1)[0]):
            write_records(url, *arguments)
            tf.test.experimental.sync_devices()

    url, denying = f"s3://data/{(key := f'written/{count}')}", False
    with fake_server(proxy_to(s3, deny)) as port:
        variables = s3.variables | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        with connected(operator, variables) as cluster:
            write(count + 1)
            assert len(old := s3.curl(key)) == 1016 * (count + 1)
            for compression in (None, "GZIP"):
                with pytest.raises(tf.errors.InvalidArgumentError):
                    write(count, count - 1, compression)
            denying = True
            with pytest.raises(tf.errors.PermissionDeniedError, match=f"{url}: AccessDenied"):
                write(count)
    assert s3.curl(key) == old


def test_a_write_of_records_that_is_cancelled_changes_no_object(operator, s3):
    def hold(request):
        if "partNumber=1" in request.path:
            has_begun.set()
        if request.command == "DELETE" or (
            "uploadId" in request.path and request.command == "POST"
        ):
            endings.append(request.command)

    has_begun, endings = threading.Event(), []
    s3.put("cancelled", b"old")
    with fake_server(proxy_to(s3, hold)) as port:
        variables = s3.variables | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        with connected(operator, variables) as cluster:
            cluster.submit(tf.function(lambda: write_records("s3://data/cancelled", 10**7)))
            assert has_begun.wait(60)
            cluster.close(wait=False)
            assert wait_until(lambda: endings, 60) == ["DELETE"]
    assert s3.curl("cancelled") == b"old"


def test_bodies_have_the_checksum_that_object_lock_asks_for(operator, s3):
    def check(request):
        if request.command == "PUT":
            digest = base64.b64encode(hashlib.md5(request.body).digest()).decode()
            seen.append((len(request.body), request.headers["Content-MD5"] == digest))

    seen = []
    with fake_server(proxy_to(s3, check)) as port:
        variables = s3.variables | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        with connected(operator, variables) as cluster:
            for size in (0, 17 * MIB):
                cluster.submit(write, "s3://data/locked", b"n" * size).result()
    assert seen == [(0, True), (8 * MIB, True), (8 * MIB, True), (MIB, True)]


@pytest.mark.full
@pytest.mark.parametrize("variables", [1, 3])
@pytest.mark.parametrize("cut", ["denied", "killed"])
def test_a_save_that_is_cut_at_any_request_leaves_a_checkpoint(
    operator, s3, cut, variables, still_alive
):
    def count_down(request):
        nonlocal left
        left -= 1
        if left < 0:
            if cut == "killed" and left == -1:
                operator.workers["worker", 0].kill()
                # The save is run again there, and denied. A worker ends with its starter's thread.
                starter.submit(operator.add, "worker", 0, **settings).result()
            return 403, error_body("AccessDenied")

    def save(value, requests):
        """Returns whether it had all the requests that it needs."""
        nonlocal left
        for it in state:
            it.assign(value)
        left = requests
        with (
            tensor_operator.connect("demo", gateway=operator.address) as cluster,
            suppress(tf.errors.OpError),
        ):
            cluster.save(prefix, state)
            assert restored() == {value}
        is_whole, left = left >= 0, math.inf
        return is_whole

    def restored():
        """TensorFlow's own reader takes it, from what is in the bucket."""
        with tempfile.TemporaryDirectory() as folder:
            for key in s3.listed(f"{name}/"):
                if re.search(r"\]\.(index|data-\d+-of-\d+)$", key):
                    content = s3.curl(urllib.parse.quote(key))
                    Path(folder, "it" + key.rpartition("]")[2]).write_bytes(content)
            return {tf.train.load_variable(f"{folder}/it", str(at)) for at in range(variables)}

    left, state = math.inf, [tf.Variable(0) for _ in range(variables)]
    prefix = f"s3://data/{(name := f'{cut}-{variables}')}/model[1]"
    with fake_server(proxy_to(s3, count_down)) as port, ThreadPoolExecutor(1) as starter:
        settings = s3.variables | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        operator.add("worker", 0, **settings)
        assert save(0, math.inf)
        last, values = 0, itertools.count(1)
        for _ in ("from one file to two", "and back"):
            for requests in itertools.count():
                still_alive()
                is_whole = save(value := next(values), requests)
                found = restored()
                assert found in ({last}, {value})
                if is_whole:
                    assert requests > 5 and found == {value}
                    last = value
                    break
                if found == {value}:  # It got as far as the index, so we go back to before that.
                    assert save(last, math.inf)


def test_no_save_touches_a_file_that_the_present_index_leads_to(operator, s3):
    """The test above, which is slow, cuts a save at each of its requests."""

    def note(request):
        if request.command in ("PUT", "DELETE") and re.search(
            r"model\.(index|data.*\d)$", request.path
        ):
            written.append(request.path.rpartition("/model.")[2])

    written = []
    with fake_server(proxy_to(s3, note)) as port:
        settings = s3.variables | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        with connected(operator, settings) as cluster:
            for value in range(3):
                cluster.save("s3://data/turns/model", tf.Variable(value))
    final = [it for it in written if "tempstate" not in it]
    one, two = ["data-00000-of-00001"], ["data-00000-of-00002", "data-00001-of-00002"]
    assert final[:2] == final[5:] == [*one, "index"]
    assert (sorted(final[2:4]), final[4]) == (two, "index")


def test_a_doubled_slash_names_the_same_checkpoint(operator, s3):
    saved = tf.Variable(1.0)
    with connected(operator, s3.variables) as cluster:
        for value in (2.0, 3.0):
            saved.assign(value)
            cluster.save("s3://data/runs//first/weights", [saved])
        for prefix in ("s3://data/runs//first/weights", Path("s3://data/runs/first/weights")):
            saved.assign(0.0)
            cluster.restore(prefix, saved)
            assert saved.numpy() == 3.0


def test_a_model_is_saved_to_our_disk_with_its_optimizer(operator, tmp_path, monkeypatch):
    """The cluster has no task, so none can have a part in this."""
    monkeypatch.chdir(tmp_path)
    trained, fresh = classifier(), classifier()
    with tensor_operator.connect("demo", gateway=operator.address) as cluster:
        cluster.save("bare", trained.variables)
        cluster.restore("bare", classifier())
        for _ in range(3):
            trained.fit(X, LABELS, verbose=0)
            cluster.save(Path("new/model"), trained)
            cluster.restore(f"file://{tmp_path}/new/model", fresh)
            for ours, theirs in zip(
                *(it.variables + it.optimizer.variables for it in (fresh, trained)), strict=True
            ):
                np.testing.assert_array_equal(ours, theirs)
        weight = trained.weights[0]
        for variables, kind, message in [
            ({"": weight}, ValueError, "a name of its own, which '' is not"),
            ({1: weight, "1": weight}, ValueError, "which '1' is not"),
            ([weight, np.ones(2)], TypeError, r"variables\[1\] is no variable, but ndarray"),
            (None, TypeError, "not NoneType"),
            (keras.layers.Dense(1), ValueError, "must be built first"),
        ]:
            with pytest.raises(kind, match=message):
                cluster.save("s3://data/never", variables)
        with pytest.raises(tf.errors.NotFoundError):
            cluster.restore("absent", fresh)


@pytest.fixture(scope="module")
def records(s3, tmp_path_factory):
    """Files of unequal length, two of which make up 20 rows."""
    rows = np.column_stack([X, LABELS, WEIGHTS]).astype("float32")
    urls = []
    for number, part in enumerate(np.split(rows, [7, 20, 31, 40])):
        path = tmp_path_factory.mktemp("records") / "file"
        with tf.io.TFRecordWriter(str(path)) as writer:
            for row in part:
                writer.write(row.tobytes())
        s3.put(f"records/{number}", path.read_bytes())
        urls.append(f"s3://data/records/{number}")
    return tf.constant(urls).numpy()


def load(urls):
    records = tf.data.TFRecordDataset(urls, buffer_size=2**16).batch(100).get_single_element()
    rows = tf.reshape(tf.io.decode_raw(records, tf.float32), [-1, 8])
    return rows[:, :6], rows[:, 6], rows[:, 7]


@pytest.mark.parametrize("steps", [1, pytest.param(3, marks=pytest.mark.full)])
def test_fit_on_loaded_rows_gives_what_keras_gives_on_the_rows(operator, s3, records, steps):
    compiled = {
        "loss": keras.losses.SparseCategoricalCrossentropy(reduction="mean_with_sample_weight")
    }
    local, remote = (classifier(steps_per_execution=steps, **compiled) for _ in range(2))
    options = {"epochs": 2, "shuffle": False, "verbose": 0}
    expected = local.fit(X, LABELS, 20, sample_weight=WEIGHTS, **options).history
    with connected(operator, s3.variables, "ps", "worker") as cluster:
        found = cluster.fit(remote, records, batch_size=2, load=load, **options).history
        fetched = operator.workers["worker", 0].metric(FETCHED)
        scores = cluster.evaluate(remote, records.astype(str), batch_size=2, load=load, verbose=0)
        predicted = cluster.predict(remote, records, batch_size=2, load=load, verbose=0)
        assert operator.workers["worker", 0].metric(FETCHED) == fetched == len(X) * (32 + 16)
        with pytest.raises(ValueError, match="load must return dense tensors"):
            cluster.fit(remote, records, load=tf.strings.split, verbose=0)
    for ours, theirs in [
        *zip(state_of(remote), state_of(local), strict=True),
        *((found[name], expected[name]) for name in expected),
        (scores, local.evaluate(X, LABELS, 20, sample_weight=WEIGHTS, verbose=0)),
        (predicted, local.predict(X, verbose=0)),
    ]:
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_file_that_load_fails_on_is_named(operator, s3, records):
    s3.put("records/empty", b"")
    urls, options = (
        np.array([*records[:2], b"s3://data/records/empty"]),
        {"load": load, "verbose": 0},
    )
    named = "^on the rows s3://data/records/empty: "
    with connected(operator, s3.variables) as cluster:
        with pytest.raises(tf.errors.InvalidArgumentError, match=named):
            cluster.fit(classifier(), urls, batch_size=3, **options)
        with pytest.raises(tf.errors.InvalidArgumentError, match=named):
            cluster.predict(classifier(), urls, batch_size=2, **options)


@pytest.mark.full
def test_a_server_that_restarts_during_an_epoch_loses_nothing(operator, s3, records):
    def restart(batch, logs):
        if batch == 0 and not restarts:
            s3.process.send_signal(signal.SIGKILL)
            s3.process.wait()
            restarts.append(s3.start())

    calm, disturbed, restarts = noisy(), noisy(), []
    options = {"batch_size": 2, "load": load, "shuffle": False, "verbose": 0}
    with connected(operator, s3.variables | {"TENSOR_BLOCK_CACHE_MIB": "0"}) as cluster:
        cluster.fit(calm, records, **options)
        callback = keras.callbacks.LambdaCallback(on_train_batch_end=restart)
        cluster.fit(disturbed, records, callbacks=[callback], **options)
    assert restarts
    assert bytes_of(disturbed) == bytes_of(calm)
