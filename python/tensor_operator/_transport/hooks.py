"""Notices when any code of this process is about to use a variable that the workers have.

Every use of a variable goes through its `_handle`, or through a function that captured that handle
earlier. For a while, each such object gets a hook of its own. No class or module is changed.
"""

import gc
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import cast

import tensorflow as tf
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable

_lock = threading.Lock()
# By the id of a handle, these are the Hooks on it. A list is replaced, and never changed.
_hooks_by_handle: dict[int, list["Hooks"]] = {}


def touch(handle: tf.Tensor) -> None:
    """Brings a variable up to date, for code that is about to use its bare handle."""
    for hooks in _hooks_by_handle.get(id(handle), ()):
        hooks.notice(handle)


class Hooks:
    """Hooks on some variables, which call `on_use` with a handle on the thread that uses it."""

    def __init__(self, on_use: Callable[[tf.Tensor], None]) -> None:
        self._on_use = on_use
        self._handles: dict[int, tf.Tensor] = {}
        self._hooked: dict[int, weakref.ref[object]] = {}
        self._own = threading.local()
        self._may_have_missed = False
        self._unhooked: list[tf.Tensor] = []

    def add(self, handle: tf.Tensor) -> None:
        with _lock:
            self._handles[id(handle)], self._may_have_missed = handle, True
            _hooks_by_handle[id(handle)] = [*_hooks_by_handle.get(id(handle), ()), self]

    def unhooked(self) -> Sequence[tf.Tensor]:
        """Hooks whatever is new, and returns the handles that can be used unnoticed all the same.

        Those are tables, and the variables that a dataset reads on threads of its own.
        """
        if self._may_have_missed:
            self._may_have_missed = False
            with _lock:
                self._scan()
        return self._unhooked

    @contextmanager
    def own_trace(self) -> Iterator[None]:
        """Marks a trace of ours, in which putting a variable into a graph does not count as use."""
        self._own.is_tracing = True
        try:
            yield
        finally:
            self._own.is_tracing = False

    def notice(self, handle: tf.Tensor) -> None:
        if not tf.executing_eagerly():
            self._may_have_missed = True  # There is about to be one more function to hook.
            if getattr(self._own, "is_tracing", False):
                return
        self._on_use(handle)

    def close(self) -> None:
        with _lock:
            for key in self._handles:
                _hooks_by_handle[key] = [it for it in _hooks_by_handle[key] if it is not self]
                if not _hooks_by_handle[key]:
                    del _hooks_by_handle[key]
            for it in filter(lambda it: it is not None, (it() for it in self._hooked.values())):
                if not any(id(handle) in _hooks_by_handle for handle in _handles_in(it)):
                    _unhook(it)
            self._handles, self._hooked = {}, {}

    def _scan(self) -> None:
        hooked, in_datasets = set[int](), set[int]()
        for it in _instances(BaseResourceVariable, ConcreteFunction, StructuredFunctionWrapper):
            if not (held := self._handles.keys() & map(id, _handles_in(it))):
                continue
            if isinstance(it, StructuredFunctionWrapper):
                in_datasets |= held
            else:
                hooked |= held if isinstance(it, BaseResourceVariable) else set()
                self._hooked[id(it)] = weakref.ref(it)
                _hook(it)
        self._unhooked = [it for at, it in self._handles.items() if at not in hooked - in_datasets]


def _instances(*classes: type) -> list[object]:
    """Every object of these classes or their subclasses, as each refers to its class.

    A list of all objects would hold on to a tuple that another thread is building, and break it.
    """
    wanted, unseen = set[type](), list(classes)
    while unseen:
        wanted.add(kind := unseen.pop())
        unseen += type.__subclasses__(kind)
    return [it for it in gc.get_referrers(*wanted) if type(it) in wanted]


def _handles_in(owner: object) -> Iterable[object]:
    """The handle of a variable, or what a function or a dataset's stage has captured."""
    fields = vars(owner)
    if isinstance(owner, StructuredFunctionWrapper):
        return _handles_in(fields["_function"]) if "_function" in fields else ()
    is_variable = isinstance(owner, BaseResourceVariable)
    return [fields.get("_handle")] if is_variable else fields.get("_captured_inputs") or ()


class _Hooked:
    """The base that marks a variable's class as one that `_hooked_class` made."""

    __slots__ = ()


@cache
def _hooked_class(plain: type) -> type:
    def read(variable: object) -> tf.Tensor:
        touch(handle := vars(variable)["_handle"])
        return handle

    def write(variable: object, handle: tf.Tensor) -> None:
        vars(variable)["_handle"] = handle

    members = {"_handle": property(read, write), "__module__": plain.__module__, "__slots__": ()}
    return type(plain)(plain.__name__, (plain, _Hooked), members)


def _hook(owner: object) -> None:
    if isinstance(owner, ConcreteFunction):
        kind, function = type(owner), weakref.ref(owner)

        def call(tensor_inputs: object, captured_inputs: Sequence[tf.Tensor]) -> object:
            for handle in captured_inputs:
                touch(handle)
            return kind._call_flat(function(), tensor_inputs, captured_inputs)

        vars(owner)["_call_flat"] = call
    elif not isinstance(owner, _Hooked):
        owner.__class__ = _hooked_class(cast(type, type(owner)))


def _unhook(owner: object) -> None:
    vars(owner).pop("_call_flat", None)
    if isinstance(owner, _Hooked):
        owner.__class__ = type(owner).__bases__[0]
