"""Turns a function and its arguments into a call that any worker can run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ._membership import Task
from ._tensorflow import CLIENT_DEVICE, own_executor, tf, wrapper_for_workers

Call = Callable[[Task], Any]
_CONVERTED = (int, float, complex, str, bytes, np.ndarray, np.generic)


def _as_tensor(value: Any) -> Any:
    # Left as it is, each new Python value would trace the function again.
    return tf.convert_to_tensor(value) if isinstance(value, _CONVERTED) else value


def _as_specified(value: Any, spec: Any) -> Any:
    if isinstance(spec, tf.TensorSpec):
        return tf.convert_to_tensor(value, dtype=spec.dtype)
    return tf.nest.map_structure(_as_tensor, value)


def _fetch(value: Any) -> Any:
    return tf.identity(value) if isinstance(value, tf.Tensor) else value


def check_function(function: Any) -> None:
    if not isinstance(function, tf.types.experimental.ConcreteFunction) and not hasattr(
        function, "get_concrete_function"
    ):
        raise TypeError(f"workers run graphs, not Python: decorate {function!r} with @tf.function")


class Tracer:
    def __init__(self) -> None:
        self._wrappers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def bind(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """Traces in the caller's thread, so that tracing errors and new variables arise there."""
        is_concrete = isinstance(function, tf.types.experimental.ConcreteFunction)
        signature = function.structured_input_signature if is_concrete else None
        specs = signature[0] if signature else getattr(function, "input_signature", None) or ()
        with tf.device(CLIENT_DEVICE):
            args = [
                _as_specified(value, specs[at] if at < len(specs) else None)
                for at, value in enumerate(args)
            ]
            kwargs = tf.nest.map_structure(_as_tensor, kwargs)
        if not is_concrete:
            function = function.get_concrete_function(*args, **kwargs)
        if function not in self._wrappers:
            self._wrappers[function] = wrapper_for_workers(function)
        if wrapper := self._wrappers[function]:
            function = wrapper.get_concrete_function(*args, **kwargs)

        @own_executor()
        def call(task: Task) -> Any:
            with tf.device(task.name):
                result = function(*args, **kwargs)
            # A result that stayed on the worker would be lost with it.
            with tf.device(CLIENT_DEVICE):
                return tf.nest.map_structure(_fetch, result, expand_composites=True)

        return call
