"""The client's variables, lookup tables and captured tensors, and their copies on a worker."""

from collections.abc import Sequence
from itertools import count

import numpy as np
import tensorflow as tf

from .._graph.builder import Builder
from .._graph.captures import Capture
from .._graph.nodes import Tensor
from .._tensorflow import variable_spec, view_of
from .master import MOST_BYTES

Contents = list[np.ndarray]
_numbers = count()


class Holding:
    """A variable. `contents` is what the client had when it was last in step with the cluster."""

    is_fixed = False

    def __init__(self, handle: tf.Tensor, dtypes: Sequence[tf.DType]) -> None:
        self.handle, self.dtypes = handle, dtypes
        self.name = f"held_{next(_numbers)}"
        self.contents = self._read()
        if (size := self.size) > MOST_BYTES:
            raise ValueError(
                f"a tensor of shape {self.contents[-1].shape} has {size / 1e9:.1f} GB, and one"
                f" that goes to a worker may have {MOST_BYTES / 1e9:.1f} GB at most"
            )

    @property
    def size(self) -> int:
        return sum(it.nbytes for it in self.contents)

    def has_changed(self) -> bool:
        """Reads the client's value again, and says whether it differs from the one known."""
        if self.is_fixed:
            return False
        old, self.contents = self.contents, self._read()
        return not all(map(_is_same, old, self.contents))

    def set(self, contents: Contents) -> None:
        self._write([tf.constant(*it) for it in zip(contents, self.dtypes, strict=True)])
        self.contents = self._read()

    def resource(self, build: Builder, device: str) -> Tensor:
        """The copy on a device."""
        kind = {"dtype": self.dtypes[0], "shape": tf.TensorShape(None)}
        return build.shared("VarHandleOp", [], device, shared_name=self.name, **kind)

    def used(self, build: Builder, device: str) -> Tensor:
        """What a program on that device is given in place of the client's."""
        return self.resource(build, device)

    def reader(self, build: Builder, device: str) -> list[Tensor]:
        resource = self.resource(build, device)
        return [build.shared("ReadVariableOp", [resource], device, dtype=self.dtypes[0])]

    def writer(self, build: Builder, device: str, values: Sequence[Tensor]) -> str:
        inputs = [self.resource(build, device), *values]
        return build.shared("AssignVariableOp", inputs, device, dtype=self.dtypes[0]).node

    def _read(self) -> Contents:
        return [view_of(tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=self.dtypes[0]))]

    def _write(self, values: Sequence[tf.Tensor]) -> None:
        tf.raw_ops.AssignVariableOp(resource=self.handle, value=values[0])


class _Constant(Holding):
    """A tensor that a function captured, which a worker keeps in a variable."""

    is_fixed = True

    def used(self, build: Builder, device: str) -> Tensor:
        return self.reader(build, device)[0]

    def _read(self) -> Contents:
        return [view_of(self.handle)]


class _Table(Holding):
    """A lookup table, as its keys and their values."""

    def __init__(self, handle: tf.Tensor, dtypes: Sequence[tf.DType], is_fixed: bool) -> None:
        self.is_fixed = is_fixed
        super().__init__(handle, dtypes)

    def resource(self, build: Builder, device: str) -> Tensor:
        op = "HashTableV2" if self.is_fixed else "MutableHashTableV2"
        kind = {"key_dtype": self.dtypes[0], "value_dtype": self.dtypes[1]}
        if shape := self.contents[1].shape[1:]:
            op, kind["value_shape"] = "MutableHashTableOfTensorsV2", tf.TensorShape(shape)
        return build.shared(op, [], device, shared_name=self.name, **kind)

    def reader(self, build: Builder, device: str) -> list[Tensor]:
        kind = {"Tkeys": self.dtypes[0], "Tvalues": self.dtypes[1]}
        keys = build.shared("LookupTableExportV2", [self.resource(build, device)], device, **kind)
        return [keys, Tensor(keys.node, 1)]

    def writer(self, build: Builder, device: str, values: Sequence[Tensor]) -> str:
        inputs, (keys, found) = [self.resource(build, device), *values], self.dtypes
        return build.shared("LookupTableImportV2", inputs, device, Tin=keys, Tout=found).node

    def _read(self) -> Contents:
        keys, values = self.dtypes
        exported = tf.raw_ops.LookupTableExportV2(
            table_handle=self.handle, Tkeys=keys, Tvalues=values
        )
        return [view_of(it) for it in exported]

    def _write(self, values: Sequence[tf.Tensor]) -> None:
        tf.raw_ops.LookupTableImportV2(table_handle=self.handle, keys=values[0], values=values[1])


def holding_for(capture: Capture) -> Holding:
    """Raises ValueError for what cannot be copied to a worker, such as an iterator."""
    handle, ops = capture.handle, capture.used_by
    if handle.dtype not in (tf.resource, tf.variant):
        return _Constant(handle, [handle.dtype])
    if handle.dtype == tf.resource and (spec := variable_spec(handle)) and spec.dtype != tf.variant:
        return Holding(handle, [spec.dtype])
    if ops and all(it.startswith("LookupTable") for it in ops) and capture.table_types:
        keys, values = capture.table_types
        try:
            tf.raw_ops.LookupTableRemoveV2(table_handle=handle, keys=tf.constant([], keys))
        except tf.errors.UnimplementedError:
            return _Table(handle, [keys, values], is_fixed=True)
        return _Table(handle, [keys, values], is_fixed=False)
    raise ValueError(
        f"the op {min(ops, default='Identity')} uses something that lives in this process, and only"
        " variables, lookup tables and plain tensors can go to a worker"
    )


def _is_same(a: np.ndarray, b: np.ndarray) -> bool:
    if a.shape != b.shape or a.dtype == object:
        return bool(np.array_equal(a, b))
    # We hold the old buffer, so a variable that was assigned to has another.
    old, new = (it.reshape(-1).view(np.uint8) for it in (a, b))
    return a.ctypes.data == b.ctypes.data or bool(np.array_equal(old, new))
