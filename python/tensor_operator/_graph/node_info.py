"""What is known of a node's inputs without running it: their dimensions, and any sizes in them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .nodes import Node
from .sizes import Size, Symbolic, is_multiple

Dimensions = tuple[int | Symbolic, ...]
Sizes = NDArray[np.object_]  # Each element is a Size.
MOST_SIZES = 64  # A larger tensor of integers is data, and not a shape.


class UnknownError(Exception):
    """A rule needs something that is not known before the step runs, so it does not apply."""


@dataclass(frozen=True)
class Axes:
    """The axes that a gradient is summed over, when unknown sizes leave some of them open."""

    summed: frozenset[int]
    kept: frozenset[int]


Value = Sizes | Axes


@dataclass(frozen=True)
class NodeInfo:
    """One node, with what is known of each input. `rows` is the batch's size, at least 2."""

    node: Node
    dimensions: Sequence[Dimensions | None]
    values: Sequence[Value | None]
    rows: int | Symbolic

    def shape(self, at: int) -> Dimensions:
        if (dimensions := self.dimensions[at]) is None:
            raise UnknownError
        return dimensions

    def rank(self, at: int) -> int:
        return len(self.shape(at))

    def sizes(self, at: int) -> Sizes:
        """A small input's elements, with None for each that is unknown."""
        if isinstance(value := self.values[at], np.ndarray):
            return value
        shape = [it for it in self.shape(at) if isinstance(it, int)]
        if len(shape) < self.rank(at) or np.prod(shape) > MOST_SIZES:
            raise UnknownError
        return np.full(shape, None, object)

    def integers(self, at: int) -> list[int]:
        """An input's elements in one list, if all are constant."""
        values = list(self.sizes(at).flat)
        if not all(isinstance(it, int) for it in values):
            raise UnknownError
        return values

    def axis(self, at: int, rank: int) -> int:
        """An input that names one axis, which may count from the end."""
        return self.integers(at)[0] % max(rank, 1)

    def number(self, name: str) -> int:
        return int(self.node.attr[name].i)

    def flag(self, name: str) -> bool:
        return name in self.node.attr and bool(self.node.attr[name].b)

    def text(self, name: str) -> str:
        return str(self.node.attr[name].s.decode())

    def holds_rows(self, size: Size) -> bool:
        """Whether a dimension of that size can be shared out as the rows are."""
        return is_multiple(size, self.rows)
