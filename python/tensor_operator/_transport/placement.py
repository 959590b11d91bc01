"""A placement is a training's presence on one set of workers: its sessions and its state there."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TypeVar

import tensorflow as tf

from .._errors import ClusterError
from .._gateway.membership import Task
from .._graph.captures import Capture
from .._graph.cutting import Wiring
from .._graph.nodes import Tensor
from .._graph.slices import WHOLE, Owned
from .channel import Call, Lease, new_container
from .master import Contents, Feeds, Request, Session, new_job
from .messages import check_size, size_of
from .resources import Part, Resource, Slices, parts_of
from .snapshots import Buffer, Snapshot, SnapshotStore
from .transfers import Transfers
from .workers import LARGE_BYTES, Workers

T = TypeVar("T")
# So many messages of a transfer are on their way at once.
_WINDOW = 4


@dataclass
class Subgraph:
    """What one request runs, with the whole copies that it needs, and what it writes."""

    fetches: list[Tensor] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    mirrors: dict[tuple[Resource, str], None] = field(default_factory=dict)
    writes: dict[Resource, None] = field(default_factory=dict)


class Placement:
    """Runs requests on a fixed set of workers, in order. After any error it must be closed.

    The first device is the master's, and runs whatever is neither cut nor sliced.
    """

    def __init__(
        self, workers: Workers, tasks: Sequence[Task], resource: Callable[[Capture], Resource]
    ) -> None:
        self.workers, self.tasks, self._resource = workers, tasks, resource
        self._channels = {it: workers.registry.channel(it) for it in tasks}
        self._job, self._container = new_job(), new_container()
        self._stream = self._channels[tasks[0]].stream()
        self._leases = self._hold(self._container)
        self.store = SnapshotStore(name := new_container(), tasks, self._hold(name))
        self.session = self._session()
        self.transfers = Transfers(self._session(), tasks)
        self.devices = [self.session.device(it) for it in tasks]
        # Each resource that is here, with the devices that have an up-to-date copy of it whole.
        self.mirrors: dict[Resource, set[str]] = {}
        self._mirrored: set[Resource] = set()
        self.free_bytes: dict[Task, int] = {}

    @property
    def sent_bytes(self) -> int:
        return self._stream.sent_bytes

    def await_leases(self) -> None:
        try:
            grants = {task: self.wait(it.granted) for task, it in self._leases.items()}
        except tf.errors.UnimplementedError:
            name = self.workers.registry.gateway.route.name
            raise ClusterError(
                f"the workers of {name!r} are older than this package; once the operator is"
                f" upgraded, run `kubectl tensor restart {name}`"
            ) from None
        self.free_bytes = {task: it.free_bytes for task, it in grants.items()}
        self.workers.kinds.meet({task: it.kind for task, it in grants.items()})

    def wiring(
        self, subgraph: Subgraph, inputs: Sequence[Sequence[Tensor]], key: Tensor | None
    ) -> Wiring:
        """Gives a program its captures, and notes them in the subgraph."""
        build = self.session.builder

        def capture(it: Capture, device: str) -> Tensor:
            if not it.is_written:
                subgraph.mirrors[self._resource(it), device] = None
            return self._resource(it).used(build, device)

        def slices(it: Capture) -> Owned | None:
            subgraph.writes[resource := self._resource(it)] = None
            if resource.slicing == WHOLE:
                return None
            devices, names = self._owners(resource), map(resource.name_of, resource.parts)
            resources = [
                resource.remote_handle(build, *it) for it in zip(devices, names, strict=True)
            ]
            return Owned(resource.slicing, devices, resources)

        return Wiring(inputs, key, capture, slices)

    def start(self, subgraph: Subgraph, feeds: Feeds, *, in_order: bool = True) -> Call[Contents]:
        """Starts a run. One that writes nothing need not wait for those before it."""
        check_size("a batch", sum(map(size_of, feeds.values())))
        request = self.session.request(feeds, subgraph.fetches, subgraph.targets)
        if missing := [(it, on) for it, on in subgraph.mirrors if on not in self.mirrors[it]]:
            copied = self.enqueue(self.transfers.mirror(missing))
            for resource, device in missing:
                self.mirrors[resource].add(device)
                self._mirrored.add(resource)
            if not in_order:
                self.wait(copied)
        if outdated := [it for it in self._mirrored if it in subgraph.writes]:
            self._unmirror(sorted(outdated, key=lambda it: it.name))
        return self.enqueue(request) if in_order else self.session.run(request)

    def enqueue(self, request: Request) -> Call[Contents]:
        return self._stream.enqueue(request.message, request.read)

    def wait(self, call: Call[T]) -> T:
        return self.workers.wait(call, self.tasks)

    def upload(
        self, values: Mapping[Resource, Slices], parts: Sequence[Part] | None = None
    ) -> Call[Contents]:
        """Sends values, or these slices of them. Returns the last call, which may be under way."""
        parts, calls = parts or parts_of(values), deque[tuple[Call[Contents], int]]()
        began, before = time.monotonic(), self.sent_bytes
        with self.workers.transfer("sending the model", sum(it.size for it in parts)) as moved:
            for group, request in self.transfers.uploads(parts, values):
                if len(calls) == _WINDOW:
                    self.wait(calls[0][0])
                    moved(calls.popleft()[1])
                calls.append((self.enqueue(request), sum(it.size for it in group)))
            # A small one goes on beside the steps that follow it.
            for call, size in calls if self.sent_bytes - before > LARGE_BYTES else ():
                self.wait(call)
                moved(size)
        self.workers.note_transfer(self.sent_bytes - before, time.monotonic() - began)
        self._note_new(values)
        return calls[-1][0]

    def download(
        self, resources: Iterable[Resource], keep: Callable[[Part, Contents], None]
    ) -> None:
        """Gives `keep` the slices as they are after every request so far."""
        requests = deque(self.transfers.downloads(dict.fromkeys(resources)))
        calls = deque[tuple[list[Part], Call[Contents]]]()
        size = sum(it.size for group, _ in requests for it in group)
        with self.workers.transfer("fetching the model", size) as moved:
            while requests or calls:
                while requests and len(calls) < _WINDOW:
                    group, request = requests.popleft()
                    calls.append((group, self.enqueue(request)))
                group, call = calls.popleft()
                split_response(group, self.wait(call), keep)
                moved(sum(it.size for it in group))

    def restore(self, snapshot: Snapshot, sources: Mapping[Part, Task | None]) -> None:
        """Sets every resource, from the workers that have its slices, or else from the client."""
        stored: dict[Part, tuple[Buffer, Task]] = {}
        for part, task in sources.items():
            if task and (buffer := snapshot.values[part.resource].buffer):
                stored[part] = buffer, task
        if stored:
            # Workers that are leaving are in no session that outlasts them.
            others = {task for _, task in stored.values()} - {*self.tasks}
            with ExitStack() as on_failure:
                session = self._session(sorted(others))
                on_failure.callback(session.close, gracefully=False)
                request = Transfers(session, self.tasks).restore(stored)
                self.workers.wait(session.run(request), [*self.tasks, *others])
                on_failure.pop_all()
            if closed := session.close(gracefully=True):
                closed.is_done_within(1)
        if rest := [it for it in sources if it not in stored]:
            values = {
                it: value.at_client for it, value in snapshot.values.items() if value.at_client
            }
            self.upload(values, rest)
        self._note_new(snapshot.values)

    def close(self, *, gracefully: bool) -> Call[None] | None:
        """Frees all that it has on the workers but its store of snapshots."""
        self._stream.close()
        for lease in self._leases.values():
            lease.close()
        self.transfers.session.close(gracefully=gracefully)
        return self.session.close(gracefully=gracefully)

    def _hold(self, container: str) -> dict[Task, Lease]:
        return {task: channel.hold(container=container) for task, channel in self._channels.items()}

    def _session(self, others: Sequence[Task] = ()) -> Session:
        channels = [*self._channels.values(), *map(self.workers.registry.channel, others)]
        tasks = [it.task for it in channels]
        return Session(
            channels,
            job=self._job,
            container=self._container,
            wait=lambda call: self.workers.wait(call, tasks),
        )

    def _owners(self, resource: Resource) -> list[str]:
        return [self.devices[it] for it in resource.slicing.places(len(self.devices))]

    def _note_new(self, resources: Iterable[Resource]) -> None:
        """Notes new values, of which no device has a whole copy but the owner of a sole slice."""
        for it in resources:
            self.mirrors[it] = set() if it.parts[1:] else set(self._owners(it))

    def _unmirror(self, resources: Sequence[Resource]) -> None:
        had = {it: self.mirrors[it] for it in resources}
        self._note_new(resources)
        self._mirrored.difference_update(resources)
        # A table's op keeps hold of the table that it made, so that one has to stay.
        variables = [it for it in resources if len(it.dtypes) == 1]
        if copies := [(it, on) for it in variables for on in sorted(had[it] - self.mirrors[it])]:
            self.enqueue(self.transfers.unmirror(copies))


def split_response(
    group: Sequence[Part], contents: Contents, keep: Callable[[Part, Contents], None]
) -> None:
    """Gives `keep` each slice's share of the response to a download."""
    arrays = iter(contents)
    for part in group:
        keep(part, [next(arrays) for _ in part.resource.dtypes])
