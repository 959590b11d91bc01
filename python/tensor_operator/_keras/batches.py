"""Cuts Keras' batches by rows. These are pure functions."""

from itertools import pairwise
from typing import Any

from .._packing import spec_of
from .._tensorflow import for_any_rows, tf


def as_tensors(batch: Any) -> Any:
    """Keras' data adapters write None as an Optional, and `train_on_batch` passes arrays."""

    def convert(value: Any) -> Any:
        if value is None or isinstance(value, tf.experimental.Optional):
            return None
        return value if tf.is_tensor(value) else tf.convert_to_tensor(value)

    return tf.nest.map_structure(convert, batch)


def _each(function: Any, batch: Any) -> Any:
    return tf.nest.map_structure(lambda it: None if it is None else function(it), batch)


def rows_of(batch: Any) -> int:
    return int(next(it for it in tf.nest.flatten(batch) if it is not None).shape[0])


def bounds(rows: int, shards: int) -> list[tuple[int, int]]:
    """Each shard's first row and end. A batch with fewer rows has fewer shards."""
    count = min(rows, shards) or 1
    return list(pairwise(rows * at // count for at in range(count + 1)))


def take(batch: Any, start: int, stop: int) -> Any:
    rows = rows_of(batch)
    if (start, stop) == (0, rows):
        return batch

    def cut(tensor: Any) -> Any:
        if tensor.shape[:1] != [rows]:
            raise ValueError(
                f"a batch of {rows} rows has a tensor of shape {tensor.shape}, so it cannot be cut"
                " by rows; pass shards=1"
            )
        if isinstance(tensor, tf.SparseTensor):
            rest = tensor.shape[1:]
            return tf.sparse.slice(tensor, [start, *[0] * len(rest)], [stop - start, *rest])
        return tensor[start:stop]

    return _each(cut, batch)


def doubled(batch: Any) -> Any:
    def double(it: Any) -> Any:
        return (
            tf.sparse.concat(0, [it, it])
            if isinstance(it, tf.SparseTensor)
            else tf.concat([it, it], 0)
        )

    return _each(double, batch)


def spec_for(batch: Any, earlier: Any = None) -> Any:
    """A spec that fits any number of this batch's rows, and whatever `earlier` fits."""
    spec = _each(lambda it: for_any_rows(spec_of(it)) if it.shape.rank else spec_of(it), batch)
    if earlier is None:
        return spec
    return tf.nest.map_structure(
        lambda a, b: a and a.most_specific_common_supertype([b]), earlier, spec
    )
