"""Packs any structure of tensors into one, since every tensor costs a round trip of its own."""

from typing import Any

from ._tensorflow import tf


def spec_of(structure: Any) -> Any:
    return tf.nest.map_structure(
        lambda value: None if value is None else tf.type_spec_from_value(value), structure
    )


def leaves(structure: Any) -> list[Any]:
    """The dense tensors, or their specs, that make up a structure."""
    return [it for it in tf.nest.flatten(structure, expand_composites=True) if it is not None]


def packed_spec(spec: Any) -> Any:
    return tf.TensorSpec([len(leaves(spec))], tf.string)


def pack(structure: Any) -> Any:
    """Returns a vector of strings, with one serialised tensor in each."""
    parts = [tf.io.serialize_tensor(tensor) for tensor in leaves(structure)]
    return tf.stack(parts) if parts else tf.zeros([0], tf.string)


def unpack(packed: Any, spec: Any) -> Any:
    wanted = leaves(spec)
    parts = tf.unstack(packed, len(wanted)) if wanted else []
    tensors = [tf.io.parse_tensor(part, it.dtype) for part, it in zip(parts, wanted, strict=True)]
    if not tf.executing_eagerly():
        for tensor, it in zip(tensors, wanted, strict=True):
            tensor.set_shape(it.shape)
    return rebuild(spec, tensors)


def rebuild(spec: Any, tensors: list[Any]) -> Any:
    """The inverse of `leaves`."""
    remaining = iter(tensors)
    flat = tf.nest.flatten(spec, expand_composites=True)
    filled = [None if it is None else next(remaining) for it in flat]
    return tf.nest.pack_sequence_as(spec, filled, expand_composites=True)
