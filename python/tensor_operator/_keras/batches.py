"""Pure functions on Keras' batches: their specs, and how their rows divide among shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import tensorflow as tf

from .._packing import Nest, Spec, leaves, spec_of
from .._tensorflow import view_of


@dataclass(frozen=True, eq=False)
class Batch:
    """The dense tensors that make up a batch. Those in `with_rows` have a row for each example."""

    arrays: Sequence[np.ndarray]
    with_rows: tuple[int, ...]

    @staticmethod
    def of(batch: Nest) -> "Batch":
        arrays = [view_of(it) for it in leaves(batch)]
        if not all(it is None or isinstance(it, tf.Tensor) for it in tf.nest.flatten(batch)):
            return Batch(arrays, ())  # The parts of a sparse or ragged tensor have no rows.
        first = next((it.shape[0] for it in arrays if it.ndim), None)
        return Batch(arrays, tuple(at for at, it in enumerate(arrays) if it.shape[:1] == (first,)))

    @property
    def rows(self) -> int:
        return len(self.arrays[self.with_rows[0]]) if self.with_rows else 1

    def dense(self) -> "Batch":
        return self

    def pieces(self, count: int) -> list[list[np.ndarray]]:
        """For each tensor, its shards' rows, or else the tensor alone."""
        ends = np.cumsum(shares(self.rows, count))[:-1]
        return [
            np.split(it, ends) if at in self.with_rows else [it]
            for at, it in enumerate(self.arrays)
        ]


def shares(rows: int, count: int) -> list[int]:
    """The number of rows in each of `count` shards."""
    return [end - start for start, end in pairwise(rows * at // count for at in range(count + 1))]


def as_tensors(batch: Nest) -> Nest:
    """A batch with tensors for its arrays, and None for the Optionals that Keras writes it as."""

    def convert(value: Nest) -> Nest:
        if value is None or isinstance(value, tf.experimental.Optional):
            return None
        return value if tf.is_tensor(value) else tf.convert_to_tensor(value)

    return tf.nest.map_structure(convert, batch)


def spec_for(batch: Nest, declared: Spec = None) -> Spec:
    """The spec that Keras would trace this batch with: its dataset's, or else its own."""
    if declared is None:
        return spec_of(batch)
    return tf.nest.map_structure(lambda it, spec: None if it is None else spec, batch, declared)


def widened(earlier: Spec, spec: Spec) -> Spec:
    """A spec that fits whatever either does, or else the second."""
    try:
        tf.nest.assert_same_structure(earlier, spec)
    except (TypeError, ValueError):
        return spec
    return tf.nest.map_structure(
        lambda a, b: (a and b and a.most_specific_common_supertype([b])) or b, earlier, spec
    )
