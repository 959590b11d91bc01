"""The graphs of a step: a pure shard, the sum of the shards, and applying that sum.

A shard changes nothing, so it may run anywhere, and twice. The shards are added in their own order
and applied once. So the result cannot depend on which worker computed what.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

from .._packing import Parcel, leaves, pack, packed_spec, spec_of, unpack
from .._tensorflow import call_on_copies, for_workers, tf, written_variables
from . import private
from .batches import bounds, rows_of, take
from .forward import check_graph, forward, refusal
from .loading import Loader
from .probe import Probe

# Each shard's seeds lie this far from the last one's, or all would drop out the same units.
_SEED_STRIDE = 1_000_003


def shifted(variable: Any, value: Any, position: Any) -> Any:
    if not private.is_seed(variable):
        return value
    return value + tf.cast(tf.stack([position * _SEED_STRIDE, 0]), value.dtype)


def _without(variables: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    ids = set(map(id, others))
    return [variable for variable in variables if id(variable) not in ids]


def _read(variables: Sequence[Any]) -> list[Any]:
    return [variable.read_value() for variable in variables]


def _total(value: Any) -> Any:
    """A loss's sum and, if it was left unreduced, the number of its values."""
    return tf.cast(
        tf.stack(
            [tf.reduce_sum(value), tf.cast(tf.size(value) * bool(value.shape.rank), value.dtype)]
        ),
        tf.float64,
    )


def _add(*parts: Any) -> Any:
    if parts[0] is None:
        return None
    if isinstance(parts[0], tf.IndexedSlices):
        # They stay apart, as optimizers treat an embedding's repeated ids in ways of their own.
        values, indices = (
            tf.concat(it, 0) for it in zip(*((it.values, it.indices) for it in parts), strict=True)
        )
        return tf.IndexedSlices(values, indices, parts[0].dense_shape)
    return reduce(tf.add, parts)


class Step:
    """Making one traces the model, builds what it still lacks, and refuses what cannot be right."""

    def __init__(
        self,
        model: Any,
        batch: Any,
        spec: Any,
        *,
        training: bool,
        shards: int,
        fixed_rows: bool,
        loader: Loader | None = None,
    ) -> None:
        self.spec, self._loader = spec, loader
        self.model, self._training, self._shards, self._fixed_rows = (
            model,
            training,
            shards,
            fixed_rows,
        )
        self._pass = tf.function(self._stateful_pass, autograph=False).get_concrete_function(
            spec, tf.TensorSpec([None], tf.float64)
        )
        check_graph(self._pass)
        self._sort_variables()
        self._rules = Probe(model, batch, self._metrics, self._state).rules(
            training, shards, self._averaged
        )
        self._divisors = self._trace_divisors()

        self._values = [tf.TensorSpec(it.shape, it.dtype) for it in self.sent]
        self.measure = loader and loader.on_worker(self._measure)
        given = loader.references if loader else spec
        self._input = Parcel(
            (given, tf.TensorSpec([None], tf.float64), tf.TensorSpec([3], tf.float64)),
            () if loader else self.cut(batch)[0],
        )
        self.shard = for_workers(self._shard, packed_spec(self._values), *self._input.specs)
        self.weights = tf.function(
            lambda: pack(_read(self.sent)), autograph=False
        ).get_concrete_function()
        self.apply = tf.function(self._apply, autograph=False).get_concrete_function(
            packed_spec(self.result)
        )
        self.adder: Callable[[int], Any] = cache(
            lambda count: for_workers(self._sum, *[packed_spec(self.result)] * count)
        )

    def cut(self, batch: Any) -> list[Any]:
        return [take(batch, *cut) for cut in bounds(rows_of(batch), self._shards)]

    def inputs(self, parts: list[Any], measures: list[Any] | None = None) -> list[Any]:
        """Returns each shard's input. If the parts are references, workers have measured them."""
        if measures is None:
            sizes, divisors = [rows_of(it) for it in parts], [self._divisors(it) for it in parts]
        else:
            if not any(float(it[0]) for it in measures):
                raise ValueError("load returned no rows for a whole batch")
            kept = [at for at, it in enumerate(measures) if float(it[0])]
            parts, sizes = [parts[at] for at in kept], [int(measures[at][0]) for at in kept]
            divisors = [
                [
                    it if has else None
                    for it, has in zip(measures[at][1:], self._has_divisor, strict=True)
                ]
                for at in kept
            ]
        scales = self._rules.scales(sizes, divisors)
        return [
            self._input.pack(
                (part, scales[at], tf.constant([at, sizes[at], sum(sizes)], tf.float64))
            )
            for at, part in enumerate(parts)
        ]

    def _measure(self, batch: Any) -> Any:
        """The rows, and then each term's divisor. Labels come last, and are cheaper to load."""
        rows = tf.shape(leaves(batch)[-1])[0]
        numbers = [rows, *(rows if it is None else it for it in self._divisors(batch))]
        return tf.stack([tf.cast(it, tf.float64) for it in numbers])

    def _stateful_pass(self, batch: Any, scales: Any) -> Any:
        model = self.model
        with tf.GradientTape(watch_accessed_variables=self._training) as tape:
            loss, terms, _ = forward(model, batch, self._training, scales)
            weights = model.trainable_weights if self._training else []
            if weights and not model.optimizer.built:
                with tf.init_scope():
                    model.optimizer.build(weights)
            scaled = model.optimizer.scale_loss(loss) if weights else loss
        self._has_divisor = [term.divisor is not None for term in terms]
        tracked = terms[len(terms) - len(private.loss_trackers(model)[1]) :]
        losses = [_total(it) for it in [loss, *(term.value for term in tracked)]]
        return losses, tape.gradient(scaled, weights) if weights else []

    def _sort_variables(self) -> None:
        model, keras = self.model, private.keras()
        whole, by_output = private.loss_trackers(model)
        metrics = private.simple_metrics(model)
        self._zeroed = [variable for _, variables in metrics for variable in variables]
        self._metrics = [
            it for it in metrics if all(it[0] is not each for each in [whole, *by_output])
        ]
        self.sent = _without(self._pass.variables, self._zeroed)
        self._state = _without(written_variables(self._pass), self._zeroed)
        layers = private.layers_of(model)
        self._averaged = {
            id(variable.value)
            for layer in layers
            if isinstance(layer, keras.layers.BatchNormalization)
            for variable in layer.non_trainable_weights
        }
        if self._shards > 1 and (
            kept := [it.name for it in layers if getattr(it, "stateful", False)]
        ):
            raise refusal(f"the layer {kept[0]} keeps a state for each row; pass shards=1")

    def _trace_divisors(self) -> Callable[[Any], list[Any]]:
        """Masks and sample weights give shards unequal shares, which the client works out first."""
        if self._shards == 1 or not any(self._has_divisor):
            return lambda _: [None] * len(self._has_divisor)

        def divisors(packed: Any) -> list[Any]:
            terms = forward(self.model, unpack(packed, self.spec), self._training)[1]
            return [term.divisor for term in terms if term.divisor is not None]

        whole = tf.compat.v1.wrap_function(divisors, [packed_spec(self.spec)])
        pruned = whole.prune(whole.inputs[0], whole.outputs)  # The masks alone are left.

        def of(part: Any) -> list[Any]:
            found = iter(pruned(pack(part)))
            return [next(found) if has else None for has in self._has_divisor]

        return of

    def _shard(self, weights: Any, *parcel: Any) -> Any:
        batch, scales, place = self._input.unpack(*parcel)
        batch = self._loader.load(batch) if self._loader else batch
        position, rows, all_rows = tf.unstack(place)
        values = [
            (variable, shifted(variable, value, tf.cast(position, tf.int64)))
            for variable, value in zip(self.sent, unpack(weights, self._values), strict=True)
        ]
        values += [(it, tf.zeros(it.shape, it.dtype)) for it in self._zeroed]
        counted = [
            (it, id(metric) in self._rules.mean_metrics)
            for metric, each in self._metrics
            for it in each
        ]
        counted += [(it, id(it) in self._averaged) for it in self._state]
        (losses, gradients), ends = call_on_copies(
            self._pass, (batch, scales), values, [it for it, _ in counted]
        )
        ends = [
            end * tf.cast(rows / all_rows, end.dtype) if is_mean else end
            for end, (_, is_mean) in zip(ends, counted, strict=True)
        ]
        split = len(ends) - len(self._state)
        result = {
            "rows": rows,
            "losses": losses,
            "gradients": gradients,
            "metrics": ends[:split],
            "state": ends[split:],
        }
        self.result = spec_of(result)
        return pack(result)

    def _sum(self, *packed: Any) -> Any:
        parts = [unpack(it, self.result) for it in packed]
        states = zip(*(part.pop("state") for part in parts), strict=True)
        state = [
            _add(*values) if id(variable) in self._averaged else values[0]
            for variable, values in zip(self._state, states, strict=True)
        ]
        return pack(tf.nest.map_structure(_add, *parts) | {"state": state})

    def _apply(self, packed: Any) -> Any:
        model, result = self.model, unpack(packed, self.result)
        for variable, value in zip(self._state, result["state"], strict=True):
            variable.assign(value)
        for variable, value in zip(
            [it for _, each in self._metrics for it in each], result["metrics"], strict=True
        ):
            variable.assign_add(value)
        whole, by_output = private.loss_trackers(model)
        for tracker, (total, count) in zip(
            [whole, *by_output], map(tf.unstack, result["losses"]), strict=True
        ):
            # Keras weighs an output's reduced loss by the rows only where their number is fixed.
            by_rows = (count > 0) | (tracker is whole or self._fixed_rows)
            mean, weight = total / tf.maximum(count, 1), tf.where(by_rows, result["rows"], 1)
            tracker.update_state(tf.cast(mean, tracker.dtype), tf.cast(weight, tracker.dtype))
        if result["gradients"]:
            model.optimizer.apply_gradients(
                zip(result["gradients"], model.trainable_weights, strict=True)
            )
        elif self._training:
            warnings.warn("The model does not have any trainable weights.", stacklevel=1)
        return model.get_metrics_result()


class Resident:
    """The graphs with which `ps` applies steps itself, to a packed copy of every variable."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._variables = [*step.sent, *_without(step.apply.variables, step.sent)]
        self._specs = [tf.TensorSpec(it.shape, it.dtype) for it in self._variables]
        state = packed_spec(self._specs)
        self.read = tf.function(
            lambda: pack(_read(self._variables)), autograph=False
        ).get_concrete_function()
        self.write = tf.function(self._write, autograph=False).get_concrete_function(state)
        # What has not changed on the client since it was fetched goes up as an empty string.
        self.merge = for_workers(
            lambda old, new: self._with_weights(tf.where(new == "", old, new)), state, state
        )
        self.advance = for_workers(self._advance, state, packed_spec(step.result))

    def _with_weights(self, state: Any) -> tuple[Any, Any]:
        return state, state[: len(self._step.sent)]

    def _advance(self, state: Any, total: Any) -> tuple[Any, Any]:
        values = list(zip(self._variables, unpack(state, self._specs), strict=True))
        return self._with_weights(
            pack(call_on_copies(self._step.apply, total, values, self._variables)[1])
        )

    def _write(self, state: Any) -> Any:
        for variable, value in zip(self._variables, unpack(state, self._specs), strict=True):
            variable.assign(value)
        return self._step.model.get_metrics_result()
