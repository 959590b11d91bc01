"""Stands in for a model's `train_function` or `test_function`, inside Keras' own loop."""

from functools import partial
from itertools import islice
from typing import Any

from .._membership import Task
from .._packing import pack
from .._tensorflow import CLIENT_DEVICE, tf
from .batches import as_tensors, spec_for, take
from .loading import Loader
from .pool import Pool, Weights, copy_to
from .step import Resident, Step


class Runner:
    on_cluster = True

    def __init__(self, model: Any, pool: Pool, shards: int, load: Any, *, training: bool) -> None:
        self._load = load
        self._loader: Loader | None = None
        self._model, self._pool, self._shards, self._training = model, pool, shards, training
        self._step: Step | None = None
        self._resident: Resident | None = None
        self._forget()

    def __call__(self, iterator: Any) -> Any:
        batches = [as_tensors(it) for it in islice(iterator, self._model.steps_per_execution)]
        if not batches:
            raise StopIteration
        if self._load:
            step, inputs = self._measure_on_workers(batches)
        with self._pool.steady, tf.device(CLIENT_DEVICE):
            if not self._load:
                step = self._step_for(batches, getattr(iterator, "element_spec", None))
                inputs = [step.inputs(step.cut(batch)) for batch in batches]
            for each in inputs:
                step.adder(len(each))
        retrying = self._pool.despite_loss_of_hub
        if self._training and self._model.steps_per_execution > 1 and self._pool.has_hub():
            return retrying(lambda: self._apply_on_hub(step, inputs), self._forget)
        for each in inputs:
            total = retrying(lambda: self._total(step, each), self._forget)  # noqa: B023
            with self._pool.steady:
                logs = step.apply(total)
        return logs

    def _forget(self) -> None:
        # These are what the client last sent or fetched, and where that now lies.
        self._shared: tuple[Any, Weights] | None = None
        self._held: tuple[Any, Any, Task] | None = None

    def _step_for(self, batches: list[Any], declared: Any) -> Step:
        spec = self._step and self._step.spec
        for batch in batches:
            spec = spec_for(batch, spec)
        if self._step is None or spec != self._step.spec:
            first = tf.nest.flatten(declared)[0]
            fixed_rows = getattr(first, "shape", [0])[0] is not None
            return self._make_step(batches[0], spec, fixed_rows=fixed_rows)
        return self._step

    def _make_step(self, batch: Any, spec: Any, *, fixed_rows: bool) -> Step:
        self._step = Step(
            self._model,
            batch,
            spec,
            training=self._training,
            shards=self._shards,
            fixed_rows=fixed_rows,
            loader=self._loader,
        )
        self._resident = None
        self._forget()
        return self._step

    def _measure_on_workers(self, batches: list[Any]) -> tuple[Step, list[list[Any]]]:
        """A shard's share of the loss depends on what the others load, so that is asked first."""
        spec = self._loader and self._loader.references
        for batch in batches:
            spec = spec_for(batch, spec)
        if self._step is None or self._loader is None or spec != self._loader.references:
            with self._pool.steady, tf.device(CLIENT_DEVICE):
                self._loader = loader = Loader(self._load, spec)
            (shapes,) = self._ask_workers(loader.shapes, [take(batches[0], 0, 1)])
            with self._pool.steady, tf.device(CLIENT_DEVICE):
                self._make_step(loader.stand_in(shapes), loader.spec, fixed_rows=False)
        assert self._step is not None
        step, inputs = self._step, []
        for parts in map(step.cut, batches):
            measures = self._ask_workers(step.measure, parts)
            with tf.device(CLIENT_DEVICE):
                inputs.append(step.inputs(parts, [it.numpy() for it in measures]))
        return step, inputs

    def _ask_workers(self, function: Any, parts: list[Any]) -> list[Any]:
        with tf.device(CLIENT_DEVICE):
            nothing, packed = Weights(pack([]), None), [pack(it) for it in parts]
        return self._pool.finish([self._pool.start(function, nothing, it) for it in packed])

    def _total(self, step: Step, inputs: list[Any]) -> Any:
        pool = self._pool
        with pool.steady:
            packed = step.weights()
            unchanged = self._shared is not None and tf.reduce_all(packed == self._shared[0])
        if self._shared is None or not unchanged:
            self._shared = packed, pool.share(packed)
        weights = self._shared[1]
        results = pool.finish(
            [pool.start(step.shard, weights, *it, to_hub=self._training) for it in inputs]
        )
        add = step.adder(len(results))
        if weights.hub and self._training:
            return pool.on_hub(weights.hub, lambda _: copy_to(CLIENT_DEVICE, add(*results)))
        with pool.steady, tf.device(CLIENT_DEVICE):
            return add(*results)

    def _apply_on_hub(self, step: Step, inputs: list[list[Any]]) -> Any:
        pool = self._pool
        with pool.steady, tf.device(CLIENT_DEVICE):
            resident = self._resident = self._resident or Resident(step)
            now = resident.read()
            fetched, old, hub = self._held or (None, None, None)
            news = now if fetched is None else tf.where(now == fetched, "", now)

        def upload(task: Task) -> tuple[Task, Any]:
            sent = tf.identity(news)
            return task, resident.merge(sent if old is None else old, sent)

        hub, (state, weights) = pool.on_hub(hub, upload)
        for each in inputs:
            shared = Weights(weights, hub)
            results = pool.finish([pool.start(step.shard, shared, *it, to_hub=True) for it in each])
            state, weights = pool.on_hub(
                hub, partial(_advance, resident, step.adder(len(each)), state, results)
            )
        fetched = pool.on_hub(hub, lambda _: copy_to(CLIENT_DEVICE, state))
        self._held = fetched, state, hub
        with pool.steady:
            return resident.write(fetched)


def _advance(resident: Resident, add: Any, state: Any, results: list[Any], _: Task) -> Any:
    return resident.advance(state, add(*results))
