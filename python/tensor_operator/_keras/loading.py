"""Lets a batch be references, such as URLs, which each worker turns into examples by itself."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._packing import leaves, pack, packed_spec, unpack
from .._tensorflow import for_workers, tf
from .batches import as_tensors
from .forward import check_graph

_STAND_IN_ROWS = 16


def loaded(load: Callable[..., Any], references: Any) -> Any:
    """Calls `load` as `Dataset.map` would."""
    return as_tensors(load(*references) if isinstance(references, tuple) else load(references))


class Loader:
    """One trace of the user's `load`, for references of one spec."""

    def __init__(self, load: Callable[..., Any], references: Any) -> None:
        self.references = references
        self.load = tf.function(lambda it: loaded(load, it)).get_concrete_function(references)
        check_graph(self.load)
        outputs = self.load.structured_outputs
        for it in tf.nest.flatten(outputs):
            if it is not None and not (isinstance(it, tf.Tensor) and it.shape.rank):
                raise ValueError(
                    f"load must return dense tensors of a known rank, a row for each example, not"
                    f" {it}; tf.ensure_shape can say what the shape is"
                )
        if not leaves(outputs):
            raise ValueError("load must return x, (x, y) or (x, y, sample_weight), not None")
        self.spec = tf.nest.map_structure(
            lambda it: None if it is None else tf.TensorSpec([None, *it.shape[1:]], it.dtype),
            outputs,
        )
        self.shapes = self.on_worker(lambda batch: pack([tf.shape(it) for it in leaves(batch)]))

    def on_worker(self, function: Callable[[Any], Any]) -> Any:
        """Returns a graph of the form that `Pool.start` takes, which calls this on loaded rows."""
        return for_workers(
            lambda _, packed: function(self.load(unpack(packed, self.references))),
            packed_spec([]),
            packed_spec(self.references),
        )

    def stand_in(self, shapes: Any) -> Any:
        """Made-up rows of those shapes, for trying the model on the client. Labels are 0 or 1."""
        random, rest = np.random.default_rng(0), iter(tf.unstack(shapes))

        def make(spec: Any) -> Any:
            shape = [_STAND_IN_ROWS, *tf.io.parse_tensor(next(rest), tf.int32).numpy()[1:]]
            values = random.uniform(0.05, 0.95, shape)
            if spec.dtype == tf.string:
                return tf.as_string(values.round().astype(int))
            return tf.cast(values if spec.dtype.is_floating else values.round(), spec.dtype)

        return tf.nest.map_structure(lambda it: it and make(it), self.spec)


def with_text_as_str(rows: Any) -> Any:
    """Keras takes text only as an array of str objects, but TensorFlow's arrays hold bytes."""

    def converted(array: Any) -> Any:
        is_text = isinstance(array, np.ndarray) and array.dtype.kind in "OSU"
        return np.frompyfunc(tf.compat.as_text, 1, 1)(array) if is_text else array

    return tf.nest.map_structure(converted, rows)
