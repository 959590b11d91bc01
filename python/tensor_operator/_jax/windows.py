"""The windows of a convolution or a pooling, and how TensorFlow's ops are told of them."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from .movement import padded
from .values import Shape, Value


@dataclass(frozen=True)
class Windows:
    """Where the windows lie, along each axis between a tensor's examples and its channels."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    lows: Shape  # The first window starts so far before the tensor.
    counts: Shape

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * it + 1 for size, it in zip(self.sizes, self.dilations, strict=True)]

    @property
    def extents(self) -> list[int]:
        """How far they reach, from the start of the first to the end of the last."""
        each = zip(self.counts, self.strides, self.spans, strict=True)
        return [(count - 1) * stride + span for count, stride, span in each]

    def padding_for(self, shape: Shape) -> str | None:
        """TensorFlow's name for these windows on such a tensor. Its quick kernels need one."""
        axes = list(
            zip(shape[1:-1], self.strides, self.extents, self.lows, self.counts, strict=True)
        )
        if all(low == 0 and 0 <= size - extent < stride for size, stride, extent, low, _ in axes):
            return "VALID"
        # Where the windows stop short of the end, Eigen's Conv3D puts them in the wrong place.
        is_same = all(
            count == -(-size // stride) and extent >= size and low == (extent - size) // 2
            for size, stride, extent, low, count in axes
        )
        return "SAME" if is_same else None

    def edges_for(self, shape: Shape) -> list[tuple[int, int]]:
        """The padding after which the windows cover such a tensor exactly."""
        axes = zip(shape[1:-1], self.extents, self.lows, strict=True)
        return [(0, 0), *((low, extent - low - size) for size, extent, low in axes), (0, 0)]

    def over(self, value: Value, fill: Value | None = None) -> tuple[tf.Tensor, str]:
        """The input and the padding for an op with these windows."""
        if padding := self.padding_for(value.shape):
            return value.whole, padding
        return padded(value, self.edges_for(value.shape), fill).whole, "VALID"

    def back_onto(self, shape: Shape, compute: Callable[[Shape, str], tf.Tensor]) -> Value:
        """The gradient for an input of that shape, from an op that takes a shape and a padding."""
        if padding := self.padding_for(shape):
            return Value.of(compute(shape, padding))
        covered = compute((shape[0], *self.extents, shape[-1]), "VALID")
        return padded(Value.of(covered), [(-low, -high) for low, high in self.edges_for(shape)])

    def attributes(self) -> dict[str, list[int]]:
        return {"strides": [1, *self.strides, 1], "dilations": [1, *self.dilations, 1]}

    @property
    def suit_depthwise(self) -> bool:
        return len(self.sizes) == 2 and self.strides[0] == self.strides[1] and self.is_dense

    @property
    def is_dense(self) -> bool:
        return all(it == 1 for it in self.dilations)
