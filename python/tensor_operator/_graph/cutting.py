"""Writes a program into a graph as its plan says: some nodes once, and some once for each shard.

Which nodes there are, and what each is given, follows from the plan and the number of shards. The
devices decide only where they run, and so cannot change a bit of the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from .builder import Builder
from .captures import Capture
from .lists import LIST_OPS, LIST_SIZES, NEW_LISTS, way_for
from .node_info import Dimensions
from .nodes import Node, Tensor, attribute, called_functions
from .plan import Layout, Loop, Plan
from .private import variable_spec
from .program import Program
from .rules import RANDOM, Combine, Way
from .shards import Shards
from .sizes import is_multiple
from .slices import Owned


@dataclass(frozen=True)
class Wiring:
    """Where a program's inputs come from."""

    inputs: Sequence[Sequence[Tensor]]  # Each is one tensor, or one for each shard.
    key: Tensor | None
    capture: Callable[[Capture, str], Tensor]  # This gives a device's own copy.
    # This gives the slices of a variable that is written, unless it is whole on the first device.
    slices: Callable[[Capture], Owned | None] = lambda _: None


class Writer:
    """Writes a program by its plan, with all that is not cut on the first device. See `owners`."""

    def __init__(
        self, builder: Builder, program: Program, plan: Plan, shards: Shards, wiring: Wiring
    ) -> None:
        self._builder, self._program, self._plan = builder, program, plan
        self._shards, self._wiring = shards, wiring
        self._nodes = {it.name: it for it in [*program.inputs, *program.nodes]}
        self._captures = {it.node: it for it in program.captures}
        # These map a node of the program to its copy, or a tensor to its pieces, in the graph.
        self.once: dict[str, str] = {}
        self.pieces = dict(
            zip((Tensor(it.name) for it in program.inputs), wiring.inputs, strict=True)
        )
        self._repeated: dict[tuple[str, str], str] = {}
        self._blocks: dict[tuple[Tensor, int, int], Tensor] = {}
        # For each loop that is cut, these are the nodes that read variables for it.
        self._reads: dict[str, list[str]] = {}
        self._lent: dict[tuple[str, Tensor], list[Tensor]] = {}

    def write(self) -> None:
        for node in self._program.nodes:
            is_there = node.name in self.once or Tensor(node.name) in self.pieces
            if not is_there and node.name not in self._plan.repeated:
                self._write(node)

    def _write(self, node: Node) -> None:
        plan, home, every = self._plan, self._shards.home, range(len(self._shards.devices))
        if node.name in self._captures:
            self.once[node.name] = self._wiring.capture(self._captures[node.name], home).node
        elif node.name in plan.cut or node.name in plan.loops:
            way = plan.cut.get(node.name)
            copies = [self._piece(node, way, at) if way else self._loop(node, at) for at in every]
            self.pieces |= {it: [Tensor(n, it.port) for n in copies] for it in node.outputs}
        else:
            inputs = [self.whole(it, home) for it in node.inputs]
            self.once[node.name] = self._copy(node, inputs, home, self._after(node))

    def whole(self, tensor: Tensor, device: str) -> Tensor:
        """A whole tensor for a node on that device. TensorFlow sends it if it lies elsewhere."""
        if tensor.node in self.once:
            return Tensor(self.once[tensor.node], tensor.port)
        if tensor.node in self._plan.repeated:
            return self._own_copy(tensor, device)
        pieces, layout = self.pieces[tensor], self._plan.layout(tensor)
        if isinstance(layout, int):
            return self._builder.concat(pieces, layout, self._dtype(tensor), self._shards.home)
        if layout is None or layout is Combine.SAME:
            return pieces[self._shards.devices.index(device)]
        return self._shards.combined(pieces, self._dtype(tensor), layout, self._shards.home)

    def share(self, tensor: Tensor, layout: Layout, shard: int) -> Tensor:
        """What a shard has of any tensor, if that is to have this layout."""
        if isinstance(layout, int):
            return self._block(tensor, layout, shard)
        if layout and self._plan.layout(tensor) is layout:
            return self.pieces[tensor][shard]
        device = self._shards.devices[shard]
        whole = self.whole(tensor, device)
        if layout is Combine.SUM and shard:
            return self._builder.shared("ZerosLike", [whole], device, T=self._dtype(tensor))
        return whole

    def _after(self, node: Node) -> list[str]:
        """A copy's control inputs. Only nodes that run once change state, and so need an order."""
        earlier = [self.once[it] for it in node.after if it in self.once]
        return earlier + [read for it in node.after for read in self._reads.get(it, [])]

    def _copy(
        self, node: Node, inputs: Sequence[Tensor], device: str, after: Sequence[str] = ()
    ) -> str:
        add = self._builder.add
        return add(node.op, inputs, device, name=node.name, after=after, **node.attr).node

    def _dtype(self, tensor: Tensor) -> tf.DType:
        return self._nodes[tensor.node].dtypes[tensor.port]

    def _dimensions(self, tensor: Tensor) -> Dimensions:
        dimensions = self._plan.known[tensor].dimensions
        assert dimensions is not None, "no rule applies to a tensor of unknown rank"
        return dimensions

    def _mask(self, tensor: Tensor, axis: int) -> np.ndarray:
        """A vector with an element for each of a tensor's axes, of which this one's is 1."""
        return np.eye(len(self._dimensions(tensor)), dtype=int)[axis]  # type: ignore[no-any-return]

    def _piece(self, node: Node, way: Way, shard: int) -> str:
        """Adds one shard's copy of a node, and returns its name."""
        shards, device = self._shards, self._shards.devices[shard]
        inputs = [self.share(it, way.layout_of(at), shard) for at, it in enumerate(node.inputs)]
        for at, entry in way.sizes.items():
            mask = np.zeros(cast(tuple[int, ...], self._dimensions(node.inputs[at])), int)
            mask.flat[entry] = 1
            inputs[at] = shards.resized(inputs[at], mask, shard, self._dtype(node.inputs[at]))
        if node.op in LIST_OPS and (place := LIST_OPS[node.op].element_shape) is not None:
            inputs[place] = self._element_shape(node, way, inputs[place], shard)
        if node.op in RANDOM:
            inputs[0] = shards.cast(inputs[0], self._dtype(node.inputs[0]), tf.int64, device)
            return shards.drawn(node.op, inputs, node.dtypes[0], shard).node
        if node.op == "EnsureShape" and not node.attr["shape"].shape.unknown_rank:
            sizes = tf.TensorShape(node.attr["shape"].shape).as_list()
            shape = tf.TensorShape(None if at == way.output else it for at, it in enumerate(sizes))
            node = replace(node, attr=node.attr | {"shape": attribute(shape)})
        return self._copy(node, inputs, device)

    def _element_shape(self, node: Node, way: Way, shape: Tensor, shard: int) -> Tensor:
        """A shard's shape for a list's elements, in which -1 leaves a size or the rank open."""
        op, device = LIST_OPS[node.op], self._shards.devices[shard]
        dtype = self._dtype(node.inputs[op.element_shape or 0])
        if not op.lists:
            return self._shards.calculate("Minimum", shape, -1, device, dtype)
        shape = self._shards.resized(shape, self._mask(node.inputs[0], way.inputs[0]), shard, dtype)
        return self._shards.calculate("Maximum", shape, -1, device, dtype)

    def _block(self, tensor: Tensor, axis: int, shard: int) -> Tensor:
        """A shard's block of any tensor, along an axis."""
        plan, shards, node = self._plan, self._shards, self._nodes[tensor.node]
        pieces = self.pieces.get(tensor, [])
        if len(pieces) == len(shards.devices) and plan.layout(tensor) == axis:
            return pieces[shard]
        if (tensor, axis, shard) not in self._blocks:
            ways = (
                [way_for(node, axis)] if node.op in NEW_LISTS else plan.fillers.get(node.name, [])
            )
            ways = [it for it in ways if it.output == axis and self._lines_up(node, it)]
            if ways:
                block = Tensor(self._piece(node, ways[0], shard), tensor.port)
            else:
                device = shards.devices[shard] if plan.is_at_hand(tensor) else shards.home
                whole, mask = self.whole(tensor, device), self._mask(tensor, axis)
                block = shards.block(whole, self._dtype(tensor), mask, shard, device)
            self._blocks[tensor, axis, shard] = block
        return self._blocks[tensor, axis, shard]

    def _lines_up(self, node: Node, way: Way) -> bool:
        """Whether the inputs that a way cuts are known to divide among the rows."""
        sizes = [self._dimensions(node.inputs[at])[axis] for at, axis in way.inputs.items()]
        return all(is_multiple(it, self._plan.rows) for it in sizes)

    def _own_copy(self, tensor: Tensor, device: str) -> Tensor:
        """A device's own copy of a tensor that needs nothing from any other."""
        plan = self._plan
        if known := plan.in_rows(tensor):
            return self._shards.in_rows(*known, self._dtype(tensor), device)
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
        axis = self._plan.layout(node.inputs[0]) if node.inputs else None
        if not isinstance(axis, int):
            return self._copy(node, [self.whole(it, device) for it in node.inputs], device)
        # It is the shape or the size of something in blocks, which follows from any block's.
        build, tensor, dtype = self._builder, node.inputs[0], node.dtypes[0]
        shard = self._shards.devices.index(device)
        block = self._block(tensor, axis, shard)
        if node.op in LIST_SIZES:
            return self._copy(node, [block], device)
        shape = build.shared("Shape", [block], device, T=self._dtype(tensor), out_type=dtype)
        shape = self._shards.resized(shape, self._mask(tensor, axis), shard, dtype, to_whole=True)
        if node.op == "Size":
            axes = build.constant(0, tf.int32, device)
            shape = build.shared("Prod", [shape, axes], device, T=dtype)
        return shape.node

    def _loop(self, node: Node, shard: int) -> str:
        """Adds one shard's copy of a loop, which has the shards' rows as one more variable."""
        loop, device, after = self._plan.loops[node.name], self._shards.devices[shard], []
        inputs = []
        for tensor, known in zip(node.inputs, loop.variables, strict=True):
            if self._dtype(tensor) == tf.resource and not self._plan.is_at_hand(tensor):
                copy, filled = self._variable_for(node, tensor, device)
                inputs.append(copy)
                after.append(filled)
            else:
                inputs.append(self.share(tensor, known.layout, shard))
        types = [it.as_datatype_enum for it in [*node.dtypes, tf.int32]]
        attr = node.attr | {"T": AttrValue(list={"type": types})}
        attr["output_shapes"] = AttrValue(list={})
        attr |= {it: self._within(loop, it, shard) for it in loop.functions}
        if "/device:CPU:" in device and not _calls_functions(loop):
            # A round's ops are small, and take less time on one thread than handing them out does.
            attr["_lower_using_switch_merge"] = attribute(False)
            for part in loop.functions:
                attr[part].func.attr["_executor"].s = b"SINGLE_THREADED_EXECUTOR"
        inputs.append(self._shards.counts(device))
        return self._copy(replace(node, attr=attr), inputs, device, after)

    def _variable_for(self, loop: Node, variable: Tensor, device: str) -> tuple[Tensor, str]:
        """A device's copy of a variable as it is when a loop starts, and the node that fills it."""
        build, spec = self._builder, variable_spec(self._captures[variable.node].handle)
        assert spec is not None
        if (key := (loop.name, variable)) not in self._lent:
            self._lent[key] = reads = self._reads_of(variable, spec.dtype, self._after(loop))
            self._reads.setdefault(loop.name, []).extend(it.node for it in reads)
        reads = self._lent[key]
        copy = build.variable(reads[0].node, spec.dtype, device)
        inputs = [copy, self._from_reads(variable, reads, spec.dtype, device)]
        return copy, build.shared("AssignVariableOp", inputs, device, dtype=spec.dtype).node

    def _reads_of(self, variable: Tensor, dtype: tf.DType, after: Sequence[str]) -> list[Tensor]:
        home = self._shards.home
        handle = self.whole(variable, home)
        return [self._builder.add("ReadVariableOp", [handle], home, after=after, dtype=dtype)]

    def _from_reads(
        self, variable: Tensor, reads: Sequence[Tensor], dtype: tf.DType, device: str
    ) -> Tensor:
        return reads[0]

    def _within(self, loop: Loop, part: str, shard: int) -> AttrValue:
        """Writes one shard's `cond` or `body` as a function, and returns a reference to it."""
        (program, plan), build = loop.functions[part], Builder(self._builder.library)
        types = [*(it.dtypes[0] for it in program.inputs), tf.int32]
        arguments = {build.add("Placeholder", [], "", dtype=it): it for it in types}
        *variables, counts = arguments
        devices = [str(it) for it in range(len(self._shards.devices))]
        shards = Shards(build, devices, lambda _: counts)
        wiring = replace(self._wiring, inputs=[[it] * len(shards.devices) for it in variables])
        writer = Writer(build, program, plan, shards, wiring)
        writer.write()
        layouts = [it.layout for it in loop.variables] if part == "body" else [None]
        results = [
            (writer.share(it, layout, shard), writer._dtype(it))
            for it, layout in zip(program.results, layouts, strict=True)
        ]
        return build.function(arguments, results + [(counts, tf.int32)] * (part == "body"))


def _calls_functions(loop: Loop) -> bool:
    """Whether a round has a call or an inner loop, for which its one thread would have to wait."""
    return any(
        called_functions(it.attr) for each, _ in loop.functions.values() for it in each.nodes
    )
