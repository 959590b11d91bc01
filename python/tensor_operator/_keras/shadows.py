"""Shadow variables: TensorFlow variables that hold the values of Keras' variables on JAX.

A shadow is sent, sliced, hooked and fetched like the variables of any other model. To the program
the Keras variable is as it was, as every use of it goes through one attribute.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from .._tensorflow import CLIENT_DEVICE, view_of
from .private import VALUE

if TYPE_CHECKING:
    import jax
    from keras import Variable

_lock = threading.RLock()
_thread = threading.local()


@dataclass
class _Shadow:
    """The TensorFlow variable that holds one JAX array, and how many calls use it."""

    variable: tf.Variable
    dtype: np.dtype
    users: int = 0

    @staticmethod
    def of(value: jax.Array) -> _Shadow:
        # TensorFlow keeps no int32 in a GPU's memory.
        held = np.int64 if value.dtype == np.int32 else value.dtype
        with tf.init_scope(), tf.device(CLIENT_DEVICE):
            return _Shadow(tf.Variable(np.asarray(value, held), trainable=False), value.dtype)

    def read(self) -> jax.Array:
        import jax

        with tf.init_scope(), tf.device(CLIENT_DEVICE), jax.ensure_compile_time_eval():
            return jax.numpy.array(np.asarray(view_of(self.variable.read_value()), self.dtype))

    def write(self, value: jax.Array) -> None:
        with tf.init_scope(), tf.device(CLIENT_DEVICE):
            self.variable.assign(np.asarray(value, self.variable.dtype.as_numpy_dtype))


class Shadows:
    """The shadow variables of one call. Calls that share a variable share its shadow too."""

    def __init__(self) -> None:
        self._variables: dict[int, Variable] = {}

    def of(self, variable: Variable) -> tf.Variable:
        with _lock:
            fields = vars(variable)
            if not isinstance(fields[VALUE], _Shadow):
                fields[VALUE] = _Shadow.of(variable.value)
                variable.__class__ = _shadowed_class(variable.__class__)
            if id(variable) not in self._variables:
                self._variables[id(variable)] = variable
                fields[VALUE].users += 1
            return fields[VALUE].variable

    def close(self) -> None:
        """Gives each variable its shadow's value, one by one, so that memory holds one copy."""
        with _lock:
            while self._variables:
                fields = vars(variable := self._variables.popitem()[1])
                fields[VALUE].users -= 1
                if not fields[VALUE].users:
                    fields[VALUE] = fields[VALUE].read()
                    variable.__class__ = type(variable).__bases__[0]


@contextmanager
def without_values(variables: Iterable[Variable]) -> Iterator[None]:
    """Hides the variables' values, as Keras does while it traces a step on JAX.

    So a step that reads one directly fails, here too, rather than keep its first value for good.
    """
    _thread.hidden = set(map(id, variables))
    try:
        yield
    finally:
        del _thread.hidden


@cache
def _shadowed_class(plain: type) -> type:
    def read(variable: Variable) -> jax.Array | None:
        if id(variable) in getattr(_thread, "hidden", ()):
            return None
        held: _Shadow | jax.Array = vars(variable)[VALUE]
        return held.read() if isinstance(held, _Shadow) else held

    def write(variable: Variable, value: jax.Array | None) -> None:
        # Keras' own loops set None to save memory, and assign the value again afterwards.
        if not isinstance(held := vars(variable)[VALUE], _Shadow):
            vars(variable)[VALUE] = value
        elif value is not None:
            held.write(value)

    return type(
        plain.__name__, (plain,), {VALUE: property(read, write), "__module__": plain.__module__}
    )
