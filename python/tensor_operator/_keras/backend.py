"""The interface to Keras' backends, and its form for TensorFlow. `on_jax` has that for JAX."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Protocol

import tensorflow as tf

from .._graph.opaque import mean_of_shard
from .._packing import Nest
from .._tensorflow import view_of
from . import private
from .feed import Arrays
from .predictor import Predictor
from .runner import StepRunner

if TYPE_CHECKING:
    from .context import CallContext
    from .statistics import Array


class StandIn(Protocol):
    """Takes the place of a model's `train_function`, `test_function` or `predict_function`."""

    def attach_to(self, loop: private.Loop | None) -> None:
        """Prepares for a loop of Keras' that is about to call it."""


class Backend(Protocol):
    """What differs between Keras on TensorFlow and Keras on JAX."""

    # Whether each shape of batch needs a trace of its own.
    has_fixed_shapes: bool

    def taking_over(
        self, context: CallContext, phases: tuple[str, ...]
    ) -> AbstractContextManager[None]:
        """Prepares the model for loops in which we stand in for the functions of these phases."""

    def stand_in(
        self, context: CallContext, phase: str, make_local: Callable[[], object]
    ) -> StandIn:
        """Makes the stand-in for a phase. `make_local` returns Keras' own function."""

    def arrays_of(self, loop: private.Loop) -> Arrays | None:
        """The loop's batches as row numbers, if it was given dense arrays."""

    def mean_of_shard(self, rows: Array) -> Array:
        """Gives each row the mean of its shard's rows. Its gradient is the same thing again."""


class OnTensorFlow:
    has_fixed_shapes = False

    def taking_over(
        self, context: CallContext, phases: tuple[str, ...]
    ) -> AbstractContextManager[None]:
        return nullcontext()

    def stand_in(
        self, context: CallContext, phase: str, make_local: Callable[[], object]
    ) -> StandIn:
        local: Callable[..., Nest] = make_local()  # type: ignore[assignment]
        if phase == "predict":
            return Predictor(context, local)
        return StepRunner(context, phase, local)

    def arrays_of(self, loop: private.Loop) -> Arrays | None:
        if not (found := loop.dataset_of_arrays()):
            return None
        numbers, arrays, spec = found
        # There is nothing to tune, and an iterator's end can wait seconds for the tuner's thread.
        options = tf.data.Options()
        options.autotune.enabled = False
        return Arrays(
            numbers.with_options(options),
            [*map(view_of, arrays)],
            spec,
            is_cached=loop.has_further_epochs(),
        )

    def mean_of_shard(self, rows: Array) -> Array:
        return _mean_of_shard(rows)


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _mean_of_shard(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    return mean_of_shard(tf.stop_gradient(rows)), _mean_of_shard
