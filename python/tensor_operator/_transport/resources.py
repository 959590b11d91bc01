"""Resources: the client's variables, tables and captured tensors, of which workers get copies."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf

from .._graph.builder import Builder
from .._graph.captures import Capture
from .._graph.nodes import Tensor
from .._graph.private import variable_spec
from .._graph.slices import WHOLE, Slicing
from .._tensorflow import CLIENT_DEVICE, view_of
from .master import Contents
from .messages import check_size, size_of

# Gives the contents of a resource's slice, by its number.
Slices = Callable[[int], Contents]
# State travels in messages of about this size, as each is copied several times on its way.
_MESSAGE_BYTES = 4 * 2**20
_numbers = count()


class Resource:
    """A variable, and the base of the other resources. `contents` is the client's last read value.

    On the workers it lies in slices. A device that only reads it has a whole copy, named `name`.
    """

    is_fixed = False

    def __init__(self, handle: tf.Tensor, dtypes: Sequence[tf.DType], slicing: Slicing) -> None:
        self.handle, self.dtypes, self.slicing = handle, dtypes, slicing
        self.name = f"held_{next(_numbers)}"
        self.contents = self._read()
        self._shape = self.contents[-1].shape
        self.size = sum(map(size_of, self.contents))
        self.parts = range(len(slicing.owners))
        check_size(f"a tensor of shape {self._shape}", self.size // len(self.parts))

    def name_of(self, part: int) -> str:
        return f"{self.name}/{part}" if self.parts[1:] else self.name

    def slices(self) -> Slices:
        """The client's value as it is now, without a copy."""
        contents = self.contents
        return lambda at: [contents[0][self._index(at)]] if self.parts[1:] else contents

    def has_changed(self) -> bool:
        """Reads the client's value again, and says whether it differs from the one known."""
        if self.is_fixed:
            return False
        old, self.contents = self.contents, self._read()
        return not all(map(_is_same, old, self.contents))

    def set(self, slices: Slices, *, is_hooked: bool = False) -> None:
        """Assigns the client's variable. A hooked one frees its old value first, to save memory."""
        if not self.parts[1:]:
            with tf.device(CLIENT_DEVICE):
                values = [*map(tf.constant, slices(0), self.dtypes)]
        else:
            self.contents, dtype = [], self.dtypes[0]
            if is_hooked and self.size > _MESSAGE_BYTES:
                self._write([_blank([0], dtype)[0]])
            whole, view = _blank(self._shape, dtype)
            for at in self.parts:
                view[self._index(at)] = slices(at)[0]
            values = [whole]
        self._write(values)
        self.contents = self._read()

    def remote_handle(self, build: Builder, device: str, name: str) -> Tensor:
        return build.variable(name, self.dtypes[0], device)

    def used(self, build: Builder, device: str) -> Tensor:
        """The tensor that a program on that device is given in place of the client's."""
        return self.remote_handle(build, device, self.name)

    def reader(self, build: Builder, device: str, name: str) -> list[Tensor]:
        handle = self.remote_handle(build, device, name)
        return [build.shared("ReadVariableOp", [handle], device, dtype=self.dtypes[0])]

    def writer(self, build: Builder, device: str, name: str, values: Sequence[Tensor]) -> str:
        inputs = [self.remote_handle(build, device, name), *values]
        return build.shared("AssignVariableOp", inputs, device, dtype=self.dtypes[0]).node

    def _index(self, part: int) -> tuple[slice, ...]:
        return (slice(None),) * self.slicing.axis + (self.slicing.ranges()[part],)

    def _read(self) -> Contents:
        return [view_of(tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=self.dtypes[0]))]

    def _write(self, values: Sequence[tf.Tensor]) -> None:
        tf.raw_ops.AssignVariableOp(resource=self.handle, value=values[0])


class _Constant(Resource):
    """A tensor that a function captured, which a worker keeps in a variable."""

    is_fixed = True

    def used(self, build: Builder, device: str) -> Tensor:
        return self.reader(build, device, self.name)[0]

    def _read(self) -> Contents:
        return [view_of(self.handle)]


class _Table(Resource):
    """A lookup table, as its keys and their values."""

    def __init__(self, handle: tf.Tensor, dtypes: Sequence[tf.DType], is_fixed: bool) -> None:
        self.is_fixed = is_fixed
        super().__init__(handle, dtypes, WHOLE)

    def remote_handle(self, build: Builder, device: str, name: str) -> Tensor:
        op = "HashTableV2" if self.is_fixed else "MutableHashTableV2"
        kind = {"key_dtype": self.dtypes[0], "value_dtype": self.dtypes[1]}
        if shape := self.contents[1].shape[1:]:
            op, kind["value_shape"] = "MutableHashTableOfTensorsV2", tf.TensorShape(shape)
        return build.shared(op, [], device, shared_name=name, **kind)

    def reader(self, build: Builder, device: str, name: str) -> list[Tensor]:
        kind = {"Tkeys": self.dtypes[0], "Tvalues": self.dtypes[1]}
        table = self.remote_handle(build, device, name)
        keys = build.shared("LookupTableExportV2", [table], device, **kind)
        return [keys, Tensor(keys.node, 1)]

    def writer(self, build: Builder, device: str, name: str, values: Sequence[Tensor]) -> str:
        inputs, (keys, found) = [self.remote_handle(build, device, name), *values], self.dtypes
        return build.shared("LookupTableImportV2", inputs, device, Tin=keys, Tout=found).node

    def _read(self) -> Contents:
        keys, values = self.dtypes
        exported = tf.raw_ops.LookupTableExportV2(
            table_handle=self.handle, Tkeys=keys, Tvalues=values
        )
        return [view_of(it) for it in exported]

    def _write(self, values: Sequence[tf.Tensor]) -> None:
        tf.raw_ops.LookupTableImportV2(table_handle=self.handle, keys=values[0], values=values[1])


class Part(NamedTuple):
    """One slice of a resource."""

    resource: Resource
    at: int

    @property
    def name(self) -> str:
        return self.resource.name_of(self.at)

    @property
    def size(self) -> int:
        return self.resource.size // len(self.resource.parts)


def parts_of(resources: Iterable[Resource]) -> list[Part]:
    return [Part(it, at) for it in resources for at in it.parts]


def in_messages(parts: Iterable[Part]) -> Iterator[list[Part]]:
    """Groups slices so that each group makes a message of a moderate size."""
    group: list[Part] = []
    size = 0
    for part in parts:
        if group and size + part.size > _MESSAGE_BYTES:
            yield group
            group, size = [], 0
        group.append(part)
        size += part.size
    if group:
        yield group


def is_copyable(capture: Capture) -> bool:
    """Whether a capture can be copied to a worker. An iterator, for one, cannot."""
    handle, ops = capture.handle, capture.used_by
    if handle.dtype != tf.resource:
        return bool(handle.dtype != tf.variant)
    if spec := variable_spec(handle):
        return bool(spec.dtype != tf.variant)
    return all(it.startswith("LookupTable") for it in ops) and capture.table_types is not None


def resource_for(capture: Capture, slicing: Slicing = WHOLE) -> Resource:
    handle = capture.handle
    if not is_copyable(capture):
        raise ValueError(
            f"the op {min(capture.used_by, default='Identity')} uses something that lives in this"
            " process, and only variables, lookup tables and plain tensors can go to a worker"
        )
    if handle.dtype != tf.resource:
        return _Constant(handle, [handle.dtype], slicing)
    if not capture.table_types:
        return Resource(handle, [cast(tf.TensorSpec, variable_spec(handle)).dtype], slicing)
    try:
        no_keys = tf.constant([], capture.table_types[0])
        tf.raw_ops.LookupTableRemoveV2(table_handle=handle, keys=no_keys)
    except tf.errors.UnimplementedError:
        return _Table(handle, capture.table_types, is_fixed=True)
    return _Table(handle, capture.table_types, is_fixed=False)


def _blank(shape: Sequence[int], dtype: tf.DType) -> tuple[tf.Tensor, np.ndarray]:
    """A new local tensor, and an array through which it can be filled."""
    with tf.device(CLIENT_DEVICE):
        tensor = tf.fill(shape, np.zeros((), dtype.as_numpy_dtype))
    view = view_of(tensor)
    assert view.size == 0 or view.ctypes.data == view_of(tensor).ctypes.data, "it is a copy"
    return tensor, view


def _is_same(a: np.ndarray, b: np.ndarray) -> bool:
    if a.shape != b.shape or a.dtype == object:
        return bool(np.array_equal(a, b))
    # We hold the old buffer, so a variable that was assigned to has another.
    old, new = (it.reshape(-1).view(np.uint8) for it in (a, b))
    return a.ctypes.data == b.ctypes.data or bool(np.array_equal(old, new))
