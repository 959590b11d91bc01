"""Writes the small graphs that move state: up, down, into a snapshot store, and out of one."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import tensorflow as tf

from .._gateway.membership import Task
from .._graph.nodes import Tensor
from .master import Request, Session
from .resources import Part, Resource, Slices, in_messages, parts_of
from .snapshots import Buffer


class Transfers:
    """Makes requests that move state, in a session apart, as each new one costs a pass over it.

    Args:
        tasks: The workers that own the slices, each once for every GPU that is used.
    """

    def __init__(self, session: Session, tasks: Sequence[Task]) -> None:
        self.session, self._tasks, self._build = session, tasks, session.builder

    def uploads(
        self, parts: Sequence[Part], values: Mapping[Resource, Slices]
    ) -> Iterator[tuple[list[Part], Request]]:
        self.session.extend(*(self._uploader(it)[1] for it in parts))
        for group in in_messages(parts):
            pairs = (
                zip(self._uploader(it)[0], values[it.resource](it.at), strict=True) for it in group
            )
            feeds = {tensor: array for each in pairs for tensor, array in each}
            yield group, self.session.request(feeds, [], [self._uploader(it)[1] for it in group])

    def downloads(
        self, buffers: Mapping[Resource, Buffer | None]
    ) -> list[tuple[list[Part], Request]]:
        """Requests for the values in these buffers, or with None for the live variables."""
        readers: dict[Part, list[Tensor]] = {}
        for part in parts_of(buffers):
            buffer = buffers[part.resource]
            readers[part] = (
                self._read_buffer(part, buffer, self._owner(part)) if buffer else self._read(part)
            )
        self.session.extend(*(it.node for each in readers.values() for it in each))
        return [
            (group, self.session.request({}, [it for part in group for it in readers[part]], []))
            for group in in_messages(readers)
        ]

    def save(self, resources: Sequence[Resource], buffer: Buffer) -> Request:
        """Copies resources to a buffer. An owner's copy shares memory until a step changes it."""

        def assign(handle: Tensor, value: Tensor, dtype: tf.DType, device: str) -> str:
            return self._build.add("AssignVariableOp", [handle, value], device, dtype=dtype).node

        return self._targets(
            ("save", buffer, *resources),
            lambda: [
                assign(handle, value, dtype, self.session.cpu(task))
                for part in parts_of(resources)
                for task in buffer.store.holders(part)
                for handle, value, dtype in zip(
                    self._on(buffer, part, task),
                    self._read(part),
                    part.resource.dtypes,
                    strict=True,
                )
            ],
        )

    def drop(
        self, resources: Sequence[Resource], buffer: Buffer, but_owners_of: Sequence[Resource]
    ) -> Request:
        kept = frozenset(but_owners_of)
        return self._targets(
            ("drop", buffer, kept, *resources),
            lambda: [
                self._destroy(handle, self.session.cpu(task))
                for part in parts_of(resources)
                for task in buffer.store.holders(part)[part.resource in kept :]
                for handle in self._on(buffer, part, task)
            ],
        )

    def restore(self, sources: Mapping[Part, tuple[Buffer, Task]]) -> Request:
        writers = [self._write(part, self._read_buffer(part, *it)) for part, it in sources.items()]
        return self.session.request({}, [], self._build.gathered(writers))

    def mirror(self, copies: Sequence[tuple[Resource, str]]) -> Request:
        """Gives devices whole copies of resources."""

        def copy(resource: Resource, device: str) -> str:
            slices = [self._read(it) for it in parts_of([resource])]
            whole = [
                self._build.concat(each, resource.slicing.axis, dtype, device)
                for dtype, *each in zip(resource.dtypes, *slices, strict=True)
            ]
            return resource.writer(self._build, device, resource.name, whole)

        return self._targets(("mirror", *copies), lambda: [copy(*it) for it in copies])

    def unmirror(self, copies: Sequence[tuple[Resource, str]]) -> Request:
        return self._targets(
            ("unmirror", *copies),
            lambda: [
                self._destroy(it.remote_handle(self._build, on, it.name), on) for it, on in copies
            ],
        )

    def _targets(self, key: tuple[object, ...], build: Callable[[], list[str]]) -> Request:
        targets = self.session.once(key, lambda: self._build.gathered(build()))
        return self.session.request({}, [], targets)

    def _owner(self, part: Part) -> Task:
        return self._tasks[part.resource.slicing.places(len(self._tasks))[part.at]]

    def _read(self, part: Part) -> list[Tensor]:
        device = self.session.device(self._owner(part))
        return self.session.once(part, lambda: part.resource.reader(self._build, device, part.name))

    def _write(self, part: Part, values: Sequence[Tensor]) -> str:
        device = self.session.device(self._owner(part))
        return part.resource.writer(self._build, device, part.name, values)

    def _uploader(self, part: Part) -> tuple[Sequence[Tensor], str]:
        def build() -> tuple[Sequence[Tensor], str]:
            device = self.session.device(self._owner(part))
            given = [self.session.placeholder(it, device) for it in part.resource.dtypes]
            return given, self._write(part, given)

        return self.session.once(("upload", part), build)

    def _on(self, buffer: Buffer, part: Part, task: Task) -> list[Tensor]:
        device, name = self.session.cpu(task), f"{part.name}/shelf_{buffer.number}"
        return [
            self._build.variable(f"{name}/{at}", dtype, device, buffer.store.container)
            for at, dtype in enumerate(part.resource.dtypes)
        ]

    def _read_buffer(self, part: Part, buffer: Buffer, task: Task) -> list[Tensor]:
        return [
            self._build.shared("ReadVariableOp", [it], self.session.cpu(task), dtype=dtype)
            for it, dtype in zip(self._on(buffer, part, task), part.resource.dtypes, strict=True)
        ]

    def _destroy(self, handle: Tensor, device: str) -> str:
        return self._build.shared("DestroyResourceOp", [handle], device).node
