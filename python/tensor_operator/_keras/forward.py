"""One pass of a model over some rows, as Keras' own `train_step` and `test_step` make it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._tensorflow import operations, tf
from . import private


@dataclass
class Term:
    """One of the summands of a loss."""

    name: str
    value: Any
    divisor: Any
    says_sum: bool


def forward(
    model: Any,
    batch: Any,
    training: bool,
    scales: Any = None,
    replace: Callable[[Any], Any] | None = None,
) -> tuple[Any, list[Term], Any]:
    """Updates the metrics, and returns the loss, its terms and the predictions.

    Args:
        scales: What each term is multiplied by, so that the shards' losses add up to the batch's.
        replace: Gives other predictions in place of the model's.
    """
    x, y, weights = data = private.keras().utils.unpack_x_y_sample_weight(batch)
    y_pred = private.call(model, x, training)
    y_pred = replace(y_pred) if replace else y_pred
    terms: list[Term] = []

    def term(name: str, value: Any, divisor: Any = None, says_sum: bool = False) -> Any:
        if scales is not None:
            value = value * tf.cast(scales[len(terms)], value.dtype)
        terms.append(Term(name, value, divisor, says_sum))
        return value

    loss = private.compute_loss(model, data, y_pred, training, term)
    logs = model.compute_metrics(x, y, y_pred, sample_weight=weights)
    if private.overrides(model, "compute_metrics") and (
        odd := set(logs) ^ set(model.get_metrics_result())
    ):
        raise refusal(
            f"compute_metrics and model.metrics disagree on {sorted(odd)}, which cannot be summed"
        )
    return loss, terms, y_pred


def refusal(reason: str) -> ValueError:
    return ValueError(f"this model cannot run on a cluster: {reason}")


def check_graph(concrete: Any) -> None:
    used = operations(concrete)
    if any("PyFunc" in op for op in used):
        raise refusal(
            "it calls Python, through tf.py_function or tf.numpy_function, and workers run none"
        )
    if random := sorted(
        op for op in used if op.startswith(("Random", "TruncatedNormal", "Multinomial"))
    ):
        warnings.warn(
            f"the model draws from tf.random ({random[0]}), so its results will differ from run to"
            " run; use keras.random with a SeedGenerator",
            RuntimeWarning,
            stacklevel=1,
        )
