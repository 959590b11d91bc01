"""A client of TensorFlow's master service, by which any worker runs a graph on several tasks."""

import re
import secrets
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain
from typing import TypeVar, cast

import numpy as np
import tensorflow as tf
from google.protobuf.message import Message
from tensorflow.core.protobuf.config_pb2 import ConfigProto, OptimizerOptions

from .._gateway.membership import Task
from .._graph.builder import Builder
from .._graph.nodes import Tensor
from .._jax.xla import failing_stablehlo
from .._tensorflow import VERSION_FILE, error_for
from . import messages
from .channel import Call, Channel, Lease, SessionLostError

T = TypeVar("T")
Contents = list[np.ndarray]
Feeds = Mapping[Tensor, np.ndarray]
_CLOSE_SECONDS = 30
_MASTER = "/tensorflow.MasterService/"


def new_job() -> str:
    """A unique job name for a session, as a task drops the sessions of an earlier namesake."""
    return f"step_{secrets.token_hex(6)}"


@dataclass(frozen=True)
class Request:
    """A RunStep message, with the names of the tensors that it fetches."""

    message: Message
    fetches: Sequence[str]

    def read(self, response: Message) -> Contents:
        values = {it.name: messages.decode(it.tensor) for it in response.tensor}
        return [values[it] for it in self.fetches]


class Session:
    """A graph that grows, on some tasks, of which the first is the master.

    Args:
        container: Where its variables are, which other sessions can then use too. Without one,
            they are its own, and TensorFlow may optimize the graph.
        wait: Returns a call's result, and may give up on it.
    """

    def __init__(
        self,
        channels: Sequence[Channel],
        *,
        job: str = "",
        container: str = "",
        wait: Callable[[Call[None]], None] = Call.result,
    ) -> None:
        self.builder = Builder(container=container)
        self._channels, self._job, self._wait = channels, job or new_job(), wait
        self._places = {it.task: at for at, it in enumerate(channels)}
        self._is_shared = bool(container)
        self._built: dict[Hashable, object] = {}
        self._sent: set[str] = set()
        self._handle, self._version = "", 0
        self._leases: list[Lease] = []
        self.is_broken = False  # The master has refused some nodes, which later ones may need.

    def device(self, task: Task) -> str:
        return self.cpu(task) if task.gpu is None else f"{self._name(task)}/device:GPU:{task.gpu}"

    def cpu(self, task: Task) -> str:
        return f"{self._name(task)}/device:CPU:0"

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """Returns what `build` did when this key first came, so that no graph is made twice."""
        if key not in self._built:
            self._built[key] = build()
        return cast(T, self._built[key])

    def placeholder(self, dtype: tf.DType, device: str) -> Tensor:
        return self.builder.add("Placeholder", [], device, dtype=dtype)

    def extend(self, *roots: str) -> None:
        """Sends what the master lacks for these nodes. The first time makes the session."""
        if self._sent.issuperset(roots):
            return
        graph, master = self.builder.take(roots), self._channels[0]
        self._sent.update(roots)
        if not self._handle:
            request = messages.Create(graph=graph, config=self._config())
            request.target, method, response = master.task.endpoint, "Create", messages.Created
        else:
            request = messages.Extend(handle=self._handle, graph=graph, version=self._version)
            method, response = "Extend", messages.Extended
        if graph.node:
            name = f"{_MASTER}{method}Session"
            self.is_broken = True
            self._wait(master.call(name, request, response, self._extended, is_compressed=True))
            self.is_broken = False

    def request(self, feeds: Feeds, fetches: Sequence[Tensor], targets: Sequence[str]) -> Request:
        self.extend(*targets, *(it.node for it in chain(feeds, fetches)))
        names = [str(it) for it in fetches]
        message = messages.Run(handle=self._handle, fetch=set(names), target=targets)
        for tensor, value in feeds.items():
            messages.encode(value, message.feed.add(name=str(tensor)).tensor)
        return Request(message, names)

    def run(self, request: Request) -> Call[Contents]:
        """Starts a run beside any others. Unlike the other methods, this one is thread-safe."""
        return self._channels[0].call(
            f"{_MASTER}RunStep", request.message, messages.Ran, request.read
        )

    def close(self, *, gracefully: bool) -> Call[None] | None:
        """Frees the session: gracefully through its master, or else by ending its leases."""

        def end_leases() -> None:
            for lease in self._leases:
                lease.close()

        if gracefully and self._handle:
            with suppress(SessionLostError):
                closing = self._channels[0].call(
                    f"{_MASTER}CloseSession",
                    messages.Close(handle=self._handle),
                    messages.Empty,
                    lambda _: None,
                    timeout=_CLOSE_SECONDS,
                )
                closing.on_done(lambda _: end_leases())
                return closing
        end_leases()
        return None

    def _name(self, task: Task) -> str:
        return f"/job:{self._job}/replica:0/task:{self._places[task]}"

    def _extended(self, response: Message) -> None:
        self._version = response.version
        if not self._handle:
            self._handle = response.handle
            for at, channel in enumerate(self._channels):
                self._leases.append(channel.hold(handle=self._handle, is_master=at == 0))

    def _config(self) -> ConfigProto:
        config = ConfigProto(isolate_session_state=not self._is_shared, allow_soft_placement=True)
        endpoints = {at: task.endpoint for task, at in self._places.items()}
        config.cluster_def.job.add(name=self._job, tasks=endpoints)
        if self._is_shared:
            config.experimental.share_session_state_in_clusterspec_propagation = True
            # Graph optimizers merge ops that share a device, so rounding would follow placement.
            config.graph_options.rewrite_options.disable_meta_optimizer = True
            config.graph_options.optimizer_options.opt_level = OptimizerOptions.L0
        return config


def explained(error: Exception, channel: Channel) -> Exception:
    """The same error, or a clearer one if the task's TensorFlow cannot run part of a program."""
    if lacking := re.search(r"Op type not registered '(?!__inference_)(\w+)'", str(error)):
        op = lacking[1]
        return error_for(
            tf.errors.NOT_FOUND,
            f"{channel.task.name} has TensorFlow {version_of(channel)} and lacks the op {op},"
            f" which this program uses with TensorFlow {tf.__version__}; give both one version, or"
            " give the worker a plugin for it",
        )
    if isinstance(error, tf.errors.OpError) and (part := failing_stablehlo(error)):
        return error_for(
            error.error_code,
            f"a worker cannot run JAX's {part}; {versions_beside_jax(channel)}: {error.message}",
        )
    return error


def versions_beside_jax(channel: Channel | None) -> str:
    theirs = "no worker is running"
    if channel:
        theirs = f"{channel.task} has TensorFlow {version_of(channel)}"
    return f"this program has JAX {version('jax')}, and {theirs}"


def version_of(channel: Channel) -> str:
    """A task's version of TensorFlow, as words that follow that name."""
    session, theirs = Session([channel]), "of an unknown version"
    device = session.cpu(channel.task)
    name = session.builder.constant(VERSION_FILE, tf.string, device)
    with suppress(SessionLostError, tf.errors.OpError):
        request = session.request({}, [session.builder.add("ReadFile", [name], device)], [])
        theirs = session.run(request).result()[0].item().decode()
    session.close(gracefully=True)
    return theirs
