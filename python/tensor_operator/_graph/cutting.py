"""Writes a program into a graph as its plan says: some nodes once, and some once for each shard.

Which nodes there are, and what each is given, follows from the plan and the number of shards. The
devices decide only where they run, and so cannot change a bit of the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from .builder import Builder
from .captures import Capture
from .nodes import Node, Tensor, attribute
from .planning import Plan
from .program import Program
from .shards import Shards
from .sizes import is_multiple
from .table import RANDOM, Combine, Way


@dataclass(frozen=True)
class Wiring:
    """Where a program's inputs come from."""

    inputs: Sequence[Sequence[Tensor]]  # Each is one tensor, or one for each shard.
    key: Tensor | None
    capture: Callable[[Capture, str], Tensor]  # This gives a device's own copy.


@dataclass(frozen=True)
class Written:
    results: list[Tensor]
    effects: list[str]


def write(
    builder: Builder, program: Program, plan: Plan | None, shards: Shards, wiring: Wiring
) -> Written:
    """Without a plan, every node runs once, on the first device."""
    builder.library |= program.library
    return _Writer(builder, program, plan or Plan(rows=1), shards, wiring).write()


class _Writer:
    def __init__(
        self, builder: Builder, program: Program, plan: Plan, shards: Shards, wiring: Wiring
    ) -> None:
        self._builder, self._program, self._plan = builder, program, plan
        self._shards, self._wiring = shards, wiring
        self._nodes = {it.name: it for it in [*program.inputs, *program.nodes]}
        self._captures = {it.node: it for it in program.captures}
        # These map a node of the program to its copy, or a tensor to its pieces, in the graph.
        self._once: dict[str, str] = {}
        self._repeated: dict[tuple[str, str], str] = {}
        self._pieces: dict[Tensor, Sequence[Tensor]] = {}
        self._blocks: dict[tuple[Tensor, int, int], Tensor] = {}

    def write(self) -> Written:
        program, plan, home = self._program, self._plan, self._shards.home
        for node, given in zip(program.inputs, self._wiring.inputs, strict=True):
            self._pieces[Tensor(node.name)] = given
            self._once[node.name] = self._shards.joined(given, node.dtypes[0], 0).node
        if program.key and self._wiring.key:
            self._once[program.key.name] = self._wiring.key.node
        for node in program.nodes:
            if node.name in self._once or node.name in plan.repeated:
                continue
            if node.name in self._captures:
                self._once[node.name] = self._wiring.capture(self._captures[node.name], home).node
            elif way := plan.cut.get(node.name):
                copies = [self._piece(node, way, at) for at in range(len(self._shards.devices))]
                self._pieces |= {it: [Tensor(n, it.port) for n in copies] for it in node.outputs}
            else:
                # Only nodes that run once have state, so only they need an order.
                after = [self._once[it] for it in node.after if it in self._once]
                inputs = [self._whole(it, home) for it in node.inputs]
                self._once[node.name] = self._copy(node, inputs, home, after)
        effects = [self._once[it] for it in program.effects if it in self._once]
        effects += [
            piece.node for it in program.effects for piece in self._pieces.get(Tensor(it), [])
        ]
        return Written([self._whole(it, home) for it in program.results], effects)

    def _copy(
        self, node: Node, inputs: Sequence[Tensor], device: str, after: Sequence[str] = ()
    ) -> str:
        add = self._builder.add
        return add(node.op, inputs, device, name=node.name, after=after, **node.attr).node

    def _dtype(self, tensor: Tensor) -> tf.DType:
        return self._nodes[tensor.node].dtypes[tensor.port]

    def _rank(self, tensor: Tensor) -> int:
        dimensions = self._plan.dimensions[tensor]
        assert dimensions is not None, "no rule applies to a tensor of unknown rank"
        return len(dimensions)

    def _whole(self, tensor: Tensor, device: str) -> Tensor:
        """A whole tensor for a node on that device. TensorFlow sends it if it lies elsewhere."""
        if tensor.node in self._once:
            return Tensor(self._once[tensor.node], tensor.port)
        if tensor.node in self._plan.repeated:
            return self._own_copy(tensor, device)
        pieces, dtype, layout = (
            self._pieces[tensor],
            self._dtype(tensor),
            self._plan.layouts[tensor],
        )
        if isinstance(layout, Combine):
            return self._shards.combined(pieces, dtype, layout)
        return self._shards.joined(pieces, dtype, layout)

    def _piece(self, node: Node, way: Way, shard: int) -> str:
        """Adds one shard's copy of a node, and returns its name."""
        device, inputs = self._shards.devices[shard], []
        for at, tensor in enumerate(node.inputs):
            if at in way.inputs:
                inputs.append(self._block(tensor, way.inputs[at], shard))
            elif at in way.parts:
                inputs.append(self._pieces[tensor][shard])
            elif at in way.sizes:
                mask = np.zeros(self._plan.dimensions[tensor], int)  # type: ignore[arg-type]
                mask.flat[way.sizes[at]] = 1
                whole = self._whole(tensor, device)
                inputs.append(self._shards.resized(whole, mask, shard, self._dtype(tensor)))
            else:
                inputs.append(self._whole(tensor, device))
        if node.op in RANDOM:
            inputs[0] = self._shards.cast(inputs[0], self._dtype(node.inputs[0]), tf.int64, device)
            return self._shards.drawn(node.op, inputs, node.dtypes[0], shard).node
        if node.op == "EnsureShape" and not node.attr["shape"].shape.unknown_rank:
            sizes = tf.TensorShape(node.attr["shape"].shape).as_list()
            shape = tf.TensorShape(
                [None if at == way.output else it for at, it in enumerate(sizes)]
            )
            node = Node(node.name, node.op, node.inputs, node.attr | {"shape": attribute(shape)})
        return self._copy(node, inputs, device)

    def _block(self, tensor: Tensor, axis: int, shard: int) -> Tensor:
        """A shard's block of any tensor, along an axis."""
        plan, shards = self._plan, self._shards
        pieces = self._pieces.get(tensor, [])
        if len(pieces) == len(shards.devices) and plan.layouts.get(tensor) == axis:
            return pieces[shard]
        if (tensor, axis, shard) not in self._blocks:
            ways = [it for it in plan.fillers.get(tensor.node, []) if it.output == axis]
            if ways and self._lines_up(tensor.node, ways[0]):
                block = Tensor(self._piece(self._nodes[tensor.node], ways[0], shard), tensor.port)
            else:
                device = shards.devices[shard] if tensor.node in plan.repeated else shards.home
                whole, rank = self._whole(tensor, device), self._rank(tensor)
                block = shards.block(whole, self._dtype(tensor), rank, axis, shard, device)
            self._blocks[tensor, axis, shard] = block
        return self._blocks[tensor, axis, shard]

    def _lines_up(self, name: str, way: Way) -> bool:
        """Whether the inputs that a way cuts are known to divide among the rows."""
        shapes = [self._plan.dimensions[it] for it in self._nodes[name].inputs]
        return all(
            is_multiple((shapes[at] or ())[axis], self._plan.rows)
            for at, axis in way.inputs.items()
        )

    def _own_copy(self, tensor: Tensor, device: str) -> Tensor:
        """A device's own copy of a tensor that needs nothing from any other."""
        plan = self._plan
        if known := plan.in_rows(tensor):
            return self._known(*known, self._dtype(tensor), device)
        waiting = [tensor.node]  # A chain of such nodes may be longer than Python's stack.
        while waiting:
            node = self._nodes[waiting[-1]]
            missing = [
                it.node
                for it in node.inputs
                if it.node in plan.repeated
                and (it.node, device) not in self._repeated
                and not plan.in_rows(it)
            ]
            if missing:
                waiting += missing
            elif (waiting.pop(), device) not in self._repeated:
                self._repeated[node.name, device] = self._repeat(node, device)
        return Tensor(self._repeated[tensor.node, device], tensor.port)

    def _repeat(self, node: Node, device: str) -> str:
        if node.name in self._captures:
            return self._wiring.capture(self._captures[node.name], device).node
        axis = self._plan.layouts.get(node.inputs[0]) if node.inputs else None
        if not isinstance(axis, int):
            return self._copy(node, [self._whole(it, device) for it in node.inputs], device)
        # It is the shape or size of a tensor in blocks, which follows from that of any block.
        build, tensor, dtype = self._builder, node.inputs[0], node.dtypes[0]
        shard, mask = (
            self._shards.devices.index(device),
            np.eye(self._rank(tensor), dtype=int)[axis],
        )
        block = self._block(tensor, axis, shard)
        shape = build.shared("Shape", [block], device, T=self._dtype(tensor), out_type=dtype)
        shape = self._shards.resized(shape, mask, shard, dtype, to_whole=True)
        if node.op == "Size":
            return build.shared(
                "Prod", [shape, build.constant(0, tf.int32, device)], device, T=dtype
            ).node
        return shape.node

    def _known(self, fixed: np.ndarray, shares: np.ndarray, dtype: tf.DType, device: str) -> Tensor:
        if not shares.any():
            return self._builder.constant(fixed, dtype, device)
        shards = self._shards
        varying = shards.calculate("Mul", shards.rows(device, dtype), shares, device, dtype)
        return shards.calculate("AddV2", varying, fixed, device, dtype)
