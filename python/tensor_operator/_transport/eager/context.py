"""TensorFlow's private calls for being a member of its cluster, and the wording of its errors."""

import ctypes
import os
import re
import socket
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core, executor

from ..._errors import ClusterError
from ..._gateway.membership import Task
from ..._graph.private import calls_python, operations
from ..._scheduling.events import Failure
from ..._tensorflow import (
    CLIENT_DEVICE,
    CLIENT_JOB,
    VERSION_FILE,
    ConcreteFunction,
    Function,
    is_local,
)
from . import loopback

_DETERMINISTIC_FLAG = (
    "_ZN6google8protobuf2io17CodedOutputStream36default_serialization_deterministic_E"
)
_KEEPALIVE = (
    "grpc.keepalive_time_ms=5000,grpc.keepalive_timeout_ms=20000,"
    "grpc.http2.ping_timeout_ms=20000,grpc.http2.max_pings_without_data=0"
)
_REGISTERING_CALLS = (
    "TFE_Py_FastPathExecute",
    "TFE_Py_Execute",
    "TFE_ContextAddFunction",
    "TFE_ContextAddFunctionDef",
)
_TASK_BEING_REMOVED = re.compile(r"Client for target \S+ not found")

_server_port: int | None = None
_server_def_lock = threading.RLock()  # Unlike `change_lock`, this is never held during a trace.
_thread = threading.local()
# TensorFlow can crash if its list of remote functions grows while another thread reads it. The
# list moves at each doubling, and so most often when several new tasks are first asked together.
_first_fetch = threading.Lock()


class Environment:
    """Sends TensorFlow's connections through `proxy`, and has them fail rather than hang."""

    def __init__(self, proxy: str, *, fail_fast: bool) -> None:
        values = {
            "grpc_proxy": proxy,
            # TensorFlow also dials itself. This overrides no_proxy, which often lists pods' IPs.
            "no_grpc_proxy": "localhost",
            # Or saving and restoring end by calling every task, and fail if any one is dead.
            "TF_PS_DISABLE_ASYNC_EXECUTOR_GLOBALLY": "True",
        }
        self._before = {name: os.environ.get(name) for name in values}
        os.environ.update(values)
        # These stay for good: TensorFlow still tries its old tasks while it shuts down.
        os.environ["TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE"] = "false"
        os.environ["GRPC_FAIL_FAST"] = "true" if fail_fast else "use_caller"
        os.environ.setdefault("TF_GRPC_DEFAULT_OPTIONS", _KEEPALIVE)

    def restore(self) -> None:
        for name, value in self._before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _server_def(client_address: str, tasks: Iterable[Task]) -> tf.train.ServerDef:
    jobs = {CLIENT_JOB: {0: client_address}}
    for task in tasks:
        jobs.setdefault(task.job, {})[task.index] = task.endpoint
    config = context.context().config
    config.experimental.disable_optimize_for_static_graph = True  # As the C API did to its copy.
    return tf.train.ServerDef(
        cluster=tf.train.ClusterSpec(jobs).as_cluster_def(),
        job_name=CLIENT_JOB,
        protocol="grpc",
        port=_server_port,
        default_session_config=config,
    )


def start_server() -> int:
    """Starts this process's own TensorFlow server, which can never be stopped; returns its port."""
    global _server_port
    if not tf.executing_eagerly():
        raise ClusterError("connect needs eager execution")
    current = context.get_server_def()
    if current is not None and (current.job_name, current.port) != (CLIENT_JOB, _server_port):
        raise ClusterError(
            "TensorFlow is already connected to a cluster, by a strategy or connect_to_cluster;"
            " use another process"
        )
    if _server_port is None:
        with socket.create_server(("", 0)) as spare:
            _server_port = spare.getsockname()[1]
        _serve_on_the_same_devices(_server_def(f"localhost:{_server_port}", []))
        loopback.confine(_server_port)
        for name in _REGISTERING_CALLS:
            setattr(pywrap_tfe, name, _retried_after_change(getattr(pywrap_tfe, name)))
    return _server_port


def context_id() -> int:
    """What tasks know this process by, once its server has started."""
    return int(pywrap_tfe.TFE_GetContextId(context.context()._handle))


def _serve_on_the_same_devices(server_def: tf.train.ServerDef) -> None:
    """Starts the server on the old local devices: on new ones, `assign` would miss old variables.

    TensorFlow keeps the old ones only if the server's config serialises to the same bytes as
    theirs. The config holds a map, whose order is left to chance unless Protobuf is told otherwise.
    """
    could_have_variables = context.context()._initialized
    with tf.device(CLIENT_DEVICE):
        canary = tf.Variable(0)
    deterministic = ctypes.c_bool()
    for library in Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework.*"):
        with suppress(OSError, ValueError):
            deterministic = ctypes.c_bool.in_dll(ctypes.CDLL(str(library)), _DETERMINISTIC_FLAG)
    before, deterministic.value = deterministic.value, True
    try:
        context.set_server_def(server_def)
    finally:
        deterministic.value = before
    canary.assign(1)
    if could_have_variables and canary.numpy() != 1:
        warnings.warn(
            "TensorFlow has replaced its local devices, so `assign` and restoring a checkpoint no"
            " longer change variables made before `connect`; make them afterwards",
            RuntimeWarning,
            stacklevel=1,
        )


def set_tasks(client_address: str, tasks: Iterable[Task]) -> None:
    """Changes the cluster, keeping variables and functions. Overlapping calls crash TensorFlow."""
    with _server_def_lock:
        context.update_server_def(_server_def(client_address, tasks))


def _retried_after_change(call: Callable[..., object]) -> Callable[..., object]:
    """Wraps a call of TensorFlow's so that it is retried once a change of tasks has ended.

    TensorFlow sends each new function to every task, even the one that wraps an op's first use.
    That fails, before anything has run, while a change is removing one of them.
    """

    def retried(*args: object) -> object:
        try:
            return call(*args)
        except (core._NotOkStatusException, tf.errors.InvalidArgumentError) as error:
            if not _TASK_BEING_REMOVED.search(error.message):
                raise
        with _server_def_lock:
            pass  # The op itself may be long, and must not hold up the next change.
        return call(*args)

    return retried


@contextmanager
def own_executor() -> Iterator[None]:
    """Gives one of our threads its own executor, as a change waits for the shared one's ops.

    The thread keeps its executor, as leaving an `executor_scope` would wait for those ops too.
    """
    if not hasattr(_thread, "executor"):
        context.context().executor = _thread.executor = executor.new_executor(enable_async=False)
    try:
        yield
    except BaseException:
        _thread.executor.clear_error()  # Or it would raise the error again when it is deleted.
        raise


def wait_for_shared_executor() -> None:
    """Waits for the remote ops that the program itself has started, with `tf.device`."""
    shared = context.context().executor
    with suppress(tf.errors.OpError):  # The program gets its own errors.
        shared.wait()
    shared.clear_error()


def worker_version(task: Task) -> str | None:
    """A joined task's version of TensorFlow, read without the GIL. None if it is not our worker."""
    with tf.device(CLIENT_DEVICE):
        path = tf.constant(VERSION_FILE)
    try:
        with own_executor():
            with tf.device(task.device):
                version = tf.io.read_file(path)
            with _first_fetch, tf.device(CLIENT_DEVICE):
                return str(tf.identity(version).numpy().decode())
    except tf.errors.NotFoundError:
        return None


def needs_wrapper(concrete: ConcreteFunction) -> bool:
    """Whether a worker can run this function only through `for_workers`.

    A worker runs XLA-compiled functions only from within plain ones, and cannot return a result
    that was computed on the client unless it first takes it over.
    """
    attributes = concrete.function_def.attr
    compiled = "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b
    resources = [it for it in concrete.captured_inputs if it.dtype == tf.resource]
    return compiled or any(map(is_local, resources)) or calls_python(operations(concrete))


def for_workers(body: Callable[..., object], *specs: tf.TensorSpec) -> Function:
    """A `tf.function` whose results stay where it is called. Given specs, it is traced at once."""
    attributes = {"_OutputsOnOpDevice": True}
    function = tf.function(body, autograph=False, experimental_attributes=attributes)
    return function.get_concrete_function(*specs) if specs else function


# These patterns of TensorFlow's messages tell our failures from a function's own errors.
_MESSAGES = {
    # A call that meets a change of the cluster may find its task gone.
    r"Primary device is not remote": Failure.UNREACHABLE,
    r"Unable to find a context_id": Failure.FORGOTTEN,
    # A task says the first to a function's call. This process says the second to a single op.
    r"Unable to find the relevant tensor remote_handle": Failure.TENSOR_MISSING,
    r"Resource input tensor contains an invalid device": Failure.TENSOR_MISSING,
    r"(Op type not registered|Failed to find function) '__inference_": Failure.FUNCTION_MISSING,
    r"'__inference_\S+' is neither a type": Failure.FUNCTION_MISSING,
}


def classify(error: BaseException) -> Failure:
    if not isinstance(error, tf.errors.OpError):
        return Failure.OWN
    for pattern, failure in _MESSAGES.items():
        if re.search(pattern, error.message):
            return failure
    lost = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
    return Failure.UNREACHABLE if isinstance(error, lost) else Failure.OWN
