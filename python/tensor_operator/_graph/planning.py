"""Follows the batch axis through a program, and decides where each node runs. This is pure.

A tensor that is cut has one piece for each shard, and each piece holds the same whole number of
elements for each of its shard's rows. So any two such tensors of one length line up.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from .captures import READERS
from .facts import Dimensions, Facts, Value
from .nodes import Node, StaticShape, Tensor
from .program import Program
from .shapes import SIZE_ARITHMETIC, dimensions_of, values_of
from .sizes import Size, Symbolic, quotient, unknown_size
from .table import CONVOLUTIONS, LINEAR, PRODUCTS, RANDOM, RULES, Combine, Way, ways_of

_HEAVY = CONVOLUTIONS.keys() | PRODUCTS.keys()
# Repeating one of these on each worker costs less than sending its result.
_LIGHT = (RULES.keys() | SIZE_ARITHMETIC | READERS) - _HEAVY - {"PartitionedCall", "CheckNumerics"}
_MAKERS = frozenset({"Fill", "BroadcastTo", "Tile", *RANDOM})
_MOST_STEPS_FROM_A_MAKER = 32
_GRADIENTS = "gradient_tape/"


@dataclass
class Plan:
    """A node that is not named here runs once, on whole tensors, beside the variables."""

    rows: int | Symbolic
    dimensions: dict[Tensor, Dimensions | None] = field(default_factory=dict)
    values: dict[Tensor, Value | None] = field(default_factory=dict)
    # Each of these tensors is used in pieces: as blocks along an axis, or as parts to combine.
    layouts: dict[Tensor, int | Combine] = field(default_factory=dict)
    # These nodes run once for each shard.
    cut: dict[str, Way] = field(default_factory=dict)
    # These nodes run on the whole batch, and their results are then cut again.
    resplit: set[str] = field(default_factory=set)
    # These nodes need nothing from another worker, so each runs them for itself.
    repeated: set[str] = field(default_factory=set)
    # These nodes fill a large tensor from little, so a shard that needs a piece makes it.
    fillers: dict[str, list[Way]] = field(default_factory=dict)
    # These nodes of the forward pass need the whole batch, and are why it is not all cut.
    mixers: list[Node] = field(default_factory=list)
    is_worth_cutting: bool = False

    def in_rows(self, tensor: Tensor) -> tuple[np.ndarray, np.ndarray] | None:
        """`a` and `b`, if a tensor is known to equal `a + b * rows`."""
        value = self.values.get(tensor)
        if not isinstance(value, np.ndarray):
            return None
        fixed = [it if isinstance(it, int) else 0 for it in value.flat]
        shares = [0 if isinstance(it, int) else quotient(it, self.rows) for it in value.flat]
        if not all(isinstance(it, int) for it in shares):
            return None
        return np.reshape(fixed, value.shape), np.reshape(np.array(shares), value.shape)


def plan_for(program: Program, with_rows: Collection[int]) -> Plan:
    """Plans for a batch of two or more rows, which are the first axis of these inputs."""
    batch = [program.inputs[at] for at in with_rows]
    firsts = [shape[0] for it in batch if (shape := it.shapes[0]) and shape[0] is not None]
    planner = _Planner(firsts[0] if firsts else unknown_size())
    plan = planner.plan
    for node in batch:
        if dimensions := _merged(node.shapes[0], [], plan.rows):
            plan.dimensions[Tensor(node.name)] = (plan.rows, *dimensions[1:])
            plan.layouts[Tensor(node.name)] = 0
    plan.repeated |= {it.node for it in program.captures if not it.is_written}
    for node in program.nodes:
        if Tensor(node.name) not in plan.layouts:
            planner.add(node)
    heavy = [it.name in plan.cut for it in program.nodes if it.op in _HEAVY]
    plan.is_worth_cutting = bool(plan.cut) and (any(heavy) or not plan.mixers)
    return plan


def _merged(
    static: StaticShape, candidates: Sequence[tuple[int, Size]], rows: int | Symbolic
) -> Dimensions | None:
    """A tensor's dimensions, given sizes that its axes equal or, if those differ, broadcast to."""
    if static is None:
        return None

    def merged(axis: int, traced: int | None) -> int | Symbolic:
        sizes = [it for at, it in candidates if at == axis]
        symbolic = [it for it in sizes if isinstance(it, Symbolic)]
        for size in symbolic:
            if quotient(size, rows) is not None:
                return size  # It is not 1, so it is not the one that is broadcast.
        if traced is not None:
            return traced
        numbers = [it for it in sizes if isinstance(it, int) and it != 1]
        others = {*symbolic} or {it for it in sizes if isinstance(it, int)}
        return numbers[0] if numbers else others.pop() if len(others) == 1 else unknown_size()

    return tuple(merged(axis, it) for axis, it in enumerate(static))


class _Planner:
    def __init__(self, rows: int | Symbolic) -> None:
        self.plan = Plan(rows)
        self._steps_from_a_maker: dict[str, int] = {}
        self._backward: set[str] = set()

    def add(self, node: Node) -> None:
        plan = self.plan
        dimensions = [plan.dimensions[it] for it in node.inputs]
        facts = Facts(node, dimensions, [plan.values.get(it) for it in node.inputs], plan.rows)
        ways = ways_of(facts)
        self._infer(facts, ways)
        if _GRADIENTS in node.name or any(it.node in self._backward for it in node.inputs):
            self._backward.add(node.name)
        layouts = [plan.layouts.get(it) for it in node.inputs]
        axes = {at: it for at, it in enumerate(layouts) if isinstance(it, int)}
        ways = [it for it in ways if it.divides_evenly(facts, plan.dimensions)]

        if node.outputs and all(plan.in_rows(it) for it in node.outputs):
            plan.repeated.add(node.name)
        elif node.op in ("Shape", "Size") and axes:
            if dimensions[0] is not None and node.inputs[0].node not in plan.resplit:
                plan.repeated.add(node.name)
        elif axes:
            self._follow(facts, ways, axes)
        elif node.op in LINEAR and set(layouts[: LINEAR[node.op]]) == {Combine.SUM}:
            self._cut(node, Way({}, Combine.SUM, parts=range(LINEAR[node.op])))
        elif way := self._starts_rows(node, ways):
            self._cut(node, way)
        else:
            self._keep_whole(facts, ways)

    def _infer(self, facts: Facts, ways: Sequence[Way]) -> None:
        plan, node = self.plan, facts.node
        sizes = dimensions_of(facts)
        given = list(enumerate(sizes or []))
        stated = {axis for axis, it in given if it is not None and it != -1}
        candidates = [it for it in given if it[0] in stated] + [
            (way.output, facts.shape(at)[axis])
            for way in ways
            if isinstance(way.output, int) and way.output not in stated and node.op != "Reshape"
            for at, axis in way.inputs.items()
        ]
        for output, shape, value in zip(node.outputs, node.shapes, values_of(facts), strict=True):
            if isinstance(value, np.ndarray):
                shape = value.shape
            elif shape is None and sizes is not None:
                shape = (None,) * len(sizes)
            plan.dimensions[output] = _merged(shape, candidates, plan.rows)
            plan.values[output] = value

    def _follow(self, facts: Facts, ways: Sequence[Way], axes: dict[int, int]) -> None:
        """Places a node that has an input in blocks."""
        plan, node = self.plan, facts.node
        way = max(ways, key=lambda it: len(it.inputs.items() & axes.items()), default=None)
        matched = way.inputs.items() & axes.items() if way else set()
        if len(matched) < len(axes) and node.name not in self._backward:
            plan.mixers.append(node)
        if way and matched and (node.op not in READERS or node.inputs[0].node in plan.repeated):
            return self._cut(node, way)
        # It runs on the whole batch, and what follows it can be cut again.
        for output in node.outputs:
            for axis in [way.output] if way and matched else axes.values():
                shape = plan.dimensions[output] or ()
                if isinstance(axis, int) and shape[axis:] and facts.holds_rows(shape[axis]):
                    plan.layouts[output] = axis
                    plan.resplit.add(node.name)
                    break

    def _starts_rows(self, node: Node, ways: Sequence[Way]) -> Way | None:
        """The way to cut a node that makes a batch from nothing, as a GAN's noise does."""
        for way in ways:
            if node.op in _MAKERS and not way.inputs and isinstance(way.output, int):
                shape = self.plan.dimensions[Tensor(node.name)]
                # A fixed batch's size may be a layer's too, so a filler waits until it is asked.
                is_noise = node.op in RANDOM and shape is not None and shape[0] == self.plan.rows
                if is_noise or isinstance(self.plan.rows, Symbolic):
                    return way
        return None

    def _cut(self, node: Node, way: Way) -> None:
        self.plan.cut[node.name] = way
        self.plan.layouts |= dict.fromkeys(node.outputs, way.output)

    def _keep_whole(self, facts: Facts, ways: Sequence[Way]) -> None:
        plan, node = self.plan, facts.node
        if node.op not in _LIGHT:
            return
        if all(it.node in plan.repeated for it in node.inputs):
            plan.repeated.add(node.name)
        known = [self._steps_from_a_maker.get(it.node) for it in node.inputs]
        steps = [0] if node.op in _MAKERS else [it + 1 for it in known if it is not None]
        if steps and max(steps) < _MOST_STEPS_FROM_A_MAKER and node.op not in READERS:
            self._steps_from_a_maker[node.name] = max(steps)
            plan.fillers[node.name] = [it for it in ways if isinstance(it.output, int)]
