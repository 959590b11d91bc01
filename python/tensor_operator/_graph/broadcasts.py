"""Puts off each `BroadcastTo` for as long as that gives the same numbers.

The gradient of a mean spreads a few numbers over a whole batch, and only then scales and adds them.
In BatchNormalization, that is a quarter of all the passes over memory.
"""

from collections.abc import Sequence
from dataclasses import replace

from .nodes import Node, Tensor


def with_late_broadcasts(nodes: Sequence[Node]) -> list[Node]:
    """The same sorted nodes with their broadcasts put off. Some may then be unused."""
    done: dict[str, Node] = {}
    for node in nodes:
        sources = [done.get(it.node) for it in node.inputs]
        at = next((at for at, it in enumerate(sources) if it and it.op == "BroadcastTo"), None)
        if at is not None and len(sources) == 2 and (spread := sources[at]) and not spread.after:
            small, other = spread.inputs[0], node.inputs[1 - at]
            inputs = [small, other][:: -1 if at else 1]
            is_scalar = other.node in done and done[other.node].shapes[other.port] == ()
            if node.op == "AddN" and node.dtypes[0].is_floating:  # The other has the full shape.
                node = replace(node, op="AddV2", inputs=inputs, attr={"T": node.attr["T"]})
            elif node.op in ("Mul", "RealDiv") and is_scalar and small.node in done:
                shapes = [done[small.node].shapes[small.port]]
                early = replace(node, name=f"{node.name}/early", inputs=inputs, shapes=shapes)
                done[early.name] = early
                node = replace(
                    spread, name=node.name, inputs=[Tensor(early.name), spread.inputs[1]]
                )
        done[node.name] = node
    return list(done.values())
