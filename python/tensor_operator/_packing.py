"""Flattens nested tensors, and packs several into one, which then takes one round trip."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import tensorflow as tf

# Tensors, or their specs, nested in lists, tuples and dicts, as Keras and `tf.function` take them.
Nest: TypeAlias = "tf.Tensor | Sequence[Nest] | Mapping[str, Nest] | None"
Spec: TypeAlias = "tf.TypeSpec | Sequence[Spec] | Mapping[str, Spec] | None"
T = TypeVar("T")
_SMALL_ELEMENTS = 4096


def spec_of(structure: Nest) -> Spec:
    return tf.nest.map_structure(
        lambda value: None if value is None else tf.type_spec_from_value(value), structure
    )


def leaves(structure: Nest) -> list[tf.Tensor]:
    """The dense tensors, or their specs, that make up a structure."""
    return [it for it in tf.nest.flatten(structure, expand_composites=True) if it is not None]


def packed_spec(spec: Spec) -> tf.TensorSpec:
    return tf.TensorSpec([len(leaves(spec))], tf.string)


def pack(structure: Nest) -> tf.Tensor:
    """Returns a vector of strings, with one serialised tensor in each."""
    parts = [tf.io.serialize_tensor(tensor) for tensor in leaves(structure)]
    return tf.stack(parts) if parts else tf.zeros([0], tf.string)


def unpack(packed: tf.Tensor, spec: Spec) -> Nest:
    wanted = leaves(spec)
    parts = tf.unstack(packed, len(wanted)) if wanted else []
    tensors = [tf.io.parse_tensor(part, it.dtype) for part, it in zip(parts, wanted, strict=True)]
    if not tf.executing_eagerly():
        for tensor, it in zip(tensors, wanted, strict=True):
            tensor.set_shape(it.shape)
    return rebuild(spec, tensors)


def rebuild(spec: Spec, tensors: Sequence[tf.Tensor]) -> Nest:
    """The inverse of `leaves`."""
    remaining = iter(tensors)
    flat = tf.nest.flatten(spec, expand_composites=True)
    filled = [None if it is None else next(remaining) for it in flat]
    return tf.nest.pack_sequence_as(spec, filled, expand_composites=True)


def is_small(specs: Sequence[tf.TensorSpec]) -> bool:
    sizes = [None if it.dtype == tf.string else it.shape.num_elements() for it in specs]
    return None not in sizes and sum(size or 0 for size in sizes) <= _SMALL_ELEMENTS


class Stacks:
    """Stacks small tensors of one shape and type, as each tensor in a request has a fixed cost."""

    def __init__(self, specs: Sequence[tf.TensorSpec]) -> None:
        groups: dict[object, list[int]] = {}
        for at, it in enumerate(specs):
            groups.setdefault((it.dtype, *it.shape) if is_small([it]) else at, []).append(at)
        self._groups = list(groups.values())
        self.specs = [
            tf.TensorSpec([len(it), *specs[it[0]].shape], specs[it[0]].dtype)
            if it[1:]
            else specs[it[0]]
            for it in self._groups
        ]

    def stacked(self, values: Sequence[T], stack: Callable[[list[T]], T]) -> list[T]:
        return [
            stack([values[at] for at in it]) if it[1:] else values[it[0]] for it in self._groups
        ]

    def unstacked(self, stacks: Sequence[T], unstack: Callable[[T], Sequence[T]]) -> list[T]:
        values: dict[int, T] = {}
        for group, stack in zip(self._groups, stacks, strict=True):
            values |= zip(group, unstack(stack) if group[1:] else [stack], strict=True)
        return [values[at] for at in range(len(values))]
