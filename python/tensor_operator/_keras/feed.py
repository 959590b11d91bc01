"""Draws batches from the iterator of Keras' loop, and lets us look at those that come next."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from .._packing import Nest, Spec, leaves, rebuild
from .._tensorflow import CLIENT_DEVICE
from .._transport.messages import check_size
from .._transport.rows import RowCache
from .batches import Batch, as_tensors, spec_for

Numbers: TypeAlias = "tf.Tensor | np.ndarray"  # The numbers of one batch's rows.


@dataclass(frozen=True, eq=False)
class Rows:
    """A batch as the numbers of its rows in some arrays."""

    arrays: Sequence[np.ndarray]
    cache: RowCache | None
    numbers: np.ndarray

    @property
    def rows(self) -> int:
        return len(self.numbers)

    @property
    def with_rows(self) -> tuple[int, ...]:
        return tuple(range(len(self.arrays)))

    def dense(self) -> Batch:
        return Batch([it[self.numbers] for it in self.arrays], self.with_rows)


class Drawn(NamedTuple):
    """A batch that has been drawn from the iterator."""

    batch: Batch | Rows
    spec: Spec  # Keras would trace the batch with this spec.


class Arrays:
    """Replaces the dataset that Keras makes of arrays, and yields the same batches.

    `numbers` has each batch's row numbers, and is iterated once for each epoch.
    """

    def __init__(
        self,
        numbers: Iterable[Numbers],
        arrays: Sequence[np.ndarray],
        spec: Spec,
        *,
        is_cached: bool,
    ) -> None:
        self._numbers, self.spec, self.arrays = numbers, spec, arrays
        self.row_bytes = sum(it[:1].nbytes for it in self.arrays)
        self.cache = RowCache(self.arrays) if is_cached and len(self.arrays[0]) < 2**31 else None

    def __iter__(self) -> "_RowIterator":
        return _RowIterator(self, iter(self._numbers))


class _RowIterator:
    """One epoch's batches of an Arrays, as tensors or as row numbers."""

    def __init__(self, source: Arrays, numbers: Iterator[Numbers]) -> None:
        self._source, self._numbers, self.element_spec = source, numbers, source.spec

    def __iter__(self) -> "_RowIterator":
        return self

    def __next__(self) -> Nest:
        pairs = zip(self.next_rows().dense().arrays, leaves(self.element_spec), strict=True)
        return rebuild(self.element_spec, [tf.constant(it, spec.dtype) for it, spec in pairs])

    def next_rows(self) -> Rows:
        numbers, source = np.asarray(next(self._numbers)), self._source
        check_size("a batch", len(numbers) * source.row_bytes)
        return Rows(
            source.arrays, source.cache, numbers.astype("int32") if source.cache else numbers
        )


class Feed:
    """An iterator of batches with look-ahead. An error in drawing is raised at its batch's turn.

    Args:
        is_declared: Whether Keras would trace with the iterator's spec, rather than each batch's.
    """

    def __init__(self, iterator: Iterator[Nest], is_declared: bool) -> None:
        self.iterator = iterator
        self.declared: Spec = getattr(iterator, "element_spec", None) if is_declared else None
        self._ahead = deque[Drawn | Exception]()
        self._last_spec: tuple[object, Spec] = None, None

    def __iter__(self) -> "Feed":
        return self

    def __next__(self) -> Drawn:
        self.peek(0)
        if isinstance(drawn := self._ahead.popleft(), Exception):
            raise drawn
        return drawn

    def peek(self, index: int) -> Drawn | None:
        """The batch after so many others, if there is one."""
        while len(self._ahead) <= index and (not self._ahead or isinstance(self._ahead[-1], Drawn)):
            try:
                self._ahead.append(self._draw())
            except Exception as error:
                self._ahead.append(error)
        drawn = self._ahead[min(index, len(self._ahead) - 1)]
        return drawn if isinstance(drawn, Drawn) else None

    def _draw(self) -> Drawn:
        if isinstance(self.iterator, _RowIterator):
            rows, declared = self.iterator.next_rows(), self.iterator.element_spec
            if self.declared is None and self._last_spec[0] != rows.rows:
                specs = [
                    tf.TensorSpec([rows.rows, *it.shape[1:]], it.dtype) for it in leaves(declared)
                ]
                self._last_spec = rows.rows, rebuild(declared, specs)
            return Drawn(rows, self._last_spec[1] if self.declared is None else declared)
        drawn = next(self.iterator)
        with tf.device(CLIENT_DEVICE):
            batch = as_tensors(drawn)
        spec = spec_for(batch, self.declared)
        # The same object again spares a search for its trace.
        if not _is_same(spec, self._last_spec[1]):
            self._last_spec = None, spec
        return Drawn(Batch.of(batch), self._last_spec[1])


def _is_same(a: Spec, b: Spec) -> bool:
    return type(a) is type(b) and a == b
