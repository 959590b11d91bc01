"""Predicts whole batches, on as many workers at once as there are."""

from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from .._packing import pack, packed_spec, spec_of, unpack
from .._scheduler import Item
from .._tensorflow import CLIENT_DEVICE, call_on_copies, for_workers, tf, written_variables
from . import private
from .batches import as_tensors, spec_for
from .forward import check_graph, refusal
from .loading import Loader
from .pool import Pool, Weights, abandon
from .step import shifted


class _Graph:
    def __init__(self, model: Any, spec: Any, load: Any) -> None:
        self.spec = spec
        examples = Loader(load, spec).load if load else lambda batch: batch
        self._pass = tf.function(
            lambda batch: model.predict_step(examples(batch)), autograph=False
        ).get_concrete_function(spec)
        check_graph(self._pass)
        self.variables = list(self._pass.variables)
        self.seeds = written_variables(self._pass)
        if kept := [it.name for it in self.seeds if not private.is_seed(it)]:
            raise refusal(f"it changes the variable {kept[0]}, so each batch depends on the last")
        self._values = [tf.TensorSpec(it.shape, it.dtype) for it in self.variables]
        self._input = (spec, tf.TensorSpec([], tf.int64))
        self.run = for_workers(self._run, packed_spec(self._values), packed_spec(self._input))

    def _run(self, weights: Any, packed: Any) -> Any:
        batch, position = unpack(packed, self._input)
        pairs = zip(self.variables, unpack(weights, self._values), strict=True)
        values = [(variable, shifted(variable, value, position)) for variable, value in pairs]
        result = call_on_copies(self._pass, batch, values, self.seeds)
        self.result = spec_of(result)
        return pack(result)


@dataclass
class _Batch:
    graph: _Graph
    packed: Any
    item: Item | None = None


class Predictor:
    def __init__(self, model: Any, pool: Pool, load: Any) -> None:
        self._model, self._pool, self._load = model, pool, load
        self._graph: _Graph | None = None
        self._weights: dict[_Graph, Weights] = {}
        self._window = deque[_Batch]()

    def outputs(self, batches: Iterator[Any]) -> Generator[Any, None, None]:
        numbered = enumerate(batches)
        seeds = None
        try:
            while True:
                room = max(0, 2 * self._pool.size() + 2 - len(self._window))
                self._window += [self._prepare(*it) for it in islice(numbered, room)]
                if not self._window:
                    break
                packed = self._pool.despite_loss_of_hub(self._first_result, self._forget)
                graph = self._window.popleft().graph
                result, advanced = unpack(packed, graph.result)
                seeds = seeds or list(zip(graph.seeds, advanced, strict=True))
                yield result
        finally:
            self._forget()
        for variable, value in seeds or []:  # Or the next call would draw the same numbers.
            variable.assign(value)

    def _prepare(self, position: int, batch: Any) -> _Batch:
        with self._pool.steady, tf.device(CLIENT_DEVICE):
            batch = as_tensors(batch)
            spec = spec_for(batch, self._graph and self._graph.spec)
            if self._graph is None or spec != self._graph.spec:
                self._graph = _Graph(self._model, spec, self._load)
            return _Batch(self._graph, pack((batch, tf.constant(position, tf.int64))))

    def _first_result(self) -> Any:
        for batch in self._window:
            if batch.graph not in self._weights:
                with tf.device(CLIENT_DEVICE):
                    packed = pack([it.read_value() for it in batch.graph.variables])
                self._weights[batch.graph] = self._pool.share(packed)
            batch.item = batch.item or self._pool.start(
                batch.graph.run, self._weights[batch.graph], batch.packed
            )
        return self._pool.finish([it.item for it in islice(self._window, 1) if it.item])[0]

    def _forget(self) -> None:
        abandon([batch.item for batch in self._window if batch.item])
        self._weights.clear()
        for batch in self._window:
            batch.item = None
