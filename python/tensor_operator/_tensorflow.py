"""Every use of TensorFlow's private API, and every reliance on its wording, is in this module."""

import ctypes
import enum
import os
import re
import socket
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from . import _loopback
from ._errors import ClusterError
from ._membership import Task

try:
    import tensorflow
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ModuleNotFoundError(
        "tensor_operator needs TensorFlow: pip install tensorflow", name="tensorflow"
    ) from None
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.core.function.polymorphism.function_type import FunctionType
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core, executor
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.framework import errors_impl, op_def_registry
from tensorflow.python.types.core import ConcreteFunction

# The other modules import it from here, so that its absence has one message.
tf: Any = tensorflow

OLDEST, NEWEST = (2, 19), (2, 22)
_SUPPORTED = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
# Under the name that TensorFlow starts with, tensors made before connecting stay usable.
CLIENT_JOB = "localhost"
CLIENT_DEVICE = f"/job:{CLIENT_JOB}/replica:0/task:0/device:CPU:0"
_VERSION_FILE = "ram://tensor-worker/tensorflow-version"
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
_changing = threading.RLock()
_thread = threading.local()
# TensorFlow can crash if its list of remote functions grows while another thread reads it. The
# list moves at each doubling, and so most often when several new tasks are first asked together.
_first_fetch = threading.Lock()


def is_supported(version: str) -> bool:
    return OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST


def check_version(version: str = tf.__version__, module: Any = context) -> None:
    needed = ("context", "get_server_def", "set_server_def", "update_server_def")
    if missing := [name for name in needed if not hasattr(module, name)]:
        raise ClusterError(
            f"TensorFlow {version} lacks {', '.join(missing)}; install one of {_SUPPORTED}"
        )
    if not is_supported(version):
        warnings.warn(
            f"tensor_operator uses private calls of TensorFlow {_SUPPORTED},"
            f" and is untested with {version}",
            RuntimeWarning,
            stacklevel=2,
        )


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


def _server_def(client_address: str, tasks: Iterable[Task]) -> Any:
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
        _loopback.confine(_server_port)
        for name in _REGISTERING_CALLS:
            setattr(pywrap_tfe, name, _outlasting_changes(getattr(pywrap_tfe, name)))
    return _server_port


def context_id() -> int:
    """What tasks know this process by, once its server has started."""
    return int(pywrap_tfe.TFE_GetContextId(context.context()._handle))


def _serve_on_the_same_devices(server_def: Any) -> None:
    """On new devices, `assign` to a variable that was made earlier silently does nothing.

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
    with _changing:
        context.update_server_def(_server_def(client_address, tasks))


def _outlasting_changes(call: Callable[..., Any]) -> Callable[..., Any]:
    """TensorFlow sends each new function to every task, even the one that wraps an op's first use.

    That fails, before anything has run, while a change is removing one of them.
    """

    def outlasting(*args: Any) -> Any:
        try:
            return call(*args)
        except (core._NotOkStatusException, tf.errors.InvalidArgumentError) as error:
            if not _TASK_BEING_REMOVED.search(error.message):
                raise
        with _changing:
            pass  # The op itself may be long, and must not hold up the next change.
        return call(*args)

    return outlasting


def devices_of(tasks: Iterable[Task]) -> dict[Task, list[Task]]:
    """For each joined task, a copy of it for each of its GPUs, or else itself alone."""
    gpus = Counter(
        name.partition("/device:")[0] for name in context.context().devices() if ":GPU:" in name
    )
    return {it: [replace(it, gpu=gpu) for gpu in range(gpus[it.name])] or [it] for it in tasks}


@contextmanager
def own_executor() -> Iterator[None]:
    """For our own threads: a change waits for every op of the executor that threads share.

    The thread keeps its executor, as leaving an `executor_scope` would wait for those ops too.
    """
    if not hasattr(_thread, "executor"):
        context.context().executor = _thread.executor = executor.new_executor(enable_async=False)
    try:
        yield
    except BaseException:
        _thread.executor.clear_error()  # Or it would raise the error again when it is deleted.
        raise


@contextmanager
def apart_from_shared_executor() -> Iterator[None]:
    """For a caller's thread, whose iterators would otherwise wait for whatever any task owes."""
    current = context.context()
    before, own = current.executor, executor.new_executor(enable_async=False)
    current.executor = own
    try:
        yield
    finally:
        current.executor = before
        own.clear_error()


def wait_for_shared_executor() -> None:
    """Waits for the remote ops that the program itself has started, with `tf.device`."""
    shared = context.context().executor
    with suppress(tf.errors.OpError):  # The program gets its own errors.
        shared.wait()
    shared.clear_error()


def worker_version(task: Task) -> str | None:
    """Asks a joined task, without holding the GIL. None if it answers but is not tensor-worker."""
    with tf.device(CLIENT_DEVICE):
        path = tf.constant(_VERSION_FILE)
    try:
        with own_executor():
            with tf.device(task.device):
                version = tf.io.read_file(path)
            with _first_fetch, tf.device(CLIENT_DEVICE):
                return str(tf.identity(version).numpy().decode())
    except tf.errors.NotFoundError:
        return None


def device_is_chosen() -> bool:
    """Whether the caller is inside a `tf.device` scope that names a job or a kind of device."""
    return bool(context.context().device_name)


def operations(concrete: Any) -> set[str]:
    """The types of the ops in a function, and in those that it calls."""
    bodies = [concrete.function_def, *concrete.graph.as_graph_def().library.function]
    return {node.op for body in bodies for node in body.node_def}


def stateful_operations(concrete: Any) -> set[str]:
    definitions = map(op_def_registry.get, operations(concrete))
    return {it.name for it in definitions if it is not None and it.is_stateful}


def needs_wrapper(concrete: Any) -> bool:
    """Whether a worker can run this function only through `for_workers`.

    A worker runs XLA-compiled functions only from within plain ones, and cannot return a result
    that was computed on the client unless it first takes it over.
    """
    attributes = concrete.function_def.attr
    compiled = "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b
    uses_local_state = any(
        captured.dtype == tf.resource and f"/job:{CLIENT_JOB}/" in captured.device
        for captured in concrete.captured_inputs
    )
    return compiled or uses_local_state or any("PyFunc" in op for op in operations(concrete))


def for_workers(body: Callable[..., Any], *specs: Any) -> Any:
    """A `tf.function` whose results stay where it is called. Given specs, it is traced at once."""
    attributes = {"_OutputsOnOpDevice": True}
    function = tf.function(body, autograph=False, experimental_attributes=attributes)
    return function.get_concrete_function(*specs) if specs else function


def for_any_rows(spec: Any) -> Any:
    return spec._unbatch()._batch(None)


def op_definition(op: str) -> OpDef:
    if (definition := op_def_registry.get(op)) is None:
        raise ValueError(f"this program's TensorFlow does not know the op {op}")
    return definition


def definitions_with_shapes(concrete: ConcreteFunction) -> dict[str, FunctionDef]:
    """Copies of a function and of all that it calls, by name, with each output's traced shape."""
    pairs = [(concrete.function_def, concrete.graph)]
    for it in concrete.graph._functions.values():
        pairs.append((it.cached_definition, getattr(it, "_cached_graph", None)))
    library = {}
    for original, graph in pairs:
        library[original.signature.name] = definition = FunctionDef()
        definition.CopyFrom(original)
        operations = {it.name: it for it in graph.get_operations()} if graph else {}
        for node in definition.node_def:
            if node.name in operations:
                shapes = [it.shape.as_proto() for it in operations[node.name].outputs]
                node.attr["_output_shapes"].CopyFrom(AttrValue(list={"shape": shapes}))
    return library


def call_definition(
    name: str,
    added: Iterable[FunctionDef],
    like: ConcreteFunction,
    more_inputs: Sequence[tensorflow.Tensor],
) -> list[tensorflow.Tensor]:
    """In a trace, calls an edited copy of `like`, which has no arguments but what it captured.

    `added` has the copy, and any other functions that are new, each after those that it calls.
    """
    graph = tf.compat.v1.get_default_graph()
    like.add_to_graph(graph)
    for definition in added:
        graph._add_function(atomic_function.from_function_def(definition, FunctionType([])))
    for variable in like.variables:
        graph.watch_variable(variable)
    outputs = tf.raw_ops.StatefulPartitionedCall(
        args=[*like.captured_inputs, *more_inputs], Tout=[it.dtype for it in like.outputs], f=name
    )
    for at, it in enumerate(like.outputs):
        outputs[at].set_shape(it.shape)
    return list(outputs) if like.outputs else []


def variable_spec(handle: tensorflow.Tensor) -> tensorflow.TensorSpec | None:
    """What a resource holds, if it is a variable."""
    data = getattr(handle, "_handle_data", None)
    if data is None or len(data.shape_and_type) != 1:
        return None
    return tf.TensorSpec(data.shape_and_type[0].shape, data.shape_and_type[0].dtype)


def view_of(tensor: tensorflow.Tensor) -> np.ndarray:
    """A local tensor's values without a copy. While the view lives, no variable overwrites them."""
    return np.asarray(tensor._numpy(), tensor.dtype.as_numpy_dtype)


def error_for(code: int, message: str) -> Exception:
    """The exception that TensorFlow raises for a status."""
    return errors_impl.exception_type_from_error_code(code)(None, None, message)  # type: ignore[no-any-return]


def era_of_seed() -> object:
    """An object that stays the same until the program sets TensorFlow's seed."""
    return getattr(context.context(), "_rng", None)


def stages_of(dataset: tensorflow.data.Dataset) -> Iterator[ConcreteFunction]:
    """The functions that a dataset calls, such as those given to `map`."""
    yield from (it.function for it in dataset._functions())
    for source in dataset._inputs():
        yield from stages_of(source)


class Failure(enum.Enum):
    OWN = enum.auto()  # The function's fault.
    UNREACHABLE = enum.auto()
    FORGOTTEN = enum.auto()  # A task answers, but no longer knows this client.
    FUNCTION_MISSING = enum.auto()  # It was traced while the task was out of reach.
    TENSOR_MISSING = enum.auto()


_WORDINGS = {
    # A call that meets a change of the cluster may find its task gone.
    Failure.UNREACHABLE: re.compile(r"Primary device is not remote"),
    Failure.FORGOTTEN: re.compile(r"Unable to find a context_id"),
    Failure.TENSOR_MISSING: re.compile(r"Unable to find the relevant tensor remote_handle"),
    Failure.FUNCTION_MISSING: re.compile(
        r"(Op type not registered|Failed to find function) '__inference_"
        r"|'__inference_\S+' is neither a type"
    ),
}


def missing_op(error: BaseException) -> str | None:
    """The name of an op that the task's TensorFlow lacks, if that is the error."""
    found = re.search(r"Op type not registered '(?!__inference_)(\w+)'", str(error))
    return found[1] if found else None


def classify(error: BaseException) -> Failure:
    if not isinstance(error, tf.errors.OpError):
        return Failure.OWN
    for failure, wording in _WORDINGS.items():
        if wording.search(error.message):
            return failure
    lost = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
    return Failure.UNREACHABLE if isinstance(error, lost) else Failure.OWN
