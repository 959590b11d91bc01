"""Runs items as calls of TensorFlow's own, under the `tf.device` of a task that has been joined."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from ..._change_lock import change_lock
from ..._gateway.membership import Task
from ..._packing import Nest, is_small, leaves, pack, packed_spec, rebuild, spec_of, unpack
from ..._scheduling.events import Chunking, Failure
from ..._tensorflow import CLIENT_DEVICE, ConcreteFunction, PolymorphicFunction
from ..items import Arguments, is_plain, may_chunk
from ..messages import encode
from .context import classify, for_workers, needs_wrapper, own_executor
from .result_log import ResultLog, run_logged

Explain = Callable[[Exception, Task], Exception]
_TINY_OPERATIONS = 50


def _fetch(value: object) -> object:
    return tf.identity(value) if isinstance(value, tf.Tensor) else value


def _copy(value: tf.Tensor) -> object:
    return tf.identity(value) if is_plain(value) and value.device == CLIENT_DEVICE else value


def _is_tiny(concrete: ConcreteFunction) -> bool:
    """Whether a function computes so little that `ps` spends less on that than on round trips."""
    operations = concrete.graph.get_operations()
    tensors = [it for op in operations for it in op.outputs if it.dtype != tf.resource]
    return (
        len(operations) <= _TINY_OPERATIONS
        and not concrete.graph.as_graph_def().library.function  # It has no loops or calls.
        and all(hasattr(tf.raw_ops, op.type) for op in operations)  # `ps` may lack a plugin.
        and is_small(tensors)
        and len({it.device for it in concrete.captured_inputs if it.dtype == tf.resource}) == 1
        and not needs_wrapper(concrete)
    )


class _JoinedRunner:
    """The base of the runners here, which gives each call its own executor and clear errors."""

    is_joined = True
    chunking: Chunking | None = None

    def __init__(self, explain: Explain) -> None:
        self._explain = explain

    def run(self, task: Task, arguments: Sequence[object]) -> list[object]:
        try:
            with own_executor():
                return self._run(task, arguments)
        except tf.errors.OpError as error:
            raise self._explain(error, task) from None

    def classify(self, error: Exception) -> Failure:
        return classify(error)

    def _run(self, task: Task, arguments: Sequence[object]) -> list[object]:
        raise NotImplementedError


@dataclass
class _Row:
    """An item's serialised arguments, and what is known of it if its shared call has failed."""

    arguments: list[bytes]
    log: ResultLog | None = None
    place: int = 0
    error: Exception | None = None


class _Packed(_JoinedRunner):
    """A runner for one trace of a function, which sends and fetches a single tensor."""

    def __init__(
        self,
        concrete: ConcreteFunction,
        body: Callable[..., Nest],
        specs: Sequence[tf.TensorSpec],
        explain: Explain,
    ) -> None:
        super().__init__(explain)
        self.specs, self._input = specs, packed_spec(specs)
        self._body = lambda packed: pack(body(*leaves(unpack(packed, specs))))
        self._results = spec_of(concrete.structured_outputs)
        self._types = [it.dtype for it in leaves(self._results)]
        self._single = for_workers(self._body, self._input)
        self._several: ConcreteFunction | None = None
        self._state = concrete.variables[0].handle.device if concrete.variables else None
        self._loop_device = self._state if self._state and _is_tiny(concrete) else None
        self._free_logs: list[ResultLog] = []
        self.chunking = Chunking() if may_chunk(concrete, specs) else None

    def prepare(self, arrays: Sequence[np.ndarray]) -> _Row:
        tensors = [TensorProto() for _ in arrays]
        for array, tensor in zip(arrays, tensors, strict=True):
            encode(array, tensor)
        return _Row([it.SerializeToString() for it in tensors])

    def _run(self, task: Task, arguments: Sequence[object]) -> list[object]:
        rows = cast(Sequence[_Row], arguments)
        return self._run_together(task, rows) if rows[1:] else self._run_alone(task, rows[0])

    def _run_alone(self, task: Task, row: _Row) -> list[object]:
        if row.log is not None:
            if row.place < len(done := row.log.close()):
                with tf.device(CLIENT_DEVICE):
                    return [self._parse(done[row.place])]
            if row.place == len(done) and row.error and classify(row.error) is Failure.OWN:
                raise row.error
            row.log = None
        return self._call(task, self._single, row.arguments, 1)

    def _run_together(self, task: Task, rows: Sequence[_Row]) -> list[object]:
        several, arguments = self._several or self._trace_loop(), [row.arguments for row in rows]
        if self._state is None:
            return self._call(task, several, arguments, len(rows))
        try:
            log = self._free_logs.pop()
        except IndexError:
            log = ResultLog(self._state)
        handle, token = log.begin()
        try:
            results = self._call(task, lambda it: several(it, handle, token), arguments, len(rows))
        except Exception as error:
            for place, row in enumerate(rows):
                row.log, row.place, row.error = log, place, error
            raise
        self._free_logs.append(log)
        return results

    def _call(
        self, task: Task, function: Callable[[tf.Tensor], tf.Tensor], arguments: object, count: int
    ) -> list[object]:
        with tf.device(CLIENT_DEVICE):
            packed = tf.constant(arguments, tf.string)
        with tf.device(task.placement):
            result = function(packed)
        with tf.device(CLIENT_DEVICE):
            fetched = tf.identity(result).numpy().reshape(count, len(self._types))
            return [self._parse(row) for row in fetched]

    def _parse(self, row: np.ndarray) -> Nest:
        tensors = [tf.io.parse_tensor(*it) for it in zip(row, self._types, strict=True)]
        return rebuild(self._results, tensors)

    def _run_logged(self, rows: tf.Tensor, log: tf.Tensor, token: tf.Tensor) -> tf.Tensor:
        with tf.device(self._loop_device):
            # A loop takes each step on every task that one of its inputs lies on.
            rows, token = tf.identity(rows), tf.identity(token)
            results = run_logged(self._body, rows, log, token)
        return tf.identity(results)

    def _trace_loop(self) -> ConcreteFunction:
        with change_lock:
            rows = tf.TensorSpec([None, *self._input.shape], tf.string)
            if self._several is None and self._state is None:
                self._several = for_workers(
                    lambda rows: tf.map_fn(self._body, rows, parallel_iterations=1), rows
                )
            elif self._several is None:
                log = tf.TensorSpec([], tf.resource), tf.TensorSpec([], tf.string)
                self._several = for_workers(self._run_logged, rows, *log)
            return self._several


class _Unpacked(_JoinedRunner):
    """A runner for one item, which passes its arguments as they are."""

    def __init__(self, function: ConcreteFunction, arguments: Arguments, explain: Explain) -> None:
        super().__init__(explain)
        self._function, self._arguments, self._was_tried = function, arguments, False

    def _run(self, task: Task, arguments: Sequence[object]) -> list[object]:
        args, kwargs = self._arguments
        if self._was_tried:  # TensorFlow remembers the copy that a failed attempt left on a task.
            with tf.device(CLIENT_DEVICE):
                args, kwargs = tf.nest.map_structure(_copy, self._arguments)
        self._was_tried = True
        with tf.device(task.placement):
            result = self._function(*args, **kwargs)
        with tf.device(CLIENT_DEVICE):  # A result that stayed on the worker would be lost with it.
            return [tf.nest.map_structure(_fetch, result, expand_composites=True)]


class Runners:
    """Makes the runners of a client that has joined. Its caller holds `change_lock`."""

    def __init__(self, explain: Explain) -> None:
        self._explain = explain
        self._wrappers = weakref.WeakKeyDictionary[ConcreteFunction, PolymorphicFunction | None]()

    def packed(
        self, concrete: ConcreteFunction, body: Callable[..., Nest], specs: Sequence[tf.TensorSpec]
    ) -> _Packed | None:
        # Packing gains nothing for one tensor each way, unless it lets items share a call.
        if len(specs) + len(leaves(concrete.structured_outputs)) > 2 or may_chunk(concrete, specs):
            return _Packed(concrete, body, specs, self._explain)
        return None

    def unpacked(self, concrete: ConcreteFunction, arguments: Arguments) -> _Unpacked:
        if concrete not in self._wrappers:
            weak = weakref.proxy(concrete)
            wrapper = for_workers(lambda *args, **kwargs: weak(*args, **kwargs))
            self._wrappers[concrete] = wrapper if needs_wrapper(concrete) else None
        if wrapper := self._wrappers[concrete]:
            concrete = wrapper.get_concrete_function(*arguments[0], **arguments[1])
        return _Unpacked(concrete, arguments, self._explain)
