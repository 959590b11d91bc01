"""Turns a function and its arguments into a call that any worker can run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ._membership import Task
from ._tensorflow import CLIENT_DEVICE, is_jit_compiled, own_executor, tf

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
        self._wrappers: dict[Any, Any] = {}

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
            function = self._remotely_callable(function).get_concrete_function(*args, **kwargs)

        @own_executor()
        def call(task: Task) -> Any:
            with tf.device(task.name):
                result = function(*args, **kwargs)
            # A result that stayed on the worker would be lost with it.
            with tf.device(CLIENT_DEVICE):
                return tf.nest.map_structure(_fetch, result, expand_composites=True)

        return call

    def _remotely_callable(self, function: Any) -> Any:
        """A worker runs an XLA-compiled function only from within a plain one."""
        if not is_jit_compiled(function):
            return function
        if function not in self._wrappers:
            self._wrappers[function] = tf.function(lambda *args, **kw: function(*args, **kw))
        return self._wrappers[function]
