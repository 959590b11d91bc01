"""A session of TensorFlow's master service, which every worker has, called through grpcio.

`tf.compat.v1.Session` speaks the same protocol, but cannot give up a call to a frozen worker.
"""

import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder
from google.protobuf.message import Message
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.config_pb2 import ConfigProto, OptimizerOptions
from tensorflow.core.protobuf.named_tensor_pb2 import NamedTensorProto

from .._graph.nodes import Tensor
from .._membership import Task
from .._tensorflow import error_for

T = TypeVar("T")
# Protobuf allows a message 2 GiB, and this leaves room for the names in it.
MOST_BYTES = 2**31 - 2**24
_CLOSE_SECONDS = 30
_LOST = (tf.errors.UNAVAILABLE, tf.errors.ABORTED, tf.errors.CANCELLED)
_MASTER = "/tensorflow.MasterService/"
_CHANNEL = {
    "grpc.max_receive_message_length": -1,
    "grpc.keepalive_time_ms": 5000,
    "grpc.keepalive_timeout_ms": 20000,
    "grpc.http2.ping_timeout_ms": 20000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_retries": 0,
}


def _message(name: str, **fields: tuple[int, str]) -> type[Message]:
    """Declares some fields of one of the service's messages, which TensorFlow's wheels lack."""
    kinds = descriptor_pb2.FieldDescriptorProto
    known = {it.__name__: it.DESCRIPTOR for it in (GraphDef, ConfigProto, NamedTensorProto)}
    file = descriptor_pb2.FileDescriptorProto(
        name=f"tensor_operator/{name}.proto",
        package="tensor_operator",
        syntax="proto3",
        dependency=[it.file.name for it in known.values()],
    )
    message = file.message_type.add(name=name)
    for field, (number, declaration) in fields.items():
        *repeated, kind = declaration.split()
        message.field.add(
            name=field,
            number=number,
            label=kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL,
            type=kinds.TYPE_MESSAGE if kind in known else kinds.Type.Value(f"TYPE_{kind.upper()}"),
            type_name=f".{known[kind].full_name}" if kind in known else None,
        )
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    # This is what generated code calls, and so it is in every Protobuf that TensorFlow accepts.
    classes: dict[str, type[Message]] = {}
    builder.BuildTopDescriptorsAndMessages(added, __name__, classes)
    return classes[name]


_Create = _message("Create", graph=(1, "GraphDef"), config=(2, "ConfigProto"), target=(3, "string"))
_Created = _message("Created", handle=(1, "string"), version=(2, "int64"))
_Extend = _message("Extend", handle=(1, "string"), graph=(2, "GraphDef"), version=(3, "int64"))
_Extended = _message("Extended", version=(4, "int64"))
_Run = _message(
    "Run",
    handle=(1, "string"),
    feed=(2, "repeated NamedTensorProto"),
    fetch=(3, "repeated string"),
    target=(4, "repeated string"),
    errors_in_body=(7, "bool"),
)
_Ran = _message(
    "Ran", tensor=(1, "repeated NamedTensorProto"), code=(3, "int32"), error=(4, "string")
)
_Handle = _message("Handle", handle=(1, "string"))


class SessionLostError(Exception):
    """A task of the session, or the way to it, failed. What the session held is gone."""


class Call(Generic[T]):
    """A request under way."""

    def __init__(self, future: grpc.Future, read: Callable[[bytes], T]) -> None:
        self._future, self._read = future, read

    def is_done_within(self, seconds: float) -> bool:
        with suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
            self._future.exception(seconds)
        return bool(self._future.done())

    def result(self) -> T:
        try:
            return self._read(self._future.result())
        except grpc.FutureCancelledError:
            raise SessionLostError("the call was given up") from None
        except grpc.RpcError as error:
            raise _error(error.code().value[0], error.details()) from None


def _error(code: int, message: str) -> Exception:
    return SessionLostError(message) if code in _LOST else error_for(code, message)


class Session:
    """A graph on some tasks, of which the first is the master. Its variables are its own."""

    def __init__(self, tasks: Sequence[Task], proxy: str) -> None:
        self._tasks, self._proxy = list(dict.fromkeys(tasks)), proxy
        # A task drops the sessions of any earlier master that had the same name.
        self._job = f"step_{secrets.token_hex(6)}"
        self._channel = self._open(self._tasks[0])
        self._handle, self._version = "", 0
        self._hold: grpc.Future | None = None

    def device(self, task: Task) -> str:
        kind = "CPU:0" if task.gpu is None else f"GPU:{task.gpu}"
        return f"/job:{self._job}/replica:0/task:{self._tasks.index(task)}/device:{kind}"

    def extend(self, graph: GraphDef) -> Call[None]:
        """Adds nodes to the graph. The first call makes the session."""

        def created(response: bytes) -> None:
            message = _Created.FromString(response)
            self._handle, self._version = message.handle, message.version
            # The master closes the session when this call ends, as it does if this process dies.
            self._hold = _start(
                self._channel, "/tensor.Sessions/Hold", _Handle(handle=self._handle)
            )

        def extended(response: bytes) -> None:
            self._version = _Extended.FromString(response).version

        if not self._handle:
            request = _Create(graph=graph, config=self._config(), target=self._tasks[0].endpoint)
            return Call(_start(self._channel, _MASTER + "CreateSession", request), created)
        request = _Extend(handle=self._handle, graph=graph, version=self._version)
        return Call(_start(self._channel, _MASTER + "ExtendSession", request), extended)

    def run(
        self, feeds: Mapping[Tensor, np.ndarray], fetches: Sequence[Tensor], targets: Sequence[str]
    ) -> Call[list[np.ndarray]]:
        names = [str(it) for it in fetches]
        request = _Run(handle=self._handle, fetch=set(names), target=targets, errors_in_body=True)
        for tensor, value in feeds.items():
            request.feed.add(name=str(tensor), tensor=tf.make_tensor_proto(value))

        def read(response: bytes) -> list[np.ndarray]:
            message = _Ran.FromString(response)
            if message.code:
                raise _error(message.code, message.error)
            values = {it.name: tf.make_ndarray(it.tensor) for it in message.tensor}
            return [values[it] for it in names]

        return Call(_start(self._channel, _MASTER + "RunStep", request), read)

    def close(self, *, is_sound: bool) -> threading.Thread:
        """Ends the calls under way, and frees what the tasks hold, on the thread returned."""
        handle = _Handle(handle=self._handle)

        def free() -> None:
            calls = [(self._channel, _MASTER + "CloseSession")]
            if not is_sound:  # The master may be dead, and then tells nobody.
                self._channel.close()
                calls = [(self._open(self._tasks[0]), calls[0][1])]
                method = "/tensorflow.WorkerService/DeleteWorkerSession"
                calls += [(self._open(it), method) for it in self._tasks[1:]]
            for future in [_start(*it, handle, _CLOSE_SECONDS) for it in calls if self._handle]:
                future.exception()
            for channel, _ in calls:
                channel.close()

        thread = threading.Thread(target=free, name="close-session", daemon=True)
        thread.start()
        return thread

    def _open(self, task: Task) -> grpc.Channel:
        options = _CHANNEL | {"grpc.http_proxy": self._proxy}
        return grpc.insecure_channel(task.endpoint, list(options.items()))

    def _config(self) -> ConfigProto:
        config = ConfigProto(isolate_session_state=True, allow_soft_placement=True)
        endpoints = {at: it.endpoint for at, it in enumerate(self._tasks)}
        config.cluster_def.job.add(name=self._job, tasks=endpoints)
        # TensorFlow's optimizers merge ops that share a device, so rounding would follow placement.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = OptimizerOptions.L0
        return config


def _start(
    channel: grpc.Channel, method: str, request: Message, timeout: float | None = None
) -> grpc.Future:
    return channel.unary_unary(method).future(request.SerializeToString(), timeout)
