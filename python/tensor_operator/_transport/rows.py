"""Caches a training's arrays on its workers, so that each row is uploaded once."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from .._gateway.membership import Task
from .._graph.builder import Builder
from .._graph.nodes import Tensor
from .channel import Lease, new_container
from .messages import size_of
from .placement import Placement

_COPY_BYTES = 16 * 2**20
# A step may need this many times the state's size, and the arrays get half of what is left.
_STEP_MEMORY = 5


class RowCache:
    """A copy of the arrays on each worker. A row is uploaded with the first batch that has it."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self.arrays, self._size = arrays, sum(map(size_of, arrays))
        self._dtypes = [tf.as_dtype(it.dtype) for it in arrays]
        self._leases: dict[Task, Lease] = {}
        self._placement: Placement | None = None
        # Masks of the rows that have been sent to the workers, and of those that have arrived.
        self._sent = self._stored = np.zeros(len(arrays[0]), bool)

    def is_on(self, placement: Placement) -> bool:
        """Whether the placement's workers have the cache, which it sets up if there is room."""
        if placement is not self._placement:
            self._attach(placement)
            self._placement = placement
        return bool(self._leases)

    def gathered(self, placement: Placement, device: str, rows: Tensor) -> list[Tensor]:
        """In a step's graph, each array's rows of these numbers."""
        task = placement.tasks[placement.devices.index(device)]
        return self._gathered(placement.session.builder, placement.session.cpu(task), task, rows)

    def send(self, placement: Placement, rows: np.ndarray) -> None:
        """Sends those of these rows that the workers lack."""
        if not len(new := rows[~self._sent[rows]]):
            return
        session, stored = placement.transfers.session, self._stored

        def build() -> tuple[list[Tensor], list[str]]:
            device = session.cpu(placement.tasks[0])
            given = [session.placeholder(it, device) for it in [tf.int32, *self._dtypes]]
            return given, self._scattered(placement, list(self._leases), given[0], given[1:])

        given, targets = session.once(self, build)
        arrays = [new, *(it[new] for it in self.arrays)]
        feeds = dict(zip(given, arrays, strict=True))
        call = placement.enqueue(session.request(feeds, [], targets))
        call.on_done(lambda has_succeeded: stored.put(new, has_succeeded))
        self._sent[new] = True

    def close(self) -> None:
        leases, self._leases = self._leases, {}
        for lease in leases.values():
            lease.close()

    def _attach(self, placement: Placement) -> None:
        tasks = list(dict.fromkeys(placement.tasks))
        for task in [it for it in self._leases if it not in tasks or not self._leases[it].is_alive]:
            self._leases.pop(task).close()
        donors = dict(self._leases)
        newcomers = [it for it in tasks if it not in donors]
        reserved = _STEP_MEMORY * sum(it.size for it in placement.mirrors)
        if any(2 * self._size > placement.free_bytes[it] - reserved for it in newcomers):
            placement.workers.say(
                f"the arrays' {self._size / 1e9:.2f} GB would not leave a worker enough memory, so"
                " each epoch sends them again"
            )
            return self.close()
        # An earlier placement may yet mark rows in the old array, which newcomers would lack.
        self._stored = self._stored & bool(donors)
        self._sent = self._stored.copy()
        try:
            for task in newcomers:
                channel = placement.workers.registry.channel(task)
                self._leases[task] = channel.hold(container=new_container())
            if newcomers:
                self._fill(placement, newcomers, next(iter(donors), None))
        except BaseException:
            for task in self._leases.keys() - donors.keys():
                self._leases.pop(task).close()
            raise
        return None

    def _fill(self, placement: Placement, newcomers: Sequence[Task], donor: Task | None) -> None:
        session, made = placement.transfers.session, []
        build = session.builder
        for task in newcomers:
            device = session.cpu(task)
            handles = self._handles(build, device, task)
            for handle, array, dtype in zip(handles, self.arrays, self._dtypes, strict=True):
                shape = build.constant(array.shape, tf.int64, device)
                blank = build.constant(b"" if dtype == tf.string else 0, dtype, device)
                room = build.add("Fill", [shape, blank], device, T=dtype, index_type=tf.int64)
                made.append(build.add("AssignVariableOp", [handle, room], device, dtype=dtype).node)
        last = placement.enqueue(session.request({}, [], made))
        if donor:
            device, count = session.cpu(donor), len(self._stored)
            ends = [session.placeholder(tf.int32, device) for _ in range(2)]
            rows = build.add("Range", [*ends, build.constant(1, tf.int32, device)], device)
            values = self._gathered(build, device, donor, rows)
            targets = self._scattered(placement, newcomers, rows, values)
            each = max(1, count * _COPY_BYTES // max(1, self._size))
            for start in range(0, count, each):
                if self._stored[start : start + each].any():
                    bounds = np.array([start, min(count, start + each)], np.int32)
                    feeds = {it: bounds[at, ...] for at, it in enumerate(ends)}
                    last = placement.enqueue(session.request(feeds, [], targets))
        placement.wait(last)

    def _handles(self, build: Builder, device: str, task: Task) -> list[Tensor]:
        container = self._leases[task].container
        return [
            build.variable(f"rows_{at}", it, device, container)
            for at, it in enumerate(self._dtypes)
        ]

    def _gathered(self, build: Builder, device: str, task: Task, rows: Tensor) -> list[Tensor]:
        return [
            build.add("ResourceGather", [it, rows], device, dtype=dtype, Tindices=tf.int32)
            for it, dtype in zip(self._handles(build, device, task), self._dtypes, strict=True)
        ]

    def _scattered(
        self, placement: Placement, tasks: Sequence[Task], rows: Tensor, values: Sequence[Tensor]
    ) -> list[str]:
        session, writes = placement.transfers.session, []
        for task in tasks:
            handles = self._handles(session.builder, device := session.cpu(task), task)
            for handle, value, dtype in zip(handles, values, self._dtypes, strict=True):
                kinds = {"dtype": dtype, "Tindices": tf.int32}
                inputs = [handle, rows, value]
                write = session.builder.add("ResourceScatterUpdate", inputs, device, **kinds)
                writes.append(write.node)
        return session.builder.gathered(writes)
