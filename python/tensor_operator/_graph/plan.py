"""A plan: where each node of a program runs, and what is known of each of its tensors.

A tensor in blocks has one for each shard, and each block has the same whole number of elements for
each of its shard's rows. So any two such tensors of one length line up.
"""

from dataclasses import dataclass, field

import numpy as np

from .node_info import Dimensions, Value
from .nodes import Node, Tensor
from .program import Program
from .rules import Combine, Way
from .sizes import Symbolic, quotient

# A tensor is in blocks along an axis, or in parts to combine, or else it is whole.
Layout = int | Combine | None


@dataclass(frozen=True)
class Known:
    """What is known of one tensor. For a TensorList, it is what holds for every element."""

    dimensions: Dimensions | None = None
    value: Value | None = None
    layout: Layout = None
    is_list: bool = False
    is_blank: bool = False  # It is a list with no element yet, and so fits any layout.


@dataclass(frozen=True)
class Loop:
    """A loop that each shard runs by itself. Its variables have the same layouts in every round."""

    variables: list[Known]
    functions: dict[str, tuple[Program, "Plan"]]  # These are by attribute: `cond` and `body`.


@dataclass(eq=False)
class Plan:
    """Where each node runs. One that is not named here runs once, on whole tensors."""

    rows: int | Symbolic
    known: dict[Tensor, Known] = field(default_factory=dict)
    # These nodes run once for each shard.
    cut: dict[str, Way] = field(default_factory=dict)
    loops: dict[str, Loop] = field(default_factory=dict)
    # These nodes run on the whole batch, and their results are then cut again.
    resplit: set[str] = field(default_factory=set)
    # These nodes need nothing from another worker, so each runs them for itself.
    repeated: set[str] = field(default_factory=set)
    # These nodes fill a large tensor from little, so a shard that needs a block makes it.
    fillers: dict[str, list[Way]] = field(default_factory=dict)
    # These nodes of the forward pass need the whole batch, and are why it is not all cut.
    row_mixers: list[Node] = field(default_factory=list)
    is_worth_cutting: bool = False

    def layout(self, tensor: Tensor) -> Layout:
        return self.known[tensor].layout if tensor in self.known else None

    def is_at_hand(self, tensor: Tensor) -> bool:
        """Whether every shard has the whole of a tensor, without asking another."""
        return tensor.node in self.repeated or self.layout(tensor) is Combine.SAME

    def in_rows(self, tensor: Tensor) -> tuple[np.ndarray, np.ndarray] | None:
        """`a` and `b`, if a tensor is known to equal `a + b * rows`."""
        value = self.known[tensor].value
        if not isinstance(value, np.ndarray) or self.known[tensor].is_list:
            return None
        fixed = [it if isinstance(it, int) else 0 for it in value.flat]
        shares = [0 if isinstance(it, int) else quotient(it, self.rows) for it in value.flat]
        if not all(isinstance(it, int) for it in shares):
            return None
        return np.reshape(fixed, value.shape), np.reshape(np.array(shares), value.shape)
