"""Works out the context that a convolutional decoder needs, by tracing one frame's sound back through it."""

from typing import NamedTuple


class Interval(NamedTuple):
    """Positions in a layer's input or output, both ends included. The frame of interest starts at 0."""

    first: int
    last: int

    def cover(self, other: "Interval") -> "Interval":
        return Interval(min(self.first, other.first), max(self.last, other.last))

    def context(self, steps_in_frame: int = 1) -> tuple[int, int]:
        """The frames that it touches, before and after the frame of interest."""
        return -(self.first // steps_in_frame), self.last // steps_in_frame


class Convolution(NamedTuple):
    kernel: int
    stride: int
    padding: int
    dilation: int
    transposed: bool

    def input_interval(self, output: Interval) -> Interval:
        extent = self.dilation * (self.kernel - 1)
        if self.transposed:
            first, last = output.first + self.padding - extent, output.last + self.padding
            return Interval(-(-first // self.stride), last // self.stride)
        first, last = output.first * self.stride, output.last * self.stride
        return Interval(first - self.padding, last - self.padding + extent)
