"""Follows the batch axis through a program, and decides where each node runs. This is pure."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import tensorflow as tf

from .captures import READERS
from .lists import LIST_OPS, LIST_SIZES, NEW_LISTS, element_of, is_same, way_for
from .node_info import NodeInfo
from .nodes import LOOPS, Node, Tensor
from .opaque import NOISE, calls
from .plan import Known, Loop, Plan
from .private import op_definition, variable_spec
from .program import Program
from .rules import CONVOLUTIONS, PRODUCTS, RANDOM, RULES, Combine, Way, linear_inputs, ways_of
from .shapes import SIZE_ARITHMETIC, inferred, merged, values_of
from .sizes import Symbolic, unknown_size
from .tracing import program_within

_HEAVY = CONVOLUTIONS.keys() | PRODUCTS.keys() | set(LOOPS)
# Repeating one of these on each worker costs less than sending its result.
_LIGHT = RULES.keys() | SIZE_ARITHMETIC | READERS | LIST_OPS.keys() | set(LIST_SIZES)
_LIGHT -= _HEAVY | {"PartitionedCall", "CheckNumerics"}
_MAKERS = frozenset({"Fill", "BroadcastTo", "Tile", *RANDOM})
_MOST_STEPS_FROM_A_MAKER = 32
_MOST_ROUNDS = 8


def plan_for(program: Program, with_rows: Collection[int]) -> Plan:
    """Plans for a batch of two or more rows, which are the first axis of these inputs."""
    shapes = [program.inputs[at].shapes[0] for at in with_rows]
    rows = next((it[0] for it in shapes if it and it[0] is not None), unknown_size())
    inputs = [Known(merged(it.shapes[0], [], rows)) for it in program.inputs]
    for at in with_rows:
        if dimensions := inputs[at].dimensions:
            inputs[at] = Known((rows, *dimensions[1:]), layout=0)
    planner = _Planner(program, rows, inputs, follows_loops=True)
    if culprit := planner.stuck_at:
        # The blocks of a list cannot be joined, so one loop that needs them whole keeps all whole.
        planner = _Planner(program, rows, inputs, follows_loops=False)
        others = [it for it in planner.plan.row_mixers if it.op not in LIST_OPS]
        planner.plan.row_mixers = [culprit, *others]
    plan = planner.plan
    cut = plan.cut.keys() | plan.loops.keys()
    heavy = [it.name in cut for it in program.nodes if it.op in _HEAVY]
    plan.is_worth_cutting = bool(plan.cut) and (any(heavy) or not plan.row_mixers)
    return plan


class _Planner:
    """Plans a program, node by node. Its `plan` is of use only if no node is `stuck_at`.

    Within a loop, shards cannot talk to each other, so a node that needs them to is stuck.
    """

    def __init__(
        self,
        program: Program,
        rows: int | Symbolic,
        inputs: Sequence[Known],
        *,
        follows_loops: bool = True,
        is_in_loop: bool = False,
    ) -> None:
        arguments = (Tensor(it.name) for it in program.inputs)
        self.plan = Plan(rows, dict(zip(arguments, inputs, strict=True)))
        self.plan.repeated |= {it.node for it in program.captures if not it.is_written}
        self.stuck_at: Node | None = None
        self._program, self._follows_loops, self._is_in_loop = program, follows_loops, is_in_loop
        self._nodes = {it.name: it for it in [*program.inputs, *program.nodes]}
        self._steps_from_a_maker: dict[str, int] = {}
        self._backward: set[str] = set()
        for node in program.nodes:
            if Tensor(node.name) not in self.plan.known:
                self._add(node)
                if not self.stuck_at and not self._can_run(node):
                    self.stuck_at = node

    def can_give(self, tensor: Tensor, wanted: int | Combine | None) -> bool:
        """Whether a tensor can be had whole, in blocks along an axis, or as the parts of a sum."""
        known, is_list = self.plan.known[tensor], self._dtype(tensor) == tf.variant
        if known.layout == wanted and wanted is not None:
            return True
        if is_list and (isinstance(known.layout, int) or isinstance(wanted, int)):
            return self._nodes[tensor.node].op in NEW_LISTS
        return self.plan.is_at_hand(tensor) or not self._is_in_loop

    def _dtype(self, tensor: Tensor) -> tf.DType:
        return self._nodes[tensor.node].dtypes[tensor.port]

    def _add(self, node: Node) -> None:
        plan = self.plan
        inputs = [plan.known[it] for it in node.inputs]
        is_backward = node.is_gradient or any(it.node in self._backward for it in node.inputs)
        # A gradient gives the forward loop new lists, in which that keeps what the gradient needs.
        if is_backward and node.op not in NEW_LISTS:
            self._backward.add(node.name)
        axes = {at: it.layout for at, it in enumerate(inputs) if isinstance(it.layout, int)}
        has_lists = tf.variant in [*node.dtypes, *map(self._dtype, node.inputs)]
        if has_lists and node.op in LIST_OPS and self._follows_loops:
            return self._add_list_op(node, inputs)
        if node.op in LOOPS and axes and self._follows_loops and self._add_loop(node, inputs):
            return None
        # What is known of a list is known of its elements, so no rule for tensors may see it.
        inputs = [Known() for _ in inputs] if has_lists else inputs
        info = NodeInfo(
            node, [it.dimensions for it in inputs], [it.value for it in inputs], plan.rows
        )
        ways = [] if has_lists else ways_of(info)
        values = values_of(info)
        dimensions = inferred(info, [it.ties(info) for it in ways], values)
        outputs = zip(node.outputs, node.dtypes, dimensions, values, strict=True)
        for output, dtype, shape, value in outputs:
            plan.known[output] = Known() if dtype == tf.variant else Known(shape, value)
        ways = [it for it in ways if it.divides_evenly(info, dimensions)]
        parts = {inputs[at].layout for at in linear_inputs(node)}

        if node.outputs and all(plan.in_rows(it) for it in node.outputs):
            plan.repeated.add(node.name)
        elif node.op in ("Shape", "Size", *LIST_SIZES) and axes:
            is_known = node.op in LIST_SIZES or inputs[0].dimensions is not None
            if is_known and node.inputs[0].node not in plan.resplit:
                plan.repeated.add(node.name)
        elif axes:
            self._follow(info, ways, axes)
        # A loop adds its rounds' parts to a total that starts out whole.
        elif parts == {Combine.SUM} or (Combine.SUM in parts and self._is_in_loop):
            self._cut(node, Way({}, Combine.SUM, parts=linear_inputs(node)))
        elif way := self._starts_rows(node, ways):
            self._cut(node, way)
        else:
            self._keep_whole(node, ways)
        return None

    def _can_run(self, node: Node) -> bool:
        plan = self.plan
        # A loop that is cut has copies of the variables, which must not be taken for the real ones.
        if any(it.node in plan.loops and self._dtype(it) == tf.resource for it in node.inputs):
            return self._is_in_loop
        if node.name in plan.loops or node.name in plan.repeated:
            return True
        way = plan.cut.get(node.name)
        if way is None and self._is_in_loop:
            return node.op == "NoOp"
        return all(
            self.can_give(it, way.layout_of(at) if way else None)
            for at, it in enumerate(node.inputs)
        )

    def _follow(self, info: NodeInfo, ways: Sequence[Way], axes: dict[int, int]) -> None:
        """Places a node that has an input in blocks."""
        plan, node = self.plan, info.node
        way = max(ways, key=lambda it: len(it.inputs.items() & axes.items()), default=None)
        matched = way.inputs.items() & axes.items() if way else set()
        if len(matched) < len(axes):
            self._note_mixer(node)
        if way and matched and (node.op not in READERS or plan.is_at_hand(node.inputs[0])):
            return self._cut(node, way)
        # It runs on the whole batch, and what follows it can be cut again.
        for output in node.outputs:
            shape = plan.known[output].dimensions or ()
            for axis in [way.output] if way and matched else axes.values():
                if isinstance(axis, int) and shape[axis:] and info.holds_rows(shape[axis]):
                    plan.known[output] = replace(plan.known[output], layout=axis)
                    plan.resplit.add(node.name)
                    break
        return None

    def _note_mixer(self, node: Node) -> None:
        """Notes a node that mixes rows, unless it is a gradient or merely stores the batch."""
        if node.name not in self._backward and node.op != "AssignVariableOp":
            self.plan.row_mixers.append(node)

    def _starts_rows(self, node: Node, ways: Sequence[Way]) -> Way | None:
        """The way to cut a node that makes a batch from nothing, as a GAN's noise does."""
        is_noise = node.op in RANDOM or calls(node, NOISE)
        for way in ways:
            makes_rows = is_noise or (node.op in _MAKERS and not way.inputs)
            if makes_rows and isinstance(way.output, int):
                shape = self.plan.known[Tensor(node.name)].dimensions
                # A fixed batch's size may be a layer's too, so a filler waits until it is asked.
                has_rows = is_noise and shape is not None and shape[way.output] == self.plan.rows
                if has_rows or isinstance(self.plan.rows, Symbolic):
                    return way
        return None

    def _cut(self, node: Node, way: Way) -> None:
        self.plan.cut[node.name] = way
        for output in node.outputs:
            self.plan.known[output] = replace(self.plan.known[output], layout=way.output)

    def _keep_whole(self, node: Node, ways: Sequence[Way]) -> None:
        plan = self.plan
        is_pure = node.outputs and not op_definition(node.op).is_stateful
        may_repeat = node.op in _LIGHT or (self._is_in_loop and is_pure)
        if may_repeat and all(map(plan.is_at_hand, node.inputs)):
            plan.repeated.add(node.name)
        known = [self._steps_from_a_maker.get(it.node) for it in node.inputs]
        steps = [0] if node.op in _MAKERS else [it + 1 for it in known if it is not None]
        may_fill = node.op in _LIGHT and node.op not in READERS
        if may_fill and steps and max(steps) < _MOST_STEPS_FROM_A_MAKER:
            self._steps_from_a_maker[node.name] = max(steps)
            plan.fillers[node.name] = [it for it in ways if isinstance(it.output, int)]

    def _add_list_op(self, node: Node, inputs: Sequence[Known]) -> None:
        plan, (element, agree) = self.plan, element_of(node, inputs)
        axis = element.layout
        if not agree and axis is None:
            element = Known()
        elif not agree or (axis is not None and element.dimensions is None):
            self.stuck_at = self.stuck_at or node
        kinds = LIST_OPS[node.op].outputs
        for output, kind, shape in zip(node.outputs, kinds, node.shapes, strict=True):
            dimensions = element.dimensions
            if kind == "l":
                plan.known[output] = replace(element, layout=None, is_list=True)
            elif dimensions is None:
                plan.known[output] = Known(merged(shape, [], plan.rows))
            else:
                length = (shape and shape[0]) or unknown_size()
                stacked = Known((length, *dimensions))
                plan.known[output] = stacked if kind == "s" else Known(dimensions, element.value)
        if isinstance(axis, int):
            self._cut(node, way_for(node, axis))
        else:
            if any(isinstance(it.layout, int) for it in inputs):
                self._note_mixer(node)
            self._keep_whole(node, [])

    def _add_loop(self, node: Node, first: Sequence[Known]) -> bool:
        """Looks for layouts of a loop's variables that a round keeps, and says if it found any."""
        plan, library = self.plan, self._program.library
        programs = {it: program_within(node, it, library) for it in ("cond", "body")}
        variables = [
            replace(it, layout=it.layout if isinstance(it.layout, int) else Combine.SAME)
            for it in first
        ]
        for _ in range(_MOST_ROUNDS):
            body = _Planner(programs["body"], plan.rows, variables, is_in_loop=True)
            results = [body.plan.known[it] for it in programs["body"].results]
            before, variables = variables, list(map(_either, first, variables, results))
            if all(map(_is_alike, before, variables)):
                break
        else:
            return False
        condition = _Planner(programs["cond"], plan.rows, variables, is_in_loop=True)
        layouts = [None if it.layout is Combine.SAME else it.layout for it in variables]
        if (
            body.stuck_at
            or condition.stuck_at
            or not condition.can_give(programs["cond"].results[0], None)
            or not all(map(body.can_give, programs["body"].results, layouts))
            or not all(map(self.can_give, node.inputs, layouts))
            or not all(map(self._can_copy, node.inputs))
            or any(it.dimensions is None and isinstance(it.layout, int) for it in variables)
        ):
            return False
        planners = {"cond": condition, "body": body}
        functions = {name: (it, planners[name].plan) for name, it in programs.items()}
        plan.loops[node.name] = Loop(variables, functions)
        plan.known |= zip(node.outputs, variables, strict=True)
        return True

    def _can_copy(self, tensor: Tensor) -> bool:
        """Whether each shard can have an input of a loop, which for a resource takes a variable."""
        if self._dtype(tensor) != tf.resource or self.plan.is_at_hand(tensor):
            return True
        return any(
            it.node == tensor.node and variable_spec(it.handle) for it in self._program.captures
        )


def _either(first: Known, variable: Known, result: Known) -> Known:
    """What holds for a loop's variable, given its first value and what a round makes of it."""
    is_cut = isinstance(result.layout, int) or result.layout is Combine.SUM
    layout = result.layout if is_cut else variable.layout
    if first.is_blank:
        return replace(result, layout=layout)
    dimensions = variable.dimensions if variable.dimensions == result.dimensions else None
    value = variable.value if is_same(variable.value, result.value) else None
    return Known(dimensions, value, layout, variable.is_list)


def _is_alike(a: Known, b: Known) -> bool:
    return replace(a, value=None) == replace(b, value=None) and is_same(a.value, b.value)
