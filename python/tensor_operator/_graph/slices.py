"""Decides how variables are cut into slices, and which worker owns each. This is pure.

A weight, its optimizer's moments and the elementwise ops between them make a family, which is
sliced alike. An owner then sums the gradient of its slice, and updates it, with no help.
The slices follow from the program and the number of shards, and never from the workers.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import tensorflow as tf

from .captures import Capture, Users
from .nodes import LOOPS, Node, StaticShape, Tensor
from .private import creation_order, op_definition, variable_spec
from .program import Program
from .rules import ELEMENTWISE

Shape = tuple[int, ...]
DENSE_USES = ("ReadVariableOp", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
SCATTERS = tuple(f"ResourceScatter{it}" for it in ("Add", "Sub", "Update", "Mul", "Div"))
_ELEMENTWISE = frozenset(ELEMENTWISE) - {"EnsureShape"}
# A slice is one message, so a large one holds up whatever is behind it, and a small one costs more
# in calls than it spreads.
_MOST_BYTES = 4 * 2**20
_LEAST_BYTES = 64 * 2**10
# A variable that a step needs whole is cut, for its transfers alone, only if it is larger.
_MOST_WHOLE_BYTES = 64 * 2**20
# All weights stay on the first worker if they are fewer bytes than this.
_LEAST_TOTAL_BYTES = 256 * 2**10
_TINY_BYTES = 16 * 2**10


@dataclass(frozen=True)
class Slicing:
    """A variable's slices along an axis, each owned by the worker that has a certain shard."""

    axis: int = 0
    bounds: tuple[int, ...] = ()  # These are where all but the first slice start.
    owners: tuple[int, ...] = (0,)
    shards: int = 1

    def ranges(self) -> list[slice]:
        return [slice(*it) for it in pairwise([0, *self.bounds, None])]

    def places(self, workers: int) -> list[int]:
        """Each owner's place among so many workers."""
        return [it * min(workers, self.shards) // self.shards for it in self.owners]


WHOLE = Slicing()


@dataclass(frozen=True)
class Owned:
    """A variable's slices in a graph."""

    slicing: Slicing
    devices: Sequence[str]
    resources: Sequence[Tensor]


@dataclass
class Family:
    """Variables of one shape, and the nodes that can work on them slice by slice."""

    shape: Shape
    variables: list[Capture] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    @property
    def is_scattered(self) -> bool:
        """Whether it is updated by rows, and so can be cut along its first axis alone."""
        return any(it.op in SCATTERS for it in self.nodes)


def families_of(program: Program) -> list[Family]:
    """The families of those variables that a program writes, and never needs in one piece."""
    shapes = {it.node: _shape_of(it) for it in program.captures if it.is_written}
    nodes, users = {it.name: it for it in program.nodes}, Users(program.library)

    def shape(tensor: Tensor) -> StaticShape:
        return nodes[tensor.node].shapes[tensor.port] if tensor.node in nodes else None

    for node in program.nodes:
        for at, tensor in enumerate(node.inputs):
            if shapes.get(tensor.node) and not _can_use_slices(node, at, users, nodes):
                shapes[tensor.node] = None
    members = {name: it for name, it in shapes.items() if it}
    leader = {it: it for it in nodes}

    def find(name: str) -> str:
        while leader[name] != name:
            leader[name] = name = leader[leader[name]]
        return name

    for node in program.nodes:
        own: StaticShape = None
        if node.op in (*DENSE_USES, *SCATTERS):
            own = members.get(node.inputs[0].node)
        elif node.op in _ELEMENTWISE and not op_definition(node.op).is_stateful:
            own, given = node.shapes[0], [shape(it) for it in node.inputs]
            is_aligned = node.op == "AddN" or all(it == own or has_one_element(it) for it in given)
            own = own if is_aligned else None
        if own and None not in own:
            members[node.name] = tuple(it or 0 for it in own)
            for tensor in node.inputs[: 1 if node.op in SCATTERS else None]:
                # Those that take one gradient belong together too, but not those of one constant.
                if members.get(tensor.node) == own or (
                    shape(tensor) == own and _is_computed(nodes[tensor.node])
                ):
                    leader[find(tensor.node)] = find(node.name)

    families: dict[str, Family] = {}
    for it in sorted(program.captures, key=lambda it: creation_order(it.handle)):
        if it.node in members:
            families.setdefault(find(it.node), Family(members[it.node])).variables.append(it)
    for name in members.keys() - shapes.keys():
        if find(name) in families:
            families[find(name)].nodes.append(nodes[name])
    return list(families.values())


def _is_computed(node: Node) -> bool:
    return node.op not in ("Const", "Fill") and len(node.dtypes) == 1


def has_one_element(shape: StaticShape) -> bool:
    return shape is not None and all(it == 1 for it in shape)


def slicings_for(
    program: Program, shards: int, known: Mapping[Capture, Slicing]
) -> dict[Capture, Slicing]:
    """A slicing for each of a program's captures. Those that have one already keep it."""
    families = families_of(program)
    in_families = {it for family in families for it in family.variables}
    chosen, alone = dict(known), defaultdict[bool, list[Family]](list)
    for it in program.captures:
        if it not in in_families and (shape := _shape_of(it)):
            alone[it.is_written].append(Family(shape, [it]))
    for family in alone[True]:
        bytes_each = _MOST_BYTES if _bytes(family) > _MOST_WHOLE_BYTES else _MOST_WHOLE_BYTES
        axis, bounds = _cut(family, bytes_each)
        at_home = Slicing(axis, bounds, (0,) * (len(bounds) + 1))
        chosen.setdefault(family.variables[0], at_home)
    for group in (families, alone[False]):
        for family, slicing in zip(group, _shared_out(group, shards), strict=True):
            earlier = [known[it] for it in family.variables if it in known]
            chosen = dict.fromkeys(family.variables, [*earlier, slicing][0]) | chosen
    return dict.fromkeys(program.captures, WHOLE) | chosen


def _shape_of(capture: Capture) -> Shape | None:
    """The shape of a variable or tensor that could be sliced."""
    handle = capture.handle
    spec = variable_spec(handle) if handle.dtype == tf.resource else handle
    is_plain = spec is not None and spec.dtype.is_numeric and spec.shape.is_fully_defined()
    return tuple(spec.shape) if spec is not None and is_plain and all(spec.shape) else None


def _bytes(family: Family) -> int:
    handle = family.variables[0].handle
    return math.prod(family.shape) * int((variable_spec(handle) or handle).dtype.size)


def _can_use_slices(node: Node, at: int, users: Users, nodes: Mapping[str, Node]) -> bool:
    if node.op in SCATTERS:
        indices, updates = (nodes[it.node].shapes[it.port] for it in node.inputs[1:])
        return len(indices or ()) == 1 and bool(updates)
    if node.op in LOOPS:  # It gets a copy, which nothing after it must take for the variable.
        is_passed_on = any(Tensor(node.name, at) in it.inputs for it in nodes.values())
        return users.only_reads(node, at) and not is_passed_on
    return node.op in DENSE_USES


def _cut(family: Family, bytes_each: int) -> tuple[int, Shape]:
    """An axis, and bounds along it. Slices along the first need no copy."""
    count, shape = -(-_bytes(family) // bytes_each), family.shape
    long_enough = [at for at, it in enumerate(shape) if it >= count]
    axis = 0 if family.is_scattered else [*long_enough, shape.index(max(shape))][0]
    count = min(count, shape[axis])
    return axis, tuple(shape[axis] * at // count for at in range(1, count))


def _shared_out(families: Sequence[Family], shards: int) -> Iterable[Slicing]:
    """Gives the largest slice that is left to whoever has least."""
    sizes = list(map(_bytes, families))
    total = sum(sizes)
    bytes_each = _MOST_BYTES if shards == 1 else total // (2 * shards)
    cuts = [_cut(it, max(_LEAST_BYTES, min(_MOST_BYTES, bytes_each))) for it in families]
    loads, slicings = [0.0] * shards, {}
    for at in sorted(range(len(families)), key=lambda it: -sizes[it] / (len(cuts[it][1]) + 1)):
        (axis, bounds), owners = cuts[at], []
        if total >= _LEAST_TOTAL_BYTES and sizes[at] > min(_TINY_BYTES, total // 1000):
            for _ in range(len(bounds) + 1):
                owners.append(loads.index(min(loads)))
                loads[owners[-1]] += sizes[at] / (len(bounds) + 1)
        slicings[at] = Slicing(axis, bounds, tuple(owners), shards) if owners else WHOLE
    return [slicings[at] for at in range(len(families))]
