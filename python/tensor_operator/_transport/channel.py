"""A gRPC channel to one task, through the gateway, and the calls that are under way on it.

It uses grpcio. `tf.compat.v1.Session` speaks the same protocol, but takes its proxy from variables
of the process, and cannot give up a call to a frozen worker.
"""

import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlsplit

import grpc
import tensorflow as tf
from google.protobuf.message import Message

from .._gateway.client import authorization
from .._gateway.membership import Task
from .._tensorflow import error_for
from . import messages
from .kinds import Kind, kind_from

T = TypeVar("T")
_SESSIONS = "/tensor.Sessions/"
_CONTAINERS = "tensor-client-"
_LOST = (tf.errors.UNAVAILABLE, tf.errors.ABORTED, tf.errors.CANCELLED)
_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.max_metadata_size": 2**16,  # An error's message travels as metadata.
    "grpc.keepalive_time_ms": 5000,
    "grpc.keepalive_timeout_ms": 20000,
    "grpc.http2.ping_timeout_ms": 20000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_retries": 0,
    "grpc.enable_http_proxy": 0,
}


class SessionLostError(Exception):
    """A task of the session, or the way to it, failed. What the session held is gone."""


def new_container() -> str:
    """A name for a group of variables, which a task can free all at once."""
    return _CONTAINERS + secrets.token_hex(8)


def _error(code: int, message: str) -> Exception:
    is_missing = code in (tf.errors.NOT_FOUND, tf.errors.FAILED_PRECONDITION)
    is_freed = is_missing and _CONTAINERS in message
    return SessionLostError(message) if code in _LOST or is_freed else error_for(code, message)


@contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise _error(error.code().value[0], error.details()) from None
    except (grpc.FutureCancelledError, StopIteration):
        raise SessionLostError("the call was given up") from None


class Call(Generic[T]):
    """A request under way. `read` makes the result of its response."""

    def __init__(self, read: Callable[[Message], T]) -> None:
        self._response: Future[Message] = Future()
        self._read = read

    def is_done_within(self, seconds: float) -> bool:
        with suppress(futures.TimeoutError):
            self._response.exception(seconds)
        return self._response.done()

    def result(self) -> T:
        return self._read(self._response.result())

    def on_done(self, action: Callable[[bool], object]) -> None:
        """Calls `action` when it ends, with whether it succeeded."""
        self._response.add_done_callback(lambda it: action(it.exception() is None))

    def settle(self, receive: Callable[[], Message]) -> Exception | None:
        """Gives it its response, or else the error that came instead, which it also returns."""
        try:
            with _as_our_errors():
                response = receive()
        except Exception as error:
            self._response.set_exception(error)
            return error
        self._response.set_result(response)
        return None


class Channel:
    """Starts calls, leases and streams on one task. Thread-safe."""

    def __init__(self, task: Task, proxy: str) -> None:
        self.task, url = task, urlsplit(proxy)
        # Given the proxy as such, gRPC would pass it by if `no_proxy` lists the pods' addresses.
        options = _OPTIONS | {
            "grpc.http_connect_server": task.endpoint,
            "grpc.http_connect_headers": f"Proxy-Authorization:{authorization(proxy)}",
        }
        self._channel = grpc.insecure_channel(url.netloc.rpartition("@")[2], [*options.items()])

    def call(
        self,
        method: str,
        request: Message,
        response: type[Message],
        read: Callable[[Message], T],
        *,
        timeout: float | None = None,
        is_compressed: bool = False,
    ) -> Call[T]:
        """Starts a unary call. With a timeout, it also waits that long for a connection."""
        call, compression = Call(read), grpc.Compression.Gzip if is_compressed else None
        with self._open() as channel:
            future = channel.unary_unary(method).future(
                request.SerializeToString(),
                timeout,
                wait_for_ready=timeout is not None,
                compression=compression,
            )

        def receive() -> Message:
            if timeout and future.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                raise SessionLostError(f"{self.task} does not answer")
            return response.FromString(future.result())

        future.add_done_callback(lambda _: call.settle(receive))
        return call

    def hold(self, *, handle: str = "", is_master: bool = False, container: str = "") -> "Lease":
        request = messages.Hold(handle=handle, is_master=is_master, container=container)
        with self._open() as channel:
            call = channel.unary_stream(f"{_SESSIONS}Hold")(request.SerializeToString())
        return Lease(call, container)

    def stream(self) -> "Stream":
        with self._open() as channel:
            return Stream(channel.stream_stream(f"{_SESSIONS}Run"))

    def close(self) -> None:
        self._channel.close()

    @contextmanager
    def _open(self) -> Iterator[grpc.Channel]:
        try:
            yield self._channel
        except ValueError:  # That is how grpcio says that the channel has been closed.
            raise SessionLostError(f"{self.task} is gone") from None


class Grant(NamedTuple):
    """A task's first response to a lease: its free memory, and its kind."""

    free_bytes: int
    kind: Kind


class Lease:
    """An open call that keeps a session, or a container of variables, alive on a task.

    The task frees that when the call ends, so a client that dies leaves nothing behind.
    """

    def __init__(self, call: grpc.Future, container: str) -> None:
        self._call, self.container = call, container
        self.granted = Call(lambda it: Grant(it.free_bytes, kind_from(it.kind)))
        receive = [lambda: messages.Held.FromString(next(call))]
        threading.Thread(target=self.granted.settle, args=receive, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return not self._call.done()

    def close(self) -> None:
        self._call.cancel()


class Stream:
    """RunStep requests that a task runs in order. After one has failed, the rest fail alike."""

    def __init__(self, method: grpc.StreamStreamMultiCallable) -> None:
        self._requests = SimpleQueue[bytes | None]()
        self._responses = method(iter(self._requests.get, None))
        self._calls = deque[Call[object]]()
        self._added = threading.Semaphore(0)
        self.sent_bytes = 0
        threading.Thread(target=self._listen, name="steps", daemon=True).start()

    def enqueue(self, request: Message, read: Callable[[Message], T]) -> Call[T]:
        call = Call(read)
        self._calls.append(call)  # type: ignore[arg-type]
        self._added.release()
        self._requests.put(serialized := request.SerializeToString())
        self.sent_bytes += len(serialized)
        return call

    def close(self) -> None:
        self._responses.cancel()
        self._requests.put(None)
        self._added.release()

    def _listen(self) -> None:
        failure: Exception | None = None

        def receive() -> Message:
            if failure:
                raise failure
            response = messages.Ran.FromString(next(self._responses))
            if response.code:
                raise _error(response.code, response.error)
            return response

        while self._added.acquire() and self._calls:
            failure = self._calls.popleft().settle(receive)
