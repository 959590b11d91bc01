"""Turns a function and its arguments into a call that any worker can run."""

import itertools
import re
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorflow.python.types.core import ConcreteFunction, PolymorphicFunction

from ._graph.draws import next_key, with_key
from ._journal import Journal, run_noting
from ._membership import Task
from ._packing import leaves, pack, packed_spec, rebuild, spec_of, unpack
from ._scheduler import Item
from ._tensorflow import (
    CLIENT_DEVICE,
    Failure,
    classify,
    for_workers,
    needs_wrapper,
    own_executor,
    stateful_operations,
    tf,
)

_CONVERTED = (int, float, complex, str, bytes, np.ndarray, np.generic)
# Items go several to a call only while they are this small, and a call ends this soon.
_SMALL_ELEMENTS = 4096
_CHUNK_SECONDS = 0.05
_MAX_CHUNK = 64
_SLIGHT_OPERATIONS = 50
# Other ops with state, such as queues and collectives, may wait for an item of the same call.
_VARIABLE_OR_CONTROL = re.compile(
    r"\w*Variable\w*|Resource\w+|\w*Random\w*|Assert|While|If|Case|StatefulPartitionedCall"
)
# Packing needs a trace for each shape, which a function that takes any shape would soon regret.
_MAX_SHAPES = 4


def _convert(value: Any, dtype: Any = None) -> Any:
    # TensorFlow keeps the tensor of every Python number for good, but not that of a list.
    if isinstance(value, int | float | complex):
        return tf.raw_ops.Squeeze(input=tf.convert_to_tensor([value], dtype))
    return tf.convert_to_tensor(value, dtype)


def _key(function: object) -> Any:
    """What an item's random ops draw from, which follows from its place among the calls."""
    with tf.device(CLIENT_DEVICE):
        return tf.constant(np.array([0, next_key(function)], np.int64))


def _as_tensor(value: Any) -> Any:
    # Left as it is, each new Python value would trace the function again.
    return _convert(value) if isinstance(value, _CONVERTED) else value


def _unless_bool(value: Any) -> Any:
    return value if isinstance(value, bool) else _as_tensor(value)


def _as_specified(value: Any, spec: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(spec, tf.TensorSpec):
        return _convert(value, spec.dtype)
    return tf.nest.map_structure(convert, value)


def _fetch(value: Any) -> Any:
    return tf.identity(value) if isinstance(value, tf.Tensor) else value


def _is_plain(tensor: Any) -> bool:
    return isinstance(tensor, tf.Tensor) and tensor.dtype not in (tf.resource, tf.variant)


def _afresh(value: Any) -> Any:
    return tf.identity(value) if _is_plain(value) and value.device == CLIENT_DEVICE else value


def _is_small(specs: Sequence[Any]) -> bool:
    sizes = [None if it.dtype == tf.string else it.shape.num_elements() for it in specs]
    return None not in sizes and sum(size or 0 for size in sizes) <= _SMALL_ELEMENTS


def _shortcut_for(args: Sequence[Any]) -> tuple[Any, ...] | None:
    """What tells apart the traces for arguments that are all plain numbers or arrays."""
    if all(type(it) in (int, float) or isinstance(it, np.ndarray | np.number) for it in args):
        return tuple((type(it), getattr(it, "shape", ())) for it in args)
    return None


def _may_chunk(concrete: Any, tensors: Sequence[Any]) -> bool:
    """After a failed call, a pure function's items run again, and others' are in the journal."""
    return _is_small(tensors) and (
        not concrete.function_def.signature.is_stateful
        or (
            bool(concrete.variables)
            and all(map(_VARIABLE_OR_CONTROL.fullmatch, stateful_operations(concrete)))
        )
    )


def _is_slight(concrete: Any) -> bool:
    """Whether a function computes so little that `ps` spends less on that than on round trips."""
    operations = concrete.graph.get_operations()
    tensors = [it for op in operations for it in op.outputs if it.dtype != tf.resource]
    return (
        len(operations) <= _SLIGHT_OPERATIONS
        and not concrete.graph.as_graph_def().library.function  # It has no loops or calls.
        and all(hasattr(tf.raw_ops, op.type) for op in operations)  # `ps` may lack a plugin.
        and _is_small(tensors)
        and len({it.device for it in concrete.captured_inputs if it.dtype == tf.resource}) == 1
        and not needs_wrapper(concrete)
    )


def check_function(function: Any) -> None:
    if not isinstance(function, tf.types.experimental.ConcreteFunction) and not hasattr(
        function, "get_concrete_function"
    ):
        raise TypeError(f"workers run graphs, not Python: decorate {function!r} with @tf.function")


@dataclass
class _Row:
    """An item's serialised arguments, and what is known of it if its shared call has failed."""

    arguments: list[bytes]
    journal: Journal | None = None
    place: int = 0
    error: Exception | None = None


class _Packed:
    """One trace of a function, which takes and returns a single tensor."""

    def __init__(self, concrete: Any, arguments: Any, lock: AbstractContextManager[Any]) -> None:
        flat = tf.nest.flatten(arguments, expand_composites=True)
        constants = {at: it for at, it in enumerate(flat) if not isinstance(it, tf.Tensor)}
        inputs = [spec_of(it) for it in flat if isinstance(it, tf.Tensor)]
        shape = tf.nest.map_structure(lambda it: spec_of(it) if tf.is_tensor(it) else it, arguments)
        # Weakly, as this object is kept for as long as the function lives.
        function = self.function = weakref.ref(concrete)
        self.types = [it.dtype for it in inputs]

        def run(packed: Any) -> Any:
            tensors = iter(unpack(packed, inputs))
            count = len(inputs) + len(constants)
            values = [constants[at] if at in constants else next(tensors) for at in range(count)]
            args, kwargs = tf.nest.pack_sequence_as(shape, values, expand_composites=True)
            return pack(function()(*args, **kwargs))  # type: ignore[misc]

        self._body, self._lock = run, lock
        self._input = packed_spec(inputs)
        self._results = spec_of(concrete.structured_outputs)
        self._types = [it.dtype for it in leaves(self._results)]
        self._single = for_workers(run, self._input)
        self._several: Any = None
        self._may_chunk = _may_chunk(concrete, inputs + leaves(self._results))
        self._state = concrete.variables[0].handle.device if concrete.variables else None
        self._loop_device = self._state if self._state and _is_slight(concrete) else None
        self._journals: list[Journal] = []  # These are free.
        self.size = 1

    def item(self, job: str, concrete: Any, tensors: Sequence[Any]) -> Item:
        row = _Row([tf.io.serialize_tensor(it).numpy() for it in tensors])

        def call(task: Task, keeps_alive: Any = concrete) -> Any:
            if row.journal is not None:
                with own_executor():
                    done = row.journal.close()
                if row.place < len(done):
                    with tf.device(CLIENT_DEVICE):
                        return self._parse(done[row.place])
                if row.place == len(done) and row.error and classify(row.error) is Failure.OWN:
                    raise row.error
                row.journal = None
            return self._call(task, self._single, row.arguments, 1)[0]

        return Item(job, call, chunker=self if self._may_chunk else None, row=row)

    def run(self, task: Task, rows: Sequence[_Row]) -> list[Any]:
        self._trace_loop()
        arguments = [row.arguments for row in rows]
        if self._state is None:
            return self._call(task, self._several, arguments, len(rows))
        with own_executor():
            try:
                journal = self._journals.pop()
            except IndexError:
                journal = Journal(self._state)
        handle, token = journal.begin()
        try:
            results = self._call(
                task, lambda packed: self._several(packed, handle, token), arguments, len(rows)
            )
        except Exception as error:
            for place, row in enumerate(rows):
                row.journal, row.place, row.error = journal, place, error
            raise
        self._journals.append(journal)
        return results

    def _call(self, task: Task, function: Any, arguments: Any, count: int) -> list[Any]:
        began = time.monotonic()
        with own_executor():
            with tf.device(CLIENT_DEVICE):
                packed = tf.constant(arguments, tf.string)
            with tf.device(task.placement):
                result = function(packed)
            with tf.device(CLIENT_DEVICE):
                fetched = tf.identity(result).numpy().reshape(count, len(self._types))
                results = [self._parse(row) for row in fetched]
        quick = time.monotonic() - began < _CHUNK_SECONDS
        self.size = min(_MAX_CHUNK, max(self.size, 2 * count)) if quick else count // 2 or 1
        return results

    def _parse(self, row: Any) -> Any:
        tensors = [tf.io.parse_tensor(*it) for it in zip(row, self._types, strict=True)]
        return rebuild(self._results, tensors)

    def _run_noting(self, rows: Any, journal: Any, token: Any) -> Any:
        with tf.device(self._loop_device):
            # A loop takes each step on every task that one of its inputs lies on.
            rows, token = tf.identity(rows), tf.identity(token)
            results = run_noting(self._body, rows, journal, token)
        return tf.identity(results)

    def _trace_loop(self) -> None:
        if self._several is not None:
            return
        with self._lock:
            rows = tf.TensorSpec([None, *self._input.shape], tf.string)
            if self._several is None and self._state is None:
                self._several = for_workers(
                    lambda rows: tf.map_fn(self._body, rows, parallel_iterations=1), rows
                )
            elif self._several is None:
                journal = tf.TensorSpec([], tf.resource), tf.TensorSpec([], tf.string)
                self._several = for_workers(self._run_noting, rows, *journal)


class Tracer:
    """`lock` is held while tracing, as a trace made during a change would miss joining workers."""

    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock
        self._packed: weakref.WeakKeyDictionary[Any, dict[Any, _Packed]] = (
            weakref.WeakKeyDictionary()
        )
        self._wrappers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        # Finding a function's trace takes longer than running a small item does.
        self._shortcuts: weakref.WeakKeyDictionary[Any, dict[Any, _Packed]] = (
            weakref.WeakKeyDictionary()
        )
        self._keyed: weakref.WeakKeyDictionary[ConcreteFunction, PolymorphicFunction | None] = (
            weakref.WeakKeyDictionary()
        )
        self._wants_bool_tensors: weakref.WeakSet[Any] = weakref.WeakSet()

    def bind(self, job: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Item:
        """Traces in the caller's thread, so that tracing errors and new variables arise there."""
        shortcut = None if kwargs else _shortcut_for(args)
        if shortcut and (known := self._shortcuts.get(function, {}).get(shortcut)):
            with tf.device(CLIENT_DEVICE):
                values = [_convert(it) for it in args]
                # The types of Python's numbers depend on their size.
                fits = [it.dtype for it in values] == known.types[-len(values) :]
                if fits and (concrete := known.function()):
                    is_keyed = len(known.types) > len(values)
                    return known.item(
                        job, concrete, [_key(function), *values] if is_keyed else values
                    )
        with self._lock:
            concrete, args, kwargs = self._trace(function, args, kwargs)
            if concrete not in self._keyed:
                self._keyed[concrete] = with_key(concrete)
            if keyed := self._keyed[concrete]:
                args = [_key(function), *args]
                concrete = keyed.get_concrete_function(*args, **kwargs)
            flat = tf.nest.flatten((args, kwargs), expand_composites=True)
            tensors = [it for it in flat if not isinstance(it, bool | None)]
            outputs = leaves(concrete.structured_outputs)
            can_pack = all(map(_is_plain, tensors + outputs)) and all(
                it.device == CLIENT_DEVICE for it in tensors
            )
            # Packing gains nothing for one tensor each way, unless it lets items share a call.
            is_worth = len(tensors) + len(outputs) > 2 or _may_chunk(concrete, tensors + outputs)
            key = (
                tuple((it.dtype, *it.shape) if isinstance(it, tf.Tensor) else it for it in flat)
                if can_pack
                else ()
            )
            traces = self._packed.setdefault(concrete, {})
            if not (can_pack and is_worth and (key in traces or len(traces) < _MAX_SHAPES)):
                return Item(job, self._unpacked_call(concrete, args, kwargs))
            if key not in traces:
                traces[key] = _Packed(concrete, (args, kwargs), self._lock)
            if shortcut and len(tensors) == len(args):
                self._shortcuts.setdefault(function, {})[shortcut] = traces[key]
        with tf.device(CLIENT_DEVICE):
            return traces[key].item(job, concrete, tensors)

    def _trace(self, function: Any, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
        is_concrete = isinstance(function, tf.types.experimental.ConcreteFunction)
        signature = function.structured_input_signature if is_concrete else None
        specs = signature[0] if signature else getattr(function, "input_signature", None) or ()

        def attempt(convert: Callable[[Any], Any]) -> tuple[Any, Any, Any]:
            with tf.device(CLIENT_DEVICE):
                given = [
                    _as_specified(value, specs[at] if at < len(specs) else None, convert)
                    for at, value in enumerate(args)
                ]
                named = tf.nest.map_structure(convert, kwargs)
            concrete = function if is_concrete else function.get_concrete_function(*given, **named)
            return concrete, given, named

        flat = tf.nest.flatten((args, kwargs))
        if not any(isinstance(it, bool) for it in flat) or function in self._wants_bool_tensors:
            return attempt(_as_tensor)
        try:
            return attempt(_unless_bool)
        except (TypeError, AttributeError, ValueError):
            # A bool such as training=True should stay one, but this function takes it for a tensor.
            traced = attempt(_as_tensor)
            self._wants_bool_tensors.add(function)
            return traced

    def _unpacked_call(self, concrete: Any, args: Any, kwargs: Any) -> Callable[[Task], Any]:
        if concrete not in self._wrappers:
            weak = weakref.proxy(concrete)
            self._wrappers[concrete] = needs_wrapper(concrete) and for_workers(
                lambda *args, **kwargs: weak(*args, **kwargs)
            )
        wrapper = self._wrappers[concrete]
        function = wrapper.get_concrete_function(*args, **kwargs) if wrapper else concrete
        attempts = itertools.count()

        @own_executor()
        def call(task: Task, keeps_alive: Any = concrete) -> Any:
            given, named = args, kwargs
            # TensorFlow remembers the copy that a failed attempt left on a task.
            if next(attempts):
                with tf.device(CLIENT_DEVICE):
                    given, named = tf.nest.map_structure(_afresh, (args, kwargs))
            with tf.device(task.placement):
                result = function(*given, **named)
            # A result that stayed on the worker would be lost with it.
            with tf.device(CLIENT_DEVICE):
                return tf.nest.map_structure(_fetch, result, expand_composites=True)

        return call
