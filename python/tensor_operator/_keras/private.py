"""Every use of Keras' private API is in this module, which imports Keras only when called."""

import importlib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._tensorflow import tf

_BACKEND = "keras.src.backend.tensorflow"


def keras(module: str = "") -> Any:
    return importlib.import_module(f"keras{module}")


def is_making_a_variable() -> bool:
    return any(
        frame.f_code.co_name == "_initialize"
        and frame.f_globals.get("__name__", "").startswith(_BACKEND)
        for frame, _ in traceback.walk_stack(None)
    )


@contextmanager
def notice_of_plain_fit() -> Iterator[None]:
    """Warns once if `Model.fit` runs here, where its user may think that workers do it."""
    if "keras" not in sys.modules:  # It would take seconds to import.
        yield
        return
    kind, warned = keras().Model, False
    inherited = kind.make_train_function

    def warning(model: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal warned
        if not warned and not getattr(model.train_function, "on_cluster", False):
            warned = True
            message = "model.fit runs in this process, and uses no worker; call cluster.fit instead"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return inherited(model, *args, **kwargs)

    kind.make_train_function = warning
    try:
        yield
    finally:
        del kind.make_train_function


def overrides(model: Any, method: str) -> bool:
    return getattr(getattr(model, method), "__func__", None) is not getattr(keras().Model, method)


def has_strategy(model: Any) -> bool:
    return model._distribute_strategy is not None


def layers_of(model: Any) -> list[Any]:
    return list(model._flatten_layers())


def call(model: Any, x: Any, training: bool) -> Any:
    return model(x, training=training) if model._call_has_training_arg else model(x)


def mask_of(tensor: Any) -> Any:
    return keras(".src.backend.common.masking").get_keras_mask(tensor)


def with_mask_of(source: Any, tensor: Any) -> Any:
    keras(".src.backend.common.masking").set_keras_mask(tensor, mask_of(source))
    return tensor


def divisor_of(loss: Any, y_pred: Any, weight: Any) -> Any:
    """What a loss divides its sum by, or None if that is just in proportion to the rows."""
    mask = mask_of(y_pred)
    if loss.reduction == "mean_with_sample_weight":
        counted = keras(".src.losses.loss").apply_mask(weight, mask, "float32", loss.reduction)
    else:
        counted = mask if loss.reduction in ("mean", "sum_over_batch_size") else None
    return None if counted is None else tf.reduce_sum(tf.cast(counted, tf.float64))


def compute_loss(
    model: Any, data: Any, y_pred: Any, training: bool, term: Callable[..., Any]
) -> Any:
    """The model's loss, with each of its terms passed through `term`, as forward.Term has it."""
    x, y, weights = data
    if overrides(model, "compute_loss"):
        return term("compute_loss", model._compute_loss(x, y, y_pred, weights, training))
    compiled, entries = model._compile_loss, []
    if compiled is not None:
        if not compiled.built:
            compiled(y, y_pred, weights)
        entries = compiled._flat_losses

    def through_term(loss: Any) -> Callable[..., Any]:
        return lambda y, y_pred, weight: term(
            f"the loss {loss.name}",
            loss(y, y_pred, weight),
            divisor_of(loss, y_pred, weight),
            loss.reduction in ("sum", "none", None),
        )

    extra = list(model.losses)
    try:
        if compiled is not None:
            compiled._flat_losses = [it._replace(loss=through_term(it.loss)) for it in entries]
        model._losses_override[:] = [
            term("a layer's add_loss or regulariser", model._aggregate_additional_loss(it))
            for it in extra
        ]
        return model._compute_loss(x, y, y_pred, weights, training)
    finally:
        model._losses_override.clear()
        if compiled is not None:
            compiled._flat_losses = entries


def loss_trackers(model: Any) -> tuple[Any, list[Any]]:
    """The mean of the whole loss, and those of each output's loss, which are the last terms."""
    own = model._compile_loss is None or overrides(model, "compute_loss")
    return model._loss_tracker, [] if own else list(model._compile_loss.metrics)


def simple_metrics(model: Any) -> list[tuple[Any, list[Any]]]:
    """Each metric that has variables of its own, with those."""
    found, waiting = {}, list(model.metrics)
    while waiting:
        metric = waiting.pop(0)
        waiting += [*metric._metrics, *filter(None, getattr(metric, "_flat_metrics", []))]
        if metric._variables:
            found[id(metric)] = (metric, [it.value for it in metric._variables])
    return list(found.values())


def is_seed(variable: Any) -> bool:
    return "seed_generator_state" in variable.name


def batches(
    model: Any, x: Any, batch_size: int | None, steps: int | None
) -> tuple[Iterator[Any], int | None]:
    """The batches that `Model.predict` would take, and their number if it is known."""
    epoch = importlib.import_module(f"{_BACKEND}.trainer").TFEpochIterator(
        x=x,
        batch_size=batch_size,
        steps_per_epoch=steps,
        shuffle=False,
        distribute_strategy=model.distribute_strategy,
    )

    def each() -> Iterator[Any]:
        with epoch.catch_stop_iteration():
            for _, _, iterator in epoch:
                yield iterator.get_next()

    return each(), epoch.num_batches


def joined(outputs: list[Any]) -> Any:
    """Joins the batches' outputs as `Model.predict` does."""
    trainer = importlib.import_module(f"{_BACKEND}.trainer")
    return tf.nest.map_structure(
        lambda *parts: trainer.convert_to_np_if_not_ragged(
            trainer.potentially_ragged_concat(parts)
        ),
        *outputs,
    )
