"""The receptive field of a convolutional codec, which is the context that a window needs.

A codec computes it by tracing the samples of one frame back through its layers, from the last to the first.
"""

from typing import NamedTuple


class Interval(NamedTuple):
    """Positions in a layer's input or output, with both ends included. The traced frame starts at 0."""

    first: int
    last: int

    def union(self, other: "Interval") -> "Interval":
        """Return the smallest interval that contains both."""
        return Interval(min(self.first, other.first), max(self.last, other.last))

    def context(self, steps_in_frame: int = 1) -> tuple[int, int]:
        """Return how many frames the interval covers before and after the traced frame."""
        return -(self.first // steps_in_frame), self.last // steps_in_frame


class Convolution(NamedTuple):
    """The geometry of a one-dimensional convolution."""

    kernel: int
    stride: int
    padding: int
    dilation: int
    transposed: bool

    def input_interval(self, output: Interval) -> Interval:
        """Return the input positions on which these output positions depend."""
        extent = self.dilation * (self.kernel - 1)
        if self.transposed:
            first = output.first + self.padding - extent
            last = output.last + self.padding
            return Interval(-(-first // self.stride), last // self.stride)
        first = output.first * self.stride - self.padding
        last = output.last * self.stride - self.padding + extent
        return Interval(first, last)
