"""tensor-worker as a process, under a real TensorFlow client."""

import re
import signal
import subprocess
import time
import urllib.error

import grpc
import pytest
import tensor_operator
from support.functions import hold
from support.loopback import NO_CLOUD, WORKER, WORKERS_VERSION, get, run_altered_worker, wait_until


def is_ready(worker):
    try:
        return get(worker.metrics_port, "/readyz") == "ok\n"
    except urllib.error.HTTPError:
        return False


@pytest.mark.parametrize("streaming", ["true", "false"])
def test_sigterm_waits_for_a_long_op(operator, tmp_path, monkeypatch, streaming):
    worker = operator.add("worker", 0, TENSOR_CPU_LIMIT_MILLICORES="100")
    with tensor_operator.connect("demo", gateway=operator.address) as cluster:
        monkeypatch.setenv("TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE", streaming)
        future = cluster.submit(hold, f"{tmp_path}/started", f"{tmp_path}/gate")
        wait_until((tmp_path / "started").exists)
        assert is_ready(worker)
        worker.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_ready(worker))
        with pytest.raises(subprocess.TimeoutExpired):
            worker.process.wait(2)
        assert worker.metric("tensor_worker_inflight_requests") >= 1
        assert worker.metric("tensor_worker_idle_seconds") == 0
        (tmp_path / "gate").touch()
        assert future.result() == "done"
        assert worker.process.wait(30) == 0


def test_pings_and_health_checks_are_answered_and_are_not_work(operator):
    worker = operator.add("worker", 0)
    options = [
        ("grpc.enable_http_proxy", 0),
        ("grpc.keepalive_time_ms", 100),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
    ]
    with grpc.insecure_channel(f"127.0.0.1:{worker.port}", options) as channel:
        serving = b"\x08\x01"
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == serving
        assert b"/job:worker" in channel.unary_unary("/tensorflow.WorkerService/GetStatus")(b"")
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        assert next(watch) == serving
        began = time.monotonic()
        wait_until(
            lambda: worker.metric("tensor_worker_idle_seconds") > 2 < time.monotonic() - began
        )
        assert watch.is_active()  # A stock server hangs up at the third ping.
    assert worker.metric("tensor_worker_requests_total") == 1  # Its own priming call.
    assert worker.metric("process_cpu_seconds_total") > 0
    assert 20e6 < worker.metric("process_resident_memory_bytes") < 2e9
    assert f'tensorflow_version="{WORKERS_VERSION}"' in get(worker.metrics_port, "/metrics")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"TENSOR_SERVER_DEF": ""}, "TENSOR_SERVER_DEF is not set"),
        ({"TENSOR_SERVER_DEF": "[1"}, "TENSOR_SERVER_DEF is not a ServerDef"),
        ({"TENSOR_PLUGIN_DIR": "missing"}, "TENSOR_PLUGIN_DIR: cannot list missing"),
        ({"TENSOR_PLUGIN_DIR": "."}, "broken.so"),
    ],
)
def test_a_bad_setting_ends_the_worker_with_its_name(tmp_path, variables, message):
    (tmp_path / "broken.so").write_text("Not a library.")
    valid = '{"cluster":{"job":[{"name":"a","tasks":{"0":"localhost:1"}}]},"jobName":"a"}'
    environment = {**NO_CLOUD, "TENSOR_SERVER_DEF": valid, **variables}
    ended = subprocess.run([WORKER], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 1
    assert message in ended.stderr


@pytest.mark.parametrize(
    ("cpu", "status", "message"),
    [
        ("qemu64", 127, "CPU ISA level is lower than required"),  # The loader sees this by itself.
        ("IvyBridge", 1, "this CPU lacks instructions that TensorFlow needs"),
        ("Haswell", 0, WORKERS_VERSION),
    ],
)
def test_a_cpu_that_is_too_old_gets_a_message(cpu, status, message):
    command = ["qemu-x86_64", "-cpu", cpu, WORKER, "--version"]
    ended = subprocess.run(command, env=NO_CLOUD, capture_output=True, text=True)
    assert ended.returncode == status and message in ended.stdout + ended.stderr


@pytest.mark.parametrize(
    ("name", "patch"),
    [
        ("ThreadPoolDevice12ComputeAsync", "kernel_hooks"),
        ("OpDeterminismRequired", "determinism"),
        ("AsyncNextInternal", "idle_threads"),
        ("OpKernelContext21CtxFailureWithWarning", "record_writes"),
        ("OpKernelContext5inputEi", "strided_filters"),
        ("EEEibPN5Eigen9Allocator", "kernel_threads"),
        ("RunGraphRequest.step_id", "abandoned_steps"),
    ],
)
def test_a_patch_that_would_have_no_effect_ends_the_worker_with_its_name(tmp_path, name, patch):
    """The copy misspells what the patch replaces or reads, as if TensorFlow had renamed it."""
    ended = run_altered_worker(tmp_path, name, name[:-1] + "Z")
    assert ended.returncode == 1 and f"does not take the patch {patch}" in ended.stderr


def test_a_worker_whose_grpc_plugin_is_never_called_ends(tmp_path):
    """The copy asks gRPC for its version where it would add its plugin."""
    add_plugin = re.search(rb"_ZN4grpc13ServerBuilder24InternalAddPlugin\w+", WORKER.read_bytes())
    ended = run_altered_worker(tmp_path, add_plugin[0].decode(), "grpc_version_string")
    assert ended.returncode == 1 and "does not take the patch grpc_hooks" in ended.stderr
