"""Merges the nodes that compute one scalar again and again.

An optimizer works out its rate anew for every variable. Each of those results would be a call of
its own to the worker that owns the variable.
"""

from collections.abc import Sequence

from .nodes import Node, Tensor, called_functions
from .private import op_definition


def without_repeated_scalars(
    nodes: Sequence[Node], results: Sequence[Tensor]
) -> tuple[list[Node], list[Tensor]]:
    """Merges equal scalars among sorted nodes, in place, and returns the nodes and the results."""
    first: dict[object, str] = {}
    same_as: dict[str, str] = {}

    def renamed(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [Tensor(same_as.get(it.node, it.node), it.port) for it in tensors]

    for node in nodes:
        node.inputs = renamed(node.inputs)
        node.after = sorted({same_as.get(it, it) for it in node.after})
        if node.shapes == [()] and _depends_on_inputs_alone(node):
            attr = [(key, it.SerializeToString()) for key, it in sorted(node.attr.items())]
            key = (node.op, node.is_gradient, *node.inputs, *node.after, *attr)
            if first.setdefault(key, node.name) != node.name:
                same_as[node.name] = first[key]
    return [it for it in nodes if it.name not in same_as], renamed(results)


def _depends_on_inputs_alone(node: Node) -> bool:
    """Whether a node is pure. A read counts, as control inputs order it among the writes."""
    is_pure = not op_definition(node.op).is_stateful and not called_functions(node.attr)
    return (is_pure and node.op != "Placeholder") or node.op == "ReadVariableOp"
