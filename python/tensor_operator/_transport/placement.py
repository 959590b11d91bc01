"""One session on chosen workers: its graph so far, and its copies of the client's state."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar, cast

import numpy as np
import tensorflow as tf

from .._graph.builder import Builder
from .._graph.captures import Capture
from .._graph.nodes import Tensor
from .holdings import Contents, Holding
from .master import MOST_BYTES, Call
from .workers import Workers

T = TypeVar("T")
# State travels in messages of about this size, as each is copied several times on its way.
_MESSAGE_BYTES = 32 * 2**20


@dataclass
class Subgraph:
    """What one request runs, and what of the client's that needs, on which devices."""

    fetches: list[Tensor] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    needs: dict[tuple[Holding, str], None] = field(default_factory=dict)
    writes: dict[Holding, None] = field(default_factory=dict)


class Placement:
    """The first device is `home`, which has the state. Others have copies of what is only read."""

    def __init__(self, workers: Workers, most: int, holding: Callable[[Capture], Holding]) -> None:
        self._workers, self._holding = workers, holding
        self.tasks, self._session = workers.open(most)
        self.devices = [self._session.device(it) for it in self.tasks]
        self.home = self.devices[0]
        self.builder = Builder()
        self._built: dict[Hashable, object] = {}
        self._sent: set[str] = set()
        # Each holding that is here, with the devices whose copy is up to date.
        self._fresh: dict[Holding, set[str]] = {}
        self._ahead_of_client: dict[Holding, None] = {}

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """Returns what `build` did when this key first came, so that no graph is made twice."""
        if key not in self._built:
            self._built[key] = build()
        return cast(T, self._built[key])

    def placeholder(self, dtype: tf.DType, device: str) -> Tensor:
        return self.builder.add("Placeholder", [], device, dtype=dtype)

    def captures_for(self, subgraph: Subgraph) -> Callable[[Capture, str], Tensor]:
        """Gives a program its captures, and notes them in the subgraph."""

        def capture(it: Capture, device: str) -> Tensor:
            holding = self._holding(it)
            subgraph.needs[holding, device] = None
            if it.is_written:
                subgraph.writes[holding] = None
            return holding.used(self.builder, device)

        return capture

    def start(self, subgraph: Subgraph, feeds: Mapping[Tensor, np.ndarray]) -> Call[Contents]:
        """Sends whatever of the graph and the state is not here yet, and then starts the run."""
        if (size := sum(it.nbytes for it in feeds.values())) > MOST_BYTES:
            raise ValueError(
                f"a batch has {size / 1e9:.1f} GB, and may have {MOST_BYTES / 1e9:.1f} GB at most"
            )
        stale = [(it, on) for it, on in subgraph.needs if on not in self._fresh.get(it, ())]
        missing = list(dict.fromkeys(it for it, _ in stale if it not in self._fresh))
        copies = [self._copier(*it) for it in stale if it[1] != self.home]
        reads = [self._reader(it) for it in subgraph.writes if it not in self._ahead_of_client]
        self._extend(
            *subgraph.targets,
            *(it.node for it in [*feeds, *subgraph.fetches, *chain(*reads)]),
            *(self._uploader(it)[1] for it in missing),
            *copies,
        )
        for group in _in_messages(missing):
            pairs = (zip(self._uploader(it)[0], it.contents, strict=True) for it in group)
            values = {tensor: value for each in pairs for tensor, value in each}
            self.wait(self._session.run(values, [], [self._uploader(it)[1] for it in group]))
            self._fresh |= {it: {self.home} for it in group}
        if copies:
            self.wait(self._session.run({}, [], copies))
        for holding, device in stale:
            self._fresh[holding].add(device)
        self._fresh |= {it: {self.home} for it in subgraph.writes}
        self._ahead_of_client |= subgraph.writes
        return self._session.run(feeds, subgraph.fetches, subgraph.targets)

    def wait(self, call: Call[T]) -> T:
        return self._workers.wait(call, self.tasks)

    def forget(self, holding: Holding) -> None:
        """Notes that the client has changed a holding, which then goes up again."""
        self._fresh.pop(holding, None)
        self._ahead_of_client.pop(holding, None)

    def download(self) -> dict[Holding, Contents]:
        """What runs have written since the last download that was `delivered`."""
        found: dict[Holding, Contents] = {}
        for group in _in_messages(self._ahead_of_client):
            fetches = [tensor for it in group for tensor in self._reader(it)]
            contents = self.wait(self._session.run({}, fetches, []))
            values = iter(contents)
            found |= {it: [next(values) for _ in it.dtypes] for it in group}
        return found

    def delivered(self) -> None:
        self._ahead_of_client.clear()

    def close(self, *, is_sound: bool) -> threading.Thread:
        self._workers.release(self.tasks)
        return self._session.close(is_sound=is_sound)

    def _extend(self, *roots: str) -> None:
        if not self._sent.issuperset(roots):
            graph = self.builder.take(roots)
            self._sent.update(roots)
            if graph.node:
                self.wait(self._session.extend(graph))

    def _reader(self, holding: Holding) -> list[Tensor]:
        return self.once((holding, "read"), lambda: holding.reader(self.builder, self.home))

    def _uploader(self, holding: Holding) -> tuple[Sequence[Tensor], str]:
        def build() -> tuple[Sequence[Tensor], str]:
            given = [self.placeholder(it, self.home) for it in holding.dtypes]
            return given, holding.writer(self.builder, self.home, given)

        return self.once((holding, "upload"), build)

    def _copier(self, holding: Holding, device: str) -> str:
        return holding.writer(self.builder, device, self._reader(holding))


def _in_messages(holdings: Iterable[Holding]) -> Iterator[list[Holding]]:
    group: list[Holding] = []
    size = 0
    for holding in holdings:
        if group and size + holding.size > _MESSAGE_BYTES:
            yield group
            group, size = [], 0
        group.append(holding)
        size += holding.size
    if group:
        yield group
