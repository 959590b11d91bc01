"""Keras' JAX backend, whose steps are pure functions of the model's state.

Such a step is translated into TensorFlow's ops on shadow variables, which is all that the rest of
this package sees. Keras' loop passes an empty state around, as the real one is on the workers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, cast

import jax
import numpy as np
import tensorflow as tf
from jax.experimental.sparse import BCOO

from .._graph.opaque import MEAN_OF_SHARD
from .._jax import private as jax_private
from .._jax.translation import translate
from .._jax.values import Value
from .._packing import Nest
from .._tensorflow import CLIENT_DEVICE, view_of
from . import private
from .feed import Arrays
from .predictor import Predictor
from .runner import StepRunner
from .shadows import Shadows, without_values
from .step import unsupported_model

if TYPE_CHECKING:
    from keras import Model

    from .context import CallContext
    from .statistics import Array

State = tuple[list[jax.Array], ...]
Step = Callable[[State, Iterator[object]], tuple[object, State]]


class OnJax:
    has_fixed_shapes = True

    def __init__(self) -> None:
        jax_private.check_version()
        self._shadows = Shadows()

    @contextmanager
    def taking_over(self, context: CallContext, phases: tuple[str, ...]) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(closing(self._shadows))
            stack.enter_context(private.without_jax_state(context.model, phases))
            if context.options.load:  # The loop's batches are then not what the model takes.
                stack.enter_context(private.without_building(context.model))
            yield

    def stand_in(
        self, context: CallContext, phase: str, make_local: Callable[[], object]
    ) -> _StandIn:
        with private.as_plain_steps(context.model):
            step = partial(self._translated, context, phase, cast(Step, make_local()))
        # A Predictor loads and predicts in one graph, before the shapes that JAX needs are known.
        is_predictor = phase == "predict" and not context.options.load
        ours = Predictor(context, step) if is_predictor else StepRunner(context, phase, step)
        return _StandIn(context, phase, ours)

    def arrays_of(self, loop: private.Loop) -> Arrays | None:
        if not (found := loop.numpy_arrays()):
            return None
        numbers, batch = found
        spec = tf.nest.map_structure(
            lambda it: None if it is None else tf.TensorSpec([None, *it.shape[1:]], it.dtype), batch
        )
        arrays = [it for it in tf.nest.flatten(batch) if it is not None]
        return Arrays(numbers, arrays, spec, is_cached=loop.has_further_epochs())

    def mean_of_shard(self, rows: Array) -> Array:
        return _mean_of_shard(rows)

    def _translated(
        self, context: CallContext, phase: str, step: Step, batches: Iterable[Nest]
    ) -> Nest:
        """In a trace of TensorFlow's, takes the step on the first of these batches."""
        tensors, tree = jax.tree.flatten(next(iter(batches)))
        given = [Value.of(_as_jax_takes(it)) for it in tensors]
        batch = jax.tree.unflatten(
            tree, (jax.ShapeDtypeStruct(it.shape, it.dtype.as_numpy_dtype) for it in given)
        )
        if context.options.load and phase != "predict":
            private.build_for(context.model, batch)
        lists = private.jax_state_of(context.model, phase)
        variables = [it for each in lists for it in each]
        shadows = list(map(self._shadows.of, variables))
        state = tuple([jax.ShapeDtypeStruct(it.shape, it.dtype) for it in each] for each in lists)

        def one_step(state: State, batch: object) -> tuple[object, State]:
            results, after = step(state, iter([batch]))
            lengths = [list(map(len, it)) for it in (state, after)]
            if lengths[0] != lengths[1]:
                raise unsupported_model(
                    "its {}_step takes a state of {} arrays, and returns {}".format(phase, *lengths)
                )
            return results, after

        with without_values(variables):
            try:
                traced, (shapes, _) = jax.make_jaxpr(one_step, return_shape=True)(state, batch)
            except Exception as error:
                if context.model.jit_compile:  # Keras alone would fail in the same way.
                    raise
                raise _needing_python(context.model) from error
        pairs = zip(shadows, traced.in_avals, strict=False)
        before = [Value.of(shadow.value()).cast(tf.as_dtype(it.dtype)) for shadow, it in pairs]
        made = translate(jax_private.Traced.of(traced), before + given)
        logs, tree = jax.tree.flatten(shapes)
        for shadow, old, new in zip(shadows, before, made[len(logs) :], strict=True):
            if new is not old:
                shadow.assign(new.cast(shadow.dtype).whole)
        return cast(Nest, jax.tree.unflatten(tree, [it.whole for it in made[: len(logs)]]))


class _StandIn:
    """Adapts a StepRunner or a Predictor to the way that Keras' loops on JAX call a function."""

    def __init__(self, context: CallContext, phase: str, ours: StepRunner | Predictor) -> None:
        self._context, self._phase, self._ours = context, phase, ours

    def attach_to(self, loop: private.Loop | None) -> None:
        if loop:
            loop.draw_single_batches(
                lambda it: jax.tree.map(_as_tensorflow_takes, it, is_leaf=_is_sparse)
            )
        self._ours.attach_to(loop)

    def __call__(self, state: State, iterator: Iterator[Nest]) -> tuple[object, State]:
        if self._phase != "predict":
            return jax.tree.map(view_of, self._one(iterator)), state
        results = [self._one(iterator)]
        with suppress(StopIteration):
            while len(results) < self._context.model.steps_per_execution:
                results.append(self._one(iterator))
        return jax.tree.map(lambda *it: _joined([*map(view_of, it)]), *results), state

    def _one(self, iterator: Iterator[Nest]) -> Nest:
        ours = self._ours
        return ours(iterator) if isinstance(ours, StepRunner) else ours([next(iterator)])


def _needing_python(model: Model) -> ValueError:
    """The error for a model that Keras runs op by op, and that JAX cannot trace."""
    names = [repr(it.name) for it in private.layers_of(model) if not it.supports_jit]
    culprit = f"the layer {names[-1]}" if names else "its step"
    return unsupported_model(
        f"JAX cannot trace {culprit}, and workers run no Python;"
        " move that work into the data pipeline"
    )


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays) if arrays[1:] else arrays[0]


def _is_sparse(array: object) -> bool:
    return isinstance(array, BCOO)


def _as_tensorflow_takes(array: np.ndarray | jax.Array | BCOO) -> np.ndarray | tf.SparseTensor:
    """An array for TensorFlow. A sparse one stays sparse, and loses its padding."""
    if not isinstance(array, BCOO):
        return np.asarray(array)
    flat = array.update_layout(n_batch=0, n_dense=0)
    indices = np.asarray(flat.indices, np.int64)
    inside = (indices < flat.shape).all(1)
    with tf.device(CLIENT_DEVICE):
        return tf.SparseTensor(indices[inside], np.asarray(flat.data)[inside], flat.shape)


def _as_jax_takes(tensor: tf.Tensor | tf.SparseTensor) -> tf.Tensor:
    """A batch's tensor for JAX: dense, and of 32 bits unless JAX is set to 64."""
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.scatter_nd(tensor.indices, tensor.values, tensor.shape.as_list())
    if not isinstance(tensor, tf.Tensor) or tensor.dtype == tf.string:
        raise unsupported_model(
            f"JAX takes arrays of numbers, and its batch has {tf.type_spec_from_value(tensor)}"
        )
    return tf.cast(tensor, jax.dtypes.canonicalize_dtype(tensor.dtype.as_numpy_dtype))


def _spread(rows: jax.Array) -> jax.Array:
    return jax.numpy.broadcast_to(rows.mean(0), rows.shape)


# A call of this name is translated into the one that cutting knows.
_spread.__name__ = MEAN_OF_SHARD
_named_spread = jax.jit(_spread)
_mean_of_shard = jax.custom_vjp(lambda rows: _named_spread(rows))
_mean_of_shard.defvjp(lambda rows: (_named_spread(rows), None), lambda _, it: (_named_spread(it),))
