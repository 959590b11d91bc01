"""One trace of a model's step, and its graph on a session's workers."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np
import tensorflow as tf

from .._graph.nodes import Tensor
from .._graph.owners import write
from .._graph.plan import Plan
from .._graph.planning import plan_for
from .._graph.private import calls_python
from .._graph.program import Program
from .._graph.random_keys import is_beyond_keys
from .._graph.shards import Shards
from .._graph.tracing import program_of
from .._packing import Nest, Spec, leaves, rebuild, spec_of
from .._tensorflow import CLIENT_DEVICE
from .._transport.channel import Call
from .._transport.history import Entry
from .._transport.master import Contents, Feeds
from .._transport.placement import Placement, Subgraph
from .._transport.rows import RowCache
from .._transport.spool import Spool
from .batches import Batch, shares, widened
from .feed import Rows

Inputs = Sequence[Sequence[Tensor]]


def unsupported_model(reason: str) -> ValueError:
    return ValueError(f"this model cannot run on a cluster: {reason}")


class Trace:
    """A function of one batch, traced for a spec."""

    def __init__(self, function: Callable[[Nest], Nest], spec: Spec) -> None:
        self.spec = spec
        traced = tf.function(lambda *flat: function(rebuild(spec, list(flat))), autograph=False)
        with tf.device(CLIENT_DEVICE):  # Or a variable that it makes would go to `ps`.
            concrete = traced.get_concrete_function(*leaves(spec))
        self.result_spec: Spec = spec_of(concrete.structured_outputs)
        self.program = program = program_of(concrete)
        if calls_python(program.ops):
            raise unsupported_model(
                "it calls Python, through tf.py_function or tf.numpy_function, and workers run none"
            )
        if unkeyed := sorted(filter(is_beyond_keys, program.ops)):
            warnings.warn(
                f"the op {unkeyed[0]} draws from a generator on its worker, so the weights will"
                " depend on which workers come and go",
                RuntimeWarning,
                stacklevel=1,
            )
        self.plan: Callable[[tuple[int, ...]], Plan] = cache(lambda it: plan_for(program, it))

    def result(self, contents: Contents) -> Nest:
        with tf.device(CLIENT_DEVICE):
            kinds = [it.dtype for it in leaves(self.result_spec)]
            tensors = [tf.constant(*it) for it in zip(contents, kinds, strict=True)]
            return rebuild(self.result_spec, tensors)


def trace_for(spec: Spec, traces: Sequence[Trace]) -> Trace | None:
    """The first of these traces that takes batches of this spec. Later ones are wider."""
    return next((it for it in traces if widened(it.spec, spec) == it.spec), None)


@dataclass(frozen=True)
class Cut:
    """How a program runs: in `count` shards by a plan, or without one on a single device."""

    program: Program
    plan: Plan | None = None
    count: int = 1
    lane: int = 0  # This is the device that runs it, if it is not cut.

    def devices(self, placement: Placement) -> list[str]:
        """Each shard's device. Neighbours share one, so that it can add up their results."""
        every = placement.devices[self.lane :][: self.count]
        return [every[at * len(every) // self.count] for at in range(self.count)]

    def start(
        self,
        placement: Placement,
        inputs: Inputs,
        feeds: Feeds,
        counts: Sequence[int],
        key: int,
        *,
        in_order: bool = True,
    ) -> Call[Contents]:
        """Runs it on these tensors of the session's graph, given each shard's number of rows."""
        identity = (self, *map(tuple, inputs))
        graph = placement.session.once(identity, lambda: Graph(self, placement, inputs))
        feeds = {**feeds, **graph.feeds(counts, key)}
        return placement.start(graph.subgraph, feeds, in_order=in_order)


class Graph:
    """A Cut's nodes in a session's graph. It adds to `subgraph`, or makes one of its own."""

    def __init__(
        self, cut: Cut, placement: Placement, inputs: Inputs, subgraph: Subgraph | None = None
    ) -> None:
        self.subgraph = subgraph or Subgraph()
        devices, program = cut.devices(placement), cut.program
        self._counts: dict[str, Tensor] = {}
        self._key = placement.session.placeholder(tf.int64, devices[0]) if program.key else None

        def counts(device: str) -> Tensor:
            if device not in self._counts:
                self._counts[device] = placement.session.placeholder(tf.int32, device)
            return self._counts[device]

        wiring = placement.wiring(self.subgraph, inputs, self._key)
        shards = Shards(placement.session.builder, devices, counts)
        written = write(placement.session.builder, program, cut.plan, shards, wiring)
        self.results = written.results
        self.subgraph.targets += written.effects
        if subgraph is None:
            self.subgraph.fetches = written.results

    def feeds(self, counts: Sequence[int], key: int, stream: int = 0) -> dict[Tensor, np.ndarray]:
        feeds = dict.fromkeys(self._counts.values(), np.array(counts, np.int32))
        return feeds | ({self._key: np.array([stream, key], np.int64)} if self._key else {})


@dataclass(frozen=True)
class FedStep:
    """A step on a batch that the client has. `key` is what `tf.random` draws from."""

    cut: Cut
    batch: Batch | Rows
    key: int

    @property
    def programs(self) -> tuple[Program, ...]:
        return (self.cut.program,)

    def kept(self, spool: Spool) -> "FedStep | Spooled":
        if isinstance(self.batch, Rows):
            return self
        cut, batch, key = self.cut, spool.put(self.batch), self.key
        return Spooled(lambda: FedStep(cut, batch(), key))

    def start(self, placement: Placement, *, in_order: bool = True) -> Call[Contents]:
        batch, counts = self.batch, shares(self.batch.rows, self.cut.count)
        if isinstance(batch, Rows) and batch.cache and batch.cache.is_on(placement):
            inputs, feeds = self._from_cache(placement, batch.cache, batch.numbers, counts)
        else:
            inputs, feeds = self._from_client(placement, batch.dense())
        return self.cut.start(placement, inputs, feeds, counts, self.key, in_order=in_order)

    def _from_client(self, placement: Placement, batch: Batch) -> tuple[Inputs, Feeds]:
        cut, pieces, session = self.cut, batch.pieces(self.cut.count), placement.session

        def build() -> Inputs:
            devices, pairs = cut.devices(placement), zip(cut.program.inputs, pieces, strict=True)
            return [
                [session.placeholder(node.dtypes[0], it) for it in devices[: len(each)]]
                for node, each in pairs
            ]

        inputs = session.once((cut.program, cut.count, cut.lane, batch.with_rows), build)
        return inputs, dict(zip(chain(*inputs), chain(*pieces), strict=True))

    def _from_cache(
        self, placement: Placement, cache: RowCache, numbers: np.ndarray, counts: Sequence[int]
    ) -> tuple[Inputs, Feeds]:
        def build() -> tuple[list[Tensor], Inputs]:
            devices = self.cut.devices(placement)
            given = [placement.session.placeholder(tf.int32, it) for it in devices]
            shards = [cache.gathered(placement, *it) for it in zip(devices, given, strict=True)]
            return given, list(zip(*shards, strict=True))

        given, inputs = placement.session.once((cache, self.cut.count), build)
        cache.send(placement, numbers)
        pieces = np.split(numbers, np.cumsum(counts[:-1], dtype=int))
        return inputs, dict(zip(given, pieces, strict=True))


@dataclass(frozen=True)
class Spooled:
    """A step whose batch is in the spool, as it is needed again only after a fault."""

    step: Callable[[], Entry]

    def start(self, placement: Placement) -> Call[Contents]:
        return self.step().start(placement)
