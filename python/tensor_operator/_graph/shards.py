"""Writes the small graphs that take a tensor apart by shards, and put it together again."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from .builder import Builder
from .nodes import Tensor
from .rules import Combine

# This is some shards' combined result, with its device, or with None once it has been sent.
_Part = tuple[Tensor, str | None]


class Shards:
    """The shards of one batch, of which the first is on the device that runs what is not cut.

    `counts` gives, on a device, a vector with each shard's number of rows. None may be 0.
    """

    def __init__(
        self, builder: Builder, devices: Sequence[str], counts: Callable[[str], Tensor]
    ) -> None:
        self.devices, self.home = devices, devices[0]
        self.counts, self._builder = counts, builder

    def rows(self, device: str, dtype: tf.DType, start: int = 0, end: int | None = None) -> Tensor:
        """The number of rows in some of the shards, or by default in all."""
        build, chosen = self._builder, np.zeros(len(self.devices))
        chosen[start:end] = 1
        counts = self.calculate("Mul", self.counts(device), chosen, device, tf.int32)
        axes = build.constant(0, tf.int32, device)
        total = build.shared("Sum", [counts, axes], device, T=tf.int32)
        return self.cast(total, tf.int32, dtype, device)

    def cast(self, tensor: Tensor, old: tf.DType, new: tf.DType, device: str) -> Tensor:
        if old == new:
            return tensor
        return self._builder.shared("Cast", [tensor], device, SrcT=old, DstT=new)

    def calculate(
        self, op: str, a: Tensor, b: Tensor | np.ndarray | int, device: str, dtype: tf.DType
    ) -> Tensor:
        b = b if isinstance(b, Tensor) else self._builder.constant(b, dtype, device)
        return self._builder.shared(op, [a, b], device, T=dtype)

    def resized(
        self,
        shape: Tensor,
        mask: np.ndarray,
        shard: int,
        dtype: tf.DType,
        *,
        to_whole: bool = False,
    ) -> Tensor:
        """Turns a whole tensor's shape into a piece's, or back. `mask` is 1 at the axis cut."""
        device = self.devices[shard]
        counts = [self.rows(device, dtype), self.rows(device, dtype, shard, shard + 1)]
        for op, rows in zip(["FloorDiv", "Mul"], counts[:: -1 if to_whole else 1], strict=True):
            masked = self.calculate("Mul", rows, mask, device, dtype)
            factors = self.calculate("AddV2", masked, 1 - mask, device, dtype)
            shape = self.calculate(op, shape, factors, device, dtype)
        return shape

    def in_rows(
        self, fixed: np.ndarray, shares: np.ndarray, dtype: tf.DType, device: str
    ) -> Tensor:
        """`fixed`, plus `shares` times the batch's rows."""
        if not shares.any():
            return self._builder.constant(fixed, dtype, device)
        varying = self.calculate("Mul", self.rows(device, dtype), shares, device, dtype)
        return self.calculate("AddV2", varying, fixed, device, dtype)

    def block(
        self, whole: Tensor, dtype: tf.DType, mask: np.ndarray, shard: int, device: str
    ) -> Tensor:
        """A shard's block of a tensor, along the axis where `mask` is 1. Size 1 is broadcast."""
        build = self._builder

        def calculate(op: str, a: Tensor, b: Tensor | np.ndarray | int) -> Tensor:
            return self.calculate(op, a, b, device, tf.int32)

        shape = build.shared("Shape", [whole], device, T=dtype)
        each = calculate("Mul", calculate("FloorDiv", shape, self.rows(device, tf.int32)), mask)
        begin = calculate("Mul", each, self.rows(device, tf.int32, 0, shard))
        size = calculate("Mul", each, self.rows(device, tf.int32, shard, shard + 1))
        size = calculate("Maximum", size, calculate("Minimum", shape, 1))
        # The last block goes to the end, so that a tensor of the wrong length fails as it should.
        mask = mask * (shard < len(self.devices) - 1)
        size = calculate("AddV2", calculate("Mul", size, mask), mask - 1)
        return build.shared("Slice", [whole, begin, size], device, T=dtype, Index=tf.int32)

    def combined(
        self,
        pieces: Sequence[Tensor],
        dtype: tf.DType,
        how: Combine,
        device: str,
        slice_of: Callable[[Tensor, str], Tensor] = lambda tensor, _: tensor,
    ) -> Tensor:
        """Combines neighbours, then those results, and so on, whichever workers have them.

        That fixes the rounding. A worker combines those neighbours that it has, and sends what
        `slice_of` takes of the results to `device`, which does the rest.
        """
        if how is Combine.MEAN:
            how = Combine.SUM
            pieces = [self._weighed(it, dtype, at) for at, it in enumerate(pieces)]
        types = {} if dtype == tf.bool else {"T": dtype}

        def sent(tensor: Tensor, source: str | None) -> Tensor:
            return tensor if source is None else slice_of(tensor, source)

        def pair(a: _Part, b: _Part) -> _Part:
            if a[1] is not None and a[1] == b[1]:
                return self._builder.shared(how.value, [a[0], b[0]], a[1], **types), a[1]
            return self._builder.shared(how.value, [sent(*a), sent(*b)], device, **types), None

        parts: list[_Part] = list(zip(pieces, self.devices, strict=True))
        while len(parts) > 1:
            parts = [*map(pair, parts[::2], parts[1::2]), *parts[len(parts) // 2 * 2 :]]
        return sent(*parts[0])

    def drawn(self, op: str, inputs: Sequence[Tensor], dtype: tf.DType, shard: int) -> Tensor:
        """A shard's rows of a random tensor, which are the very numbers that the whole one has.

        Philox makes its numbers in groups, each from the next value of a counter. So a shard can
        skip to the group that has its first number. `inputs` are the op's, with a piece's shape.
        """
        build, device, group = self._builder, self.devices[shard], 2 if dtype == tf.float64 else 4
        shape, key, counter, algorithm = inputs

        def calculate(op: str, a: Tensor, b: Tensor | np.ndarray | int) -> Tensor:
            return self.calculate(op, a, b, device, tf.int64)

        axis = build.constant(0, tf.int32, device)
        count = build.shared("Prod", [shape, axis], device, T=tf.int64, keep_dims=True)
        for_a_row = calculate("FloorDiv", count, self.rows(device, tf.int64, shard, shard + 1))
        first = calculate("Mul", for_a_row, self.rows(device, tf.int64, 0, shard))
        counter = self._advanced(counter, calculate("FloorDiv", first, group), device)
        spare = calculate("FloorMod", first, group)
        inputs = [calculate("AddV2", count, spare), key, counter, algorithm]
        flat = build.add(op, inputs, device, dtype=dtype, Tshape=tf.int64)
        flat = build.add("Slice", [flat, spare, count], device, T=dtype, Index=tf.int64)
        return build.add("Reshape", [flat, shape], device, T=dtype, Tshape=tf.int64)

    def _advanced(self, counter: Tensor, steps: Tensor, device: str) -> Tensor:
        """Adds to a counter of 128 bits, which is a vector of its low and its high half."""
        build = self._builder
        ends = [build.constant([it], tf.int32, device) for it in (0, 1)]
        low, high = (
            build.shared("Slice", [counter, it, ends[1]], device, T=tf.uint64, Index=tf.int32)
            for it in ends
        )
        steps = self.cast(steps, tf.int64, tf.uint64, device)
        low = self.calculate("AddV2", low, steps, device, tf.uint64)
        has_wrapped = self.calculate("Less", low, steps, device, tf.uint64)
        carry = self.cast(has_wrapped, tf.bool, tf.uint64, device)
        high = self.calculate("AddV2", high, carry, device, tf.uint64)
        return build.concat([low, high], 0, tf.uint64, device)

    def _weighed(self, mean: Tensor, dtype: tf.DType, shard: int) -> Tensor:
        device = self.devices[shard]
        own, every = self.rows(device, tf.float64, shard, shard + 1), self.rows(device, tf.float64)
        share = self.calculate("RealDiv", own, every, device, tf.float64)
        share = self.cast(share, tf.float64, dtype, device)
        return self.calculate("Mul", mean, share, device, dtype)
