"""Turns a function and its arguments into an item that any worker can run."""

import re
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from .._change_lock import change_lock
from .._graph.private import stateful_operations
from .._graph.random_keys import next_key, with_key
from .._jax import is_jitted
from .._packing import Nest, Spec, is_small, leaves, rebuild, spec_of
from .._scheduling.scheduler import Runner
from .._tensorflow import (
    CLIENT_DEVICE,
    ConcreteFunction,
    Function,
    PolymorphicFunction,
    is_local,
    view_of,
)
from .messages import check_size, size_of
from .pure import PureRunner, PureSessions, is_pure

Arguments = tuple[Sequence[object], Mapping[str, object]]
_CONVERTED = (int, float, complex, str, bytes, np.ndarray, np.generic)
# Other ops with state, such as queues and collectives, may wait for an item of the same call.
_VARIABLE_OR_CONTROL = re.compile(
    r"\w*Variable\w*|Resource\w+|\w*Random\w*|Assert|While|If|Case|StatefulPartitionedCall"
)
# A function gets a runner for each of so many shapes. One wider runner then takes all others.
_MAX_SHAPES = 4


class FlatRunner(Runner, Protocol):
    """A runner whose items are the plain tensors among a function's arguments."""

    specs: Sequence[tf.TensorSpec]

    def prepare(self, arrays: Sequence[np.ndarray]) -> object: ...


class JoinedRunners(Protocol):
    """Makes the runners of functions that need this process to have joined the cluster."""

    def packed(
        self, concrete: ConcreteFunction, body: Callable[..., Nest], specs: Sequence[tf.TensorSpec]
    ) -> FlatRunner | None:
        """A runner that sends an item as one tensor, if that gains anything."""

    def unpacked(self, concrete: ConcreteFunction, arguments: Arguments) -> Runner: ...


class Item(NamedTuple):
    """One call of a function, ready for the scheduler."""

    runner: Runner
    arguments: object
    function: ConcreteFunction  # This keeps it alive, as a runner refers to it only weakly.


@dataclass
class _TraceInfo:
    """What has been found out about one trace of a function."""

    keyed: PolymorphicFunction | None
    runners: dict[Hashable, FlatRunner | None] = field(default_factory=dict)


def check_function(function: object) -> None:
    is_concrete = isinstance(function, tf.types.experimental.ConcreteFunction)
    if not (is_concrete or hasattr(function, "get_concrete_function") or is_jitted(function)):
        raise TypeError(
            f"workers run graphs, not Python: decorate {function!r} with @tf.function or @jax.jit"
        )


def may_chunk(concrete: ConcreteFunction, specs: Sequence[tf.TensorSpec]) -> bool:
    """Whether items may share a call: they are small, and safe to run again or else logged."""
    return is_small([*specs, *leaves(concrete.structured_outputs)]) and (
        not concrete.function_def.signature.is_stateful
        or stateful_operations(concrete) == {"XlaCallModule"}  # What we give XLA has no state.
        or (
            bool(concrete.variables)
            and all(map(_VARIABLE_OR_CONTROL.fullmatch, stateful_operations(concrete)))
        )
    )


def is_plain(tensor: object) -> bool:
    return isinstance(tensor, tf.Tensor) and tensor.dtype not in (tf.resource, tf.variant)


class Tracer:
    """Makes items of calls. It traces in the caller's thread, where errors then arise."""

    def __init__(self, sessions: PureSessions, join: Callable[[], JoinedRunners]) -> None:
        self._sessions, self._join = sessions, join
        self._traces = weakref.WeakKeyDictionary[ConcreteFunction, _TraceInfo]()
        # Finding a function's trace takes longer than running a small item does.
        self._shortcuts = weakref.WeakKeyDictionary[
            Function, dict[Hashable, tuple[FlatRunner, weakref.ref[ConcreteFunction], bool]]
        ]()
        self._wants_bool_tensors = weakref.WeakSet[Function]()

    def bind(
        self, function: Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Item:
        given = [it for it in tf.nest.flatten((args, kwargs)) if isinstance(it, np.ndarray)]
        check_size("an item", sum(it.nbytes for it in given))
        shortcut = None if kwargs else _shortcut_for(args)
        if shortcut and (item := self._by_shortcut(function, shortcut, args)):
            return item
        with change_lock:
            concrete, args, kwargs = self._trace(function, args, kwargs)
            if keyed := self._info_for(concrete).keyed:
                args = [_key(function), *args]
                concrete = keyed.get_concrete_function(*args, **kwargs)
            flat = _flattened((args, kwargs))
            tensors = [it for it in flat if isinstance(it, tf.Tensor)]
            local = [view_of(it) for it in tensors if is_plain(it) and is_local(it)]
            check_size("an item", sum(map(size_of, local)))
            results = leaves(concrete.structured_outputs)
            is_flat = len(local) == len(tensors) and all(map(is_plain, results))
            if not is_flat or not (runner := self._runner(concrete, (args, kwargs), flat)):
                return Item(self._join().unpacked(concrete, (args, kwargs)), None, concrete)
            if shortcut and len(tensors) == len(tf.nest.flatten(args)):
                found = runner, weakref.ref(concrete), bool(keyed)
                self._shortcuts.setdefault(function, {})[shortcut] = found
        return Item(runner, runner.prepare(local), concrete)

    def _by_shortcut(
        self, function: Function, shortcut: Hashable, args: Sequence[object]
    ) -> Item | None:
        if not (found := self._shortcuts.get(function, {}).get(shortcut)):
            return None
        runner, concrete, is_keyed = found[0], found[1](), found[2]
        values = [_as_array(it) for it in tf.nest.flatten(args)]
        # The types of Python's numbers depend on their size.
        if not concrete or not all(map(_fits, values, runner.specs[is_keyed:])):
            return None
        key = [view_of(_key(function))] if is_keyed else []
        return Item(runner, runner.prepare([*key, *values]), concrete)

    def _info_for(self, concrete: ConcreteFunction) -> _TraceInfo:
        if concrete not in self._traces:
            self._traces[concrete] = _TraceInfo(with_key(concrete))
        return self._traces[concrete]

    def _runner(
        self, concrete: ConcreteFunction, arguments: Arguments, flat: Sequence[object]
    ) -> FlatRunner | None:
        info = self._traces.setdefault(concrete, _TraceInfo(None))
        specs = [spec_of(it) for it in flat if isinstance(it, tf.Tensor)]
        variables = tuple(id(it) for it in flat if isinstance(it, tf.Variable))
        key: Hashable = (variables, *specs)
        if key not in info.runners and len(info.runners) >= _MAX_SHAPES:
            # One more runner takes all the shapes that have come since.
            key, wide = variables, info.runners.get(variables)
            if wide:
                pairs = zip(wide.specs, specs, strict=True)
                specs = [a.most_specific_common_supertype([b]) for a, b in pairs]
                if specs != wide.specs:
                    del info.runners[key]
        if key not in info.runners:
            results = leaves(concrete.structured_outputs)
            sizes = ((it.shape.num_elements() or 0) * it.dtype.size for it in results)
            check_size("an item's result", sum(sizes))
            body = _on_flat_tensors(concrete, arguments)
            if is_pure(tf.function(body, autograph=False).get_concrete_function(*specs)):
                spec, chunks = spec_of(concrete.structured_outputs), may_chunk(concrete, specs)
                info.runners[key] = PureRunner(self._sessions, body, specs, spec, may_chunk=chunks)
            else:
                info.runners[key] = self._join().packed(concrete, body, specs)
        return info.runners[key]

    def _trace(
        self, function: Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[ConcreteFunction, Sequence[object], Mapping[str, object]]:
        is_concrete = isinstance(function, tf.types.experimental.ConcreteFunction)
        signature = function.structured_input_signature if is_concrete else None
        specs = signature[0] if signature else getattr(function, "input_signature", None) or ()

        def attempt(
            convert: Callable[[object], object],
        ) -> tuple[ConcreteFunction, Sequence[object], Mapping[str, object]]:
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


def _is_composite(value: object) -> bool:
    """Whether it is made of tensors that travel. A variable stays where it is."""
    return isinstance(value, tf.__internal__.CompositeTensor) and not isinstance(value, tf.Variable)


def _flattened(arguments: Arguments) -> list[object]:
    return [
        part
        for it in tf.nest.flatten(arguments)
        for part in (tf.nest.flatten(it, expand_composites=True) if _is_composite(it) else [it])
    ]


def _on_flat_tensors(concrete: ConcreteFunction, arguments: Arguments) -> Callable[..., Nest]:
    """The function as one of the plain tensors among its arguments, which it does not keep."""
    function = weakref.proxy(concrete)
    shape = tf.nest.map_structure(
        lambda it: spec_of(it) if isinstance(it, tf.Tensor) or _is_composite(it) else it, arguments
    )

    def body(*tensors: tf.Tensor) -> Nest:
        remaining = iter(tensors)

        def filled(it: object) -> object:
            if not isinstance(it, tf.TypeSpec):
                return it
            return rebuild(it, [next(remaining) for _ in leaves(it)])

        args, kwargs = tf.nest.map_structure(filled, shape)
        return function(*args, **kwargs)

    return body


def _convert(value: object, dtype: tf.DType | None = None) -> tf.Tensor:
    # TensorFlow keeps the tensor of every Python number for good, but not that of a list.
    if isinstance(value, int | float | complex):
        return tf.raw_ops.Squeeze(input=tf.convert_to_tensor([value], dtype))
    return tf.convert_to_tensor(value, dtype)


def _key(function: object) -> tf.Tensor:
    """What an item's random ops draw from, which follows from its place among the calls."""
    with tf.device(CLIENT_DEVICE):
        return tf.constant(np.array([0, next_key(function)], np.int64))


def _as_tensor(value: object) -> object:
    # Left as it is, each new Python value would trace the function again.
    return _convert(value) if isinstance(value, _CONVERTED) else value


def _unless_bool(value: object) -> object:
    return value if isinstance(value, bool) else _as_tensor(value)


def _as_specified(value: object, spec: Spec, convert: Callable[[object], object]) -> object:
    if isinstance(spec, tf.TensorSpec):
        return _convert(value, spec.dtype)
    return tf.nest.map_structure(convert, value)


def _shortcut_for(value: object) -> Hashable:
    """A cache key for the trace that takes these plain numbers and arrays, or None."""
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        parts = tuple(map(_shortcut_for, value))
        return None if None in parts else (type(value), parts)
    if isinstance(value, np.ndarray | np.number) and value.dtype.kind in "biufc":
        return value.dtype, value.shape
    return type(value).__name__ if type(value) in (int, float) else None


def _as_array(value: int | float | np.ndarray) -> np.ndarray:
    """A copy of a number or an array, of the type that TensorFlow would give it."""
    if type(value) is int:
        return np.array(value, np.int32 if -(2**31) <= value < 2**31 else None)
    return np.array(value, np.float32 if type(value) is float and abs(value) < 1e38 else None)


def _fits(array: np.ndarray, spec: tf.TensorSpec) -> bool:
    return bool(array.dtype == spec.dtype.as_numpy_dtype and array.ndim == spec.shape.rank)
