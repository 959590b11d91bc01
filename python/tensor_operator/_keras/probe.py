"""Learns, by trying a few rows on the client, how a batch's results follow from its shards'."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._tensorflow import tf
from . import private
from .batches import doubled, rows_of, take
from .forward import Term, forward, refusal

_ROWS = 16


@dataclass
class Rules:
    """A sum is added up as it is. Anything else is a mean, to which each shard gives its share."""

    term_is_sum: list[bool]
    mean_metrics: set[int]  # These are the ids of metrics that take one value for a whole batch.

    def scales(self, rows: Sequence[int], divisors: Sequence[Sequence[Any]]) -> Any:
        """For each shard, the factor of each term, given what each shard's terms divide by."""
        counts = np.array(
            [
                [count if it is None else float(it) for it in each]
                for count, each in zip(rows, divisors, strict=True)
            ],
            np.float64,
        )
        totals = counts.sum(axis=0)
        return np.where(self.term_is_sum, 1.0, counts / np.where(totals == 0, 1, totals))


@dataclass
class _Seen:
    terms: list[Term]
    metrics: list[Any]
    state: list[Any]
    y_pred: Any

    def values(self) -> Any:
        return np.array([np.sum(term.value, dtype=np.float64) for term in self.terms])


class Probe:
    """`metrics` are to be summed, and `state` holds the other variables that a pass writes."""

    def __init__(
        self, model: Any, batch: Any, metrics: list[tuple[Any, list[Any]]], state: list[Any]
    ) -> None:
        self._model, self._metrics, self._state = model, metrics, state
        self._batch = batch

    def rules(self, training: bool, shards: int, averaged: set[int]) -> Rules:
        """Raises ValueError if no rule would give the batch's result. It changes no variable."""
        with _restoring([*self._state, *(it.value for it in self._model.metrics_variables)]):
            if shards > 1:
                rows = take(self._batch, 0, min(_ROWS, rows_of(self._batch)))
                self._batch = rows if rows_of(rows) > 1 else doubled(rows)
            once = self._see(self._batch, training)
            self._check_accumulation(once)
            if shards == 1:
                return Rules([True] * len(once.terms), set())
            self._check_state(once, training, averaged)
            rules = self._learn(once, training)
            self._check_cuts(
                self._learn(self._see(self._batch, False), False) if training else rules
            )
            return rules

    def _see(
        self, batch: Any, training: bool, *, fixed: Any = None, start: float = 0, keep: bool = False
    ) -> _Seen:
        def replace(y_pred: Any) -> Any:
            return tf.nest.map_structure(private.with_mask_of, y_pred, fixed)

        for _, variables in self._metrics:
            for variable in variables:
                variable.assign(tf.cast(tf.fill(variable.shape, start), variable.dtype))
        with _restoring([] if keep else self._state):
            _, terms, y_pred = forward(
                self._model, batch, training, replace=None if fixed is None else replace
            )
            metrics = [
                np.concatenate([np.ravel(it) for it in each], dtype=np.float64)
                for _, each in self._metrics
            ]
            return _Seen(terms, metrics, [it.numpy() for it in self._state], y_pred)

    def _check_accumulation(self, seen: _Seen) -> None:
        plain, raised = (
            self._see(self._batch, False, fixed=seen.y_pred, start=it) for it in (0, 3)
        )
        for (metric, _), low, high in zip(
            self._metrics, plain.metrics, raised.metrics, strict=True
        ):
            if not _close(low + 3, high):
                raise refusal(
                    f"the metric {metric.name} does not just add to its state,"
                    " so it cannot be summed over shards"
                )

    def _check_state(self, whole: _Seen, training: bool, averaged: set[int]) -> None:
        part = self._see(take(self._batch, 0, 1), training)
        for variable, a, b in zip(self._state, whole.state, part.state, strict=True):
            if id(variable) not in averaged and not np.array_equal(a, b):
                raise refusal(f"it sets the variable {variable.name} from the batch; pass shards=1")

    def _learn(self, once: _Seen, training: bool) -> Rules:
        """With every row there four times, a sum grows and a mean stays, even through noise."""
        batch, y_pred = (doubled(doubled(it)) for it in (self._batch, once.y_pred))
        repeated = self._see(batch, training, fixed=y_pred)
        is_sum = np.abs(repeated.values()) > 2 * np.abs(once.values())
        return Rules(
            [bool(it) or term.says_sum for it, term in zip(is_sum, once.terms, strict=True)],
            {
                id(metric)
                for (metric, _), a, b in zip(
                    self._metrics, once.metrics, repeated.metrics, strict=True
                )
                if isinstance(metric, private.keras().metrics.Mean) and a[-1] == b[-1] != 0
            },
        )

    def _check_cuts(self, rules: Rules) -> None:
        """The predictions are held still, and whatever is random all the same is let pass."""
        rows = rows_of(self._batch)
        y_pred = self._see(self._batch, False, keep=True).y_pred
        whole, again = (self._see(self._batch, False, fixed=y_pred, keep=True) for _ in range(2))
        cuts = [(0, (rows + 2) // 3), ((rows + 2) // 3, rows)]
        sizes = [stop - start for start, stop in cuts]
        parts = [
            self._see(take(self._batch, *cut), False, fixed=take(y_pred, *cut)) for cut in cuts
        ]
        scales = rules.scales(sizes, [[term.divisor for term in part.terms] for part in parts])
        summed = (scales * [part.values() for part in parts]).sum(axis=0)
        for term, a, b, total in zip(
            whole.terms, whole.values(), again.values(), summed, strict=True
        ):
            if a == b and not _close(a, total, term.value.dtype):
                raise refusal(
                    f"{term.name} is neither a sum nor a mean over the rows; pass shards=1"
                )
        for at, (metric, _) in enumerate(self._metrics):
            factors = np.divide(sizes, rows) if id(metric) in rules.mean_metrics else [1, 1]
            total = sum(part.metrics[at] * it for part, it in zip(parts, factors, strict=True))
            if np.array_equal(whole.metrics[at], again.metrics[at]) and not _close(
                whole.metrics[at], total
            ):
                raise refusal(
                    f"the metric {metric.name} cannot be summed over shards; have it return one"
                    " value for each row, or pass shards=1"
                )


def _close(a: Any, b: Any, dtype: Any = tf.float32) -> bool:
    rtol = 2e-5 if dtype.size > 2 else 2e-2
    # A sum near zero still has the rounding of its larger neighbours, such as a metric's count.
    atol = 1e-6 + rtol * np.max(np.abs(np.nan_to_num(a)), initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=atol, equal_nan=True))


@contextmanager
def _restoring(variables: Sequence[Any]) -> Iterator[None]:
    before = [tf.identity(variable) for variable in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)
