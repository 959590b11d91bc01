"""Words the warning that a model's step is not cut into shards, or only in part."""

import re
from collections.abc import Collection

from .._graph.nodes import Node
from .._graph.plan import Plan
from .._jax.xla import STABLEHLO_NODE


def why_not_cut(plan: Plan | None, shards: int, layers: Collection[str]) -> str | None:
    """Says why a step is not all cut, or returns None if it is. A sparse batch has no plan."""
    if plan is None:
        return "runs on one worker, uncut, because its batch is sparse or ragged, or has no rows"
    if plan.is_worth_cutting and not plan.row_mixers:
        return None
    if not plan.row_mixers:
        return "runs on one worker, uncut, because it computes nothing for each row"
    culprits = list(dict.fromkeys(_named(it, layers) for it in plan.row_mixers))
    others = f" (and {len(culprits) - 1} more)" if culprits[1:] else ""
    extent = f"is cut into {shards} shards only in part"
    extent = extent if plan.is_worth_cutting else "runs on one worker, uncut"
    return f"{extent}, because {culprits[0]}{others} is not known to keep rows apart"


def _named(node: Node, layers: Collection[str]) -> str:
    """A node's op and layer, in words. TensorFlow may have added a number to the layer's scope."""
    scopes = [it for it in node.name.split("/")[1:-1] if "PartitionedCall" not in it]
    # What XLA runs of a JAX program is named after its primitive.
    primitive = re.search(rf"/{STABLEHLO_NODE}(\w+?)(_\d+)?$", node.name)
    op = primitive[1] if primitive else node.op
    for scope in reversed(scopes):
        for name in (re.sub(r"_\d+$", "", scope), scope):
            if name in layers:
                return f"the op {op} in the layer {name!r}"
    return f"the op {op}" + (f" in {'/'.join(scopes)!r}" if scopes else "")
