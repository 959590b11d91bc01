"""Runs the items of pure functions, which at most read the client's variables, in sessions.

Each worker has a session, with the functions that it has been asked to run, and copies of what
they read. An item is then one request.
"""

import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import cast

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.node_def_pb2 import NodeDef

from .._change_lock import change_lock
from .._gateway.membership import Task
from .._graph.captures import READERS, Capture
from .._graph.nodes import Tensor
from .._graph.private import calls_python, op_definition
from .._graph.tracing import captures_of, library_of
from .._packing import Nest, Spec, Stacks, leaves, rebuild
from .._scheduling.events import Chunking, Failure
from .._tensorflow import CLIENT_DEVICE, CLIENT_JOB, ConcreteFunction, is_local
from .channel import Call, Channel, SessionLostError
from .hooks import touch
from .master import Contents, Session
from .messages import MOST_BYTES
from .registry import TaskRegistry
from .resources import Part, Resource, in_messages, is_copyable, resource_for

# A session is made anew once it has this many bytes that no function needs, as a graph only grows.
_MOST_GARBAGE_BYTES = 128 * 2**20
_FUNCTION_BYTES = 4 * 2**20  # This is roughly what a worker keeps for a function.
_CLOSE_SECONDS = 2
_JOB = re.compile(r"/job:([^/]+)")


def is_pure(concrete: ConcreteFunction) -> bool:
    """Whether a function needs nothing of this process but copies, and names no task."""
    if not all(map(is_local, concrete.captured_inputs)):
        return False
    library = library_of(concrete)
    nodes = (node for function in library.values() for node in function.node_def)
    captures = captures_of(concrete, library)
    can_copy = all(is_copyable(it) and not it.is_written for it in captures)
    return can_copy and all(map(_runs_anywhere, nodes))


def _runs_anywhere(node: NodeDef) -> bool:
    # Other functions may count on finding a resource that has a name.
    if calls_python([node.op]) or ("shared_name" in node.attr and node.attr["shared_name"].s):
        return False
    if not (job := _JOB.match(node.device)):
        return True
    # TensorFlow itself puts a lookup beside its variable or table.
    has_effect = op_definition(node.op).is_stateful and node.op not in READERS
    return job[1] == CLIENT_JOB and not has_effect


class _Copy:
    """A resource that functions read, with a version that counts the program's changes to it."""

    def __init__(self, capture: Capture) -> None:
        self.resource, self._version, self._lock = resource_for(capture), 0, threading.Lock()

    def latest(self) -> tuple[int, Contents]:
        with self._lock:
            self._version += self.resource.has_changed()
            return self._version, self.resource.contents


class _Graph:
    """A trace of a function of plain tensors, as a session needs it."""

    def __init__(
        self,
        body: Callable[..., Nest],
        specs: Sequence[tf.TensorSpec],
        copy: Callable[[Capture], _Copy],
    ) -> None:
        with change_lock:
            concrete = tf.function(body, autograph=False).get_concrete_function(*specs)
        self.name, self.library = concrete.function_def.signature.name, library_of(concrete)
        for node in (it for function in self.library.values() for it in function.node_def):
            node.device = "" if _JOB.match(node.device) else node.device
        self.copies = [copy(it) for it in captures_of(concrete, self.library)]
        self.arguments = [it.dtype for it in specs]
        self.types = [[it.dtype for it in each] for each in (concrete.inputs, concrete.outputs)]


class _WorkerSession:
    """A session on one worker, and what has been sent to it."""

    def __init__(self, channel: Channel) -> None:
        self.channel, self.session, self.users = channel, Session([channel]), 0
        self._lock = threading.Lock()
        self._nodes = weakref.WeakKeyDictionary[_Graph, dict[str, tuple[list[Tensor], str]]]()
        self._versions = weakref.WeakKeyDictionary[_Copy, dict[str, int]]()
        self._sizes: list[tuple[weakref.ref[object], int]] = []

    def should_renew_for(self, graph: _Graph) -> bool:
        sizes = [] if graph in self._nodes else self._sizes
        return sum(size for it, size in sizes if it() is None) > _MOST_GARBAGE_BYTES

    def start(self, graph: _Graph, task: Task, arguments: Contents) -> Call[Contents]:
        session, device = self.session, self.session.device(task)
        with self._lock:
            self._refresh(graph.copies, device)
            if device not in self._nodes.setdefault(graph, {}):
                self._nodes[graph][device] = self._add(graph, device)
            given, call = self._nodes[graph][device]
            results = [Tensor(call, at) for at in range(len(graph.types[1]))]
            request = session.request(dict(zip(given, arguments, strict=True)), results, [call])
        return session.run(request)

    def _add(self, graph: _Graph, device: str) -> tuple[list[Tensor], str]:
        build = self.session.builder
        build.library |= graph.library
        given = [self.session.placeholder(it, device) for it in graph.arguments]
        inputs = [*given, *(it.resource.used(build, device) for it in graph.copies)]
        types = [AttrValue(list={"type": [it.as_datatype_enum for it in on]}) for on in graph.types]
        attr = {"Tin": types[0], "Tout": types[1], "f": AttrValue(func={"name": graph.name})}
        self._sizes.append((weakref.ref(graph), _FUNCTION_BYTES))
        call = build.add("StatefulPartitionedCall", inputs, device, name="", after=(), **attr)
        return given, call.node

    def _refresh(self, copies: Sequence[_Copy], device: str) -> None:
        stale: dict[Resource, tuple[_Copy, int, Contents]] = {}
        for copy in copies:
            version, contents = copy.latest()
            if copy not in self._versions:
                self._sizes.append((weakref.ref(copy), copy.resource.size))
            if self._versions.setdefault(copy, {}).get(device) != version:
                stale[copy.resource] = copy, version, contents
        for group in in_messages(Part(it, 0) for it in stale):
            feeds, targets = dict[Tensor, np.ndarray](), []
            for resource, _ in group:
                given, target = self._uploader(resource, device)
                feeds |= zip(given, stale[resource][2], strict=True)
                targets.append(target)
            self.session.run(self.session.request(feeds, [], targets)).result()
        for copy, version, _ in stale.values():
            self._versions[copy][device] = version

    def _uploader(self, resource: Resource, device: str) -> tuple[list[Tensor], str]:
        def build() -> tuple[list[Tensor], str]:
            given = [self.session.placeholder(it, device) for it in resource.dtypes]
            return given, resource.writer(self.session.builder, device, resource.name, given)

        return self.session.once((resource.name, device), build)


class PureSessions:
    """One connection's sessions for pure functions. Thread-safe."""

    def __init__(self, registry: TaskRegistry) -> None:
        self._registry, self._lock = registry, threading.Lock()
        self._by_task: dict[Task, _WorkerSession] = {}
        self._copies = weakref.WeakValueDictionary[int, _Copy]()

    def copy_of(self, capture: Capture) -> _Copy:
        with self._lock:
            if (copy := self._copies.get(id(capture.handle))) is None:
                self._copies[id(capture.handle)] = copy = _Copy(capture)
            return copy

    def run(self, graph: _Graph, task: Task, arguments: Contents) -> Contents:
        with self._using(task, graph) as worker:
            try:
                return worker.start(graph, task, arguments).result()
            except tf.errors.OpError as error:
                raise self._registry.explained(error, task) from None

    def close(self) -> None:
        with self._lock:
            calls = [it.session.close(gracefully=not it.users) for it in self._by_task.values()]
            self._by_task = {}
        deadline = time.monotonic() + _CLOSE_SECONDS
        for call in filter(None, calls):
            call.is_done_within(max(0, deadline - time.monotonic()))

    @contextmanager
    def _using(self, task: Task, graph: _Graph) -> Iterator[_WorkerSession]:
        """Lends a worker's session. One that is replaced is closed when its last call ends."""
        channel = self._registry.channel(task)
        with self._lock:
            old = self._by_task.get(task)
            if old is None or old.channel is not channel or old.should_renew_for(graph):
                self._by_task = {
                    it: on for it, on in self._by_task.items() if self._registry.is_living(it)
                }
                self._by_task[task] = _WorkerSession(channel)
                if old and not old.users:
                    old.session.close(gracefully=True)
            worker = self._by_task[task]
            worker.users += 1
        is_broken = False
        try:
            yield worker
        except Exception as error:
            is_broken = isinstance(error, SessionLostError) or worker.session.is_broken
            raise
        finally:
            with self._lock:
                worker.users -= 1
                if is_broken and self._by_task.get(task) is worker:
                    del self._by_task[task]
                if not worker.users and self._by_task.get(task) is not worker:
                    worker.session.close(gracefully=not is_broken)


class PureRunner:
    """Runs a function of plain tensors with these specs, which returns `results`."""

    is_joined = False

    def __init__(
        self,
        sessions: PureSessions,
        body: Callable[..., Nest],
        specs: Sequence[tf.TensorSpec],
        results: Spec,
        *,
        may_chunk: bool,
    ) -> None:
        self._sessions, self._body, self.specs, self._results = sessions, body, specs, results
        self._types = [it.dtype for it in leaves(results)]
        self._given, self._returned = Stacks(specs), Stacks(leaves(results))
        self._single = _Graph(self._one, self._given.specs, sessions.copy_of)
        self.chunking = Chunking() if may_chunk and specs and self._types else None

    def prepare(self, arrays: Sequence[np.ndarray]) -> Contents:
        for copy in self._single.copies:
            touch(copy.resource.handle)  # A training that is under way may have it.
        return list(arrays)

    def run(self, task: Task, arguments: Sequence[object]) -> list[object]:
        items = cast(Sequence[Contents], arguments)
        if items[1:]:
            columns = [*map(np.stack, zip(*items, strict=True))]
            stacked = self._sessions.run(self._several, task, columns)
            rows = [list(it) for it in zip(*map(_rows_of, stacked), strict=True)]
        else:
            stacked = self._sessions.run(
                self._single, task, self._given.stacked(items[0], np.array)
            )
            rows = [self._returned.unstacked(stacked, _rows_of)]
        with tf.device(CLIENT_DEVICE):
            return [rebuild(self._results, [*map(tf.constant, it, self._types)]) for it in rows]

    def classify(self, error: Exception) -> Failure:
        return Failure.UNREACHABLE if isinstance(error, SessionLostError) else Failure.OWN

    def _one(self, *stacks: tf.Tensor) -> list[tf.Tensor]:
        results = leaves(self._body(*self._given.unstacked(stacks, tf.unstack)))
        return self._returned.stacked(_within_limit(results), tf.stack)

    @cached_property
    def _several(self) -> _Graph:
        def each(*stacked: tf.Tensor) -> Nest:
            return tf.map_fn(
                lambda it: leaves(self._body(*it)),
                stacked,
                fn_output_signature=self._types,
                parallel_iterations=1,
            )

        specs = [tf.TensorSpec([None, *it.shape], it.dtype) for it in self.specs]
        return _Graph(each, specs, self._sessions.copy_of)


def _rows_of(array: np.ndarray) -> Contents:
    """An array's rows, each an array: TensorFlow would cache the tensor of a number for good."""
    return [array[at, ...] for at in range(len(array))]


def _within_limit(results: list[tf.Tensor]) -> list[tf.Tensor]:
    """The same results, behind an assertion that they are small enough to send."""
    if all(it.dtype != tf.string and it.shape.is_fully_defined() for it in results):
        return results  # `Tracer` has checked their sizes.
    sizes = [
        tf.reduce_sum(tf.cast(tf.strings.length(it), tf.int64))
        if it.dtype == tf.string
        else tf.size(it, tf.int64) * it.dtype.size
        for it in results
    ]
    words = f"an item's result may have {MOST_BYTES} bytes at most, and this one has"
    tf.raw_ops.Assert(condition=(total := tf.add_n(sizes)) <= MOST_BYTES, data=[words, total])
    return results
