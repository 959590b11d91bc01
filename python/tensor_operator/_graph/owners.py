"""Writes a program whose variables lie in slices, so that each slice's owner does its updates.

Any other node gets what it would have had: a slice is taken of a whole tensor, and slices are
joined, wherever that is needed. So a node that cannot be sliced costs speed, and changes nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import tensorflow as tf

from .builder import Builder
from .cutting import Wiring, Writer
from .nodes import LOOPS, Node, Tensor
from .plan import Plan
from .private import variable_spec
from .program import Program
from .rules import Combine
from .shards import Shards
from .slices import DENSE_USES, SCATTERS, Owned, Slicing, families_of, has_one_element

# These ops only rearrange a weight. Whoever needs the result runs them, as it has the weight.
_MOVERS = frozenset(
    {"Cast", "ExpandDims", "Identity", "Reshape", "Slice", "Split", "SplitV", "Squeeze"}
    | {"StridedSlice", "Transpose", "Unpack"}
)
# Where these reduce a whole tensor to one element, the slices' results combine by these ops.
_REDUCTIONS = {
    "L2Loss": Combine.SUM,
    "Sum": Combine.SUM,
    "Max": Combine.MAXIMUM,
    "Min": Combine.MINIMUM,
    "All": Combine.ALL,
    "Any": Combine.ANY,
}
# A worker computes its shards' gradients of this size one at a time, or it would hold them all.
_ONE_AT_A_TIME_BYTES = 2**20
# A product of this size is computed slice by slice, so that no shard's whole one ever exists.
_BY_SLICES_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Written:
    """A program's results in the graph, and the nodes that must run for their effects."""

    results: list[Tensor]
    effects: list[str]


def write(
    builder: Builder, program: Program, plan: Plan | None, shards: Shards, wiring: Wiring
) -> Written:
    """Adds a program to the builder's graph. Without a plan, no node is cut by rows."""
    builder.library |= program.library
    writer = _Owners(builder, program, plan or Plan(rows=1), shards, wiring)
    for node, given in zip(program.inputs, wiring.inputs, strict=True):
        writer.once[node.name] = builder.concat(given, 0, node.dtypes[0], shards.home).node
    if program.key and wiring.key:
        writer.once[program.key.name] = wiring.key.node
    writer.write()
    results = [writer.whole(it, shards.home) for it in program.results]
    return Written(results, builder.gathered(writer.finish()))


class _Owners(Writer):
    """A Writer that runs each update of a sliced variable on the slices' owners."""

    def __init__(
        self, builder: Builder, program: Program, plan: Plan, shards: Shards, wiring: Wiring
    ) -> None:
        super().__init__(builder, program, plan, shards, wiring)
        found = {it.node: wiring.slices(it) for it in program.captures if it.is_written}
        self._variables = {name: it for name, it in found.items() if it}
        # The nodes that run once for each slice, and the names of each one's copies.
        self._sliced: dict[str, Owned] = {}
        self._copies: dict[str, list[str]] = {}
        # These variables are needed in one piece, so a copy on the first device stands in.
        self._borrowed = set(self._variables)
        self._movers: set[str] = set()
        self._awaited = {it for node in program.nodes for it in node.after}
        self._large_parts: list[tuple[str, str]] = []
        for family in families_of(program):
            owned = [self._variables.get(it.node) for it in family.variables]
            first = owned[0]
            is_alike = first and all(it and it.slicing == first.slicing for it in owned)
            if first and is_alike and not (family.is_scattered and first.slicing.axis):
                self._borrowed -= {it.node for it in family.variables}
                names = {it.name for it in family.nodes} - plan.cut.keys() - plan.repeated
                self._sliced |= dict.fromkeys(names, first)

    def finish(self) -> list[str]:
        """Returns the nodes that must run, though no result depends on them."""
        names = self._program.effects
        effects = [it for name in names for it in self._copies.get(name, [])]
        effects += [self.once[it] for it in names if it in self.once]
        effects += [it.node for name in names for it in self.pieces.get(Tensor(name), [])]
        effects += [it for name in sorted(self._borrowed) for it in self._give_back(name, effects)]
        # By depth is the order in which gradients arise, and no node then waits for its successor.
        depth: dict[str, int] = {}
        for node in self._program.nodes:
            depth[node.name] = 1 + max((depth[it] for it in node.predecessors), default=0)
        self._large_parts.sort(key=lambda it: depth[it[0]])
        self._builder.one_at_a_time([copy for _, copy in self._large_parts])
        return effects

    def whole(self, tensor: Tensor, device: str) -> Tensor:
        node = self._nodes[tensor.node]
        if node.name in self._copies:
            slices = [Tensor(it, tensor.port) for it in self._copies[node.name]]
            slicing = self._sliced[node.name].slicing
            return self._builder.concat(slices, slicing.axis, self._dtype(tensor), device)
        if node.name in self._movers:
            inputs = [self.whole(it, device) for it in node.inputs]
            copy = self._builder.shared(node.op, inputs, device, **node.attr)
            return Tensor(copy.node, tensor.port)
        # In a batch of few rows, an owner may have no shard.
        has_shard = device in self._shards.devices
        return super().whole(tensor, device if has_shard else self._shards.home)

    def _write(self, node: Node) -> None:
        source = node.inputs[0].node if node.inputs else ""
        is_whole = node.name not in self._plan.cut and node.name not in self._plan.loops
        if node.name in self._borrowed:
            self._borrow(node.name)
        elif node.name in self._variables:
            pass  # Its users are given its slices.
        elif owned := self._sliced.get(node.name):
            copies = [self._on_slice(node, owned, at) for at in range(len(owned.devices))]
            self._copies[node.name] = copies
        elif is_whole and node.op in LOOPS:
            self._lend_to(node)
        elif is_whole and source in self._copies and self._is_total(node):
            self._reduce(node, self._sliced[source])
        elif is_whole and (source in self._copies or source in self._movers) and self._moves(node):
            self._movers.add(node.name)
        else:
            super()._write(node)

    def _moves(self, node: Node) -> bool:
        return node.op in _MOVERS and not node.after and node.name not in self._awaited

    def _is_total(self, node: Node) -> bool:
        return node.op in _REDUCTIONS and has_one_element(node.shapes[0]) and not node.after

    def _after(self, node: Node, owned: Owned | None = None, at: int = 0) -> list[str]:
        """A copy's control inputs. Of nodes that are sliced alike, it awaits only its own slice."""
        after = super()._after(node)
        for name in node.after:
            copies = self._copies.get(name, [])
            after += copies[at : at + 1] if copies and self._sliced[name] is owned else copies
        return after

    def _on_slice(self, node: Node, owned: Owned, at: int) -> str:
        """Adds a node's copy for one slice, and returns its name."""
        inputs, given = [], node.inputs
        if node.op in (*DENSE_USES, *SCATTERS):
            inputs, given = [self._variables[given[0].node].resources[at]], given[1:]
        if node.op in SCATTERS:
            inputs += self._rows_within(given[0], given[1], owned.slicing, at)
        for tensor in () if node.op in SCATTERS else given:
            may_broadcast = node.op not in (*DENSE_USES, "AddN")
            is_broadcast = may_broadcast and self._shape(tensor) != node.shapes[0]
            if is_broadcast:
                inputs.append(self.whole(tensor, owned.devices[at]))
            else:
                inputs.append(self._slice(tensor, node, owned, at))
        return self._copy(node, inputs, owned.devices[at], self._after(node, owned, at))

    def _shape(self, tensor: Tensor) -> tuple[int | None, ...] | None:
        return self._nodes[tensor.node].shapes[tensor.port]

    def _slice(self, tensor: Tensor, user: Node, owned: Owned, at: int) -> Tensor:
        """One slice of any tensor of a family's shape."""
        if self._sliced.get(tensor.node) is owned:
            return Tensor(self._copies[tensor.node][at], tensor.port)
        dtype, device, how = self._dtype(tensor), owned.devices[at], self._plan.layout(tensor)
        shape = self._family_shape(user)
        take = partial(self._range_of, dtype, len(shape), owned.slicing, at)
        if not isinstance(how, Combine) or how is Combine.SAME:
            source = device if self._plan.is_at_hand(tensor) else self._shards.home
            return take(self.whole(tensor, source), source)
        node, parts, size = self._nodes[tensor.node], self.pieces[tensor], math.prod(shape)
        if node.op == "MatMul" and size * dtype.size > _BY_SLICES_BYTES:
            parts = self._sliced_product(node, owned.slicing, at)
            total = self._shards.combined(parts, dtype, how, device)
        else:
            total = self._shards.combined(parts, dtype, how, device, take)
        if size * dtype.size >= _ONE_AT_A_TIME_BYTES:
            self._large_parts += [(node.name, it.node) for it in parts]
        return total

    def _family_shape(self, node: Node) -> list[int]:
        if node.op not in DENSE_USES:
            return [it or 0 for it in node.shapes[0] or ()]
        return list(self._spec(node.inputs[0].node).shape)

    def _spec(self, variable: str) -> tf.TensorSpec:
        return variable_spec(self._captures[variable].handle)

    def _range_of(
        self, dtype: tf.DType, rank: int, slicing: Slicing, at: int, whole: Tensor, device: str
    ) -> Tensor:
        if not slicing.bounds:
            return whole
        begin, size, own = np.zeros(rank), np.full(rank, -1), slicing.ranges()[at]
        begin[slicing.axis] = own.start
        size[slicing.axis] = own.stop - own.start if own.stop else -1
        bounds = [self._builder.constant(it, tf.int64, device) for it in (begin, size)]
        return self._builder.shared("Slice", [whole, *bounds], device, T=dtype, Index=tf.int64)

    def _sliced_product(self, node: Node, slicing: Slicing, at: int) -> list[Tensor]:
        """Each shard's part of one slice of a MatMul, which needs only that slice of one factor."""
        way, factor, parts = self._plan.cut[node.name], slicing.axis, []
        is_transposed = node.attr[f"transpose_{'ab'[factor]}"].b
        along = replace(slicing, axis=1 - factor if is_transposed else factor)
        for shard, device in enumerate(self._shards.devices):
            inputs = [self.share(it, way.layout_of(n), shard) for n, it in enumerate(node.inputs)]
            inputs[factor] = self._range_of(node.dtypes[0], 2, along, at, inputs[factor], device)
            parts.append(self._builder.shared(node.op, inputs, device, **node.attr))
        return parts

    def _rows_within(
        self, rows: Tensor, updates: Tensor, slicing: Slicing, at: int
    ) -> list[Tensor]:
        """The indices and updates of a scatter that fall into one slice."""
        build, home, dtype = self._builder, self._shards.home, self._dtype(rows)
        given = [self.whole(it, home) for it in (rows, updates)]
        if not slicing.bounds:
            return given
        calculate = partial(self._shards.calculate, device=home, dtype=dtype)
        # An index that is out of range goes to an outer slice, and fails there as it should.
        starts = build.constant(slicing.bounds, dtype, home)
        row = build.shared("ExpandDims", [given[0], self._axis(-1)], home, T=dtype)
        passed = self._shards.cast(calculate("GreaterEqual", row, starts), tf.bool, dtype, home)
        place = build.shared("Sum", [passed, self._axis(1)], home, T=dtype)
        chosen = build.shared("Where", [calculate("Equal", place, at)], home)
        own = [
            build.shared("GatherNd", [it, chosen], home, Tparams=kind, Tindices=tf.int64)
            for it, kind in zip(given, [dtype, self._dtype(updates)], strict=True)
        ]
        return [calculate("Sub", own[0], slicing.ranges()[at].start), own[1]]

    def _axis(self, axis: int) -> Tensor:
        return self._builder.constant(axis, tf.int32, self._shards.home)

    def _reduce(self, node: Node, owned: Owned) -> None:
        """Reduces each slice on its owner, as for a gradient's norm."""
        (source, *axes), home, results = node.inputs, self._shards.home, []
        for copy, device in zip(self._copies[source.node], owned.devices, strict=True):
            inputs = [Tensor(copy, source.port), *(self.whole(it, device) for it in axes)]
            results.append(Tensor(self._copy(node, inputs, device)))
        owners = Shards(self._builder, owned.devices, self._shards.counts)
        total = owners.combined(results, node.dtypes[0], _REDUCTIONS[node.op], home)
        self.once[node.name] = total.node

    def _lend_to(self, loop: Node) -> None:
        """Adds a loop that is not cut, with copies of the sliced variables that it reads."""
        home, inputs, after = self._shards.home, [], self._after(loop)
        for tensor in loop.inputs:
            if tensor.node in self._variables and tensor.node not in self._borrowed:
                copy, filled = self._variable_for(loop, tensor, home)
                inputs.append(copy)
                after.append(filled)
            else:
                inputs.append(self.whole(tensor, home))
        self.once[loop.name] = self._copy(loop, inputs, home, after)

    def _reads_of(self, variable: Tensor, dtype: tf.DType, after: Sequence[str]) -> list[Tensor]:
        if variable.node in self.once:
            return super()._reads_of(variable, dtype, after)
        owned = self._variables[variable.node]
        return [
            self._builder.add("ReadVariableOp", [it], device, after=after, dtype=dtype)
            for it, device in zip(owned.resources, owned.devices, strict=True)
        ]

    def _from_reads(
        self, variable: Tensor, reads: Sequence[Tensor], dtype: tf.DType, device: str
    ) -> Tensor:
        axis = self._variables[variable.node].slicing.axis if reads[1:] else 0
        return self._builder.concat(reads, axis, dtype, device)

    def _borrow(self, variable: str) -> None:
        build, home, dtype = self._builder, self._shards.home, self._spec(variable).dtype
        reads = self._reads_of(Tensor(variable), dtype, [])
        copy = build.variable(reads[0].node, dtype, home)
        inputs = [copy, self._from_reads(Tensor(variable), reads, dtype, home)]
        filled = build.add("AssignVariableOp", inputs, home, dtype=dtype).node
        handle = build.add("Identity", [copy], home, after=[filled], T=tf.resource)
        self.once[variable] = handle.node

    def _give_back(self, variable: str, after: Sequence[str]) -> list[str]:
        """Adds the nodes that write a borrowed variable back to its slices."""
        owned, spec = self._variables[variable], self._spec(variable)
        (whole,) = self._reads_of(Tensor(variable), spec.dtype, after)
        take = partial(self._range_of, spec.dtype, spec.shape.rank, owned.slicing)
        slices = [take(at, whole, self._shards.home) for at in range(len(owned.devices))]
        return [
            self._builder.add("AssignVariableOp", [resource, it], device, dtype=spec.dtype).node
            for resource, it, device in zip(owned.resources, slices, owned.devices, strict=True)
        ]
