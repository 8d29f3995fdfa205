"""The few shapes that forward passes take on an accelerator, so that each can be captured as a graph."""

import itertools
import sys
from typing import NamedTuple, Self

from omnistage_runtime.engines.code2wav.codec import Shape
from omnistage_runtime.engines.code2wav.windows import WindowConfig

# The largest fixed batch when decode_batch_max_size sets no limit.
_MOST_ROWS = 32


class GraphShapes(NamedTuple):
    """Both in rising order. With none, every pass takes the shape that it needs."""

    rows: tuple[int, ...] = ()
    frames: tuple[int, ...] = ()

    @classmethod
    def fixed(cls, windowing: WindowConfig) -> Self:
        most = windowing.decode_batch_max_size or _MOST_ROWS
        rows = {min(2**power, most) for power in range(most.bit_length() + 1)}
        ends = itertools.pairwise([0, *itertools.accumulate(windowing.opening())])
        frames = {len(windowing.read(range(*chunk), sys.maxsize)) for chunk in ends} | {windowing.widest}
        return cls(tuple(sorted(rows)), tuple(sorted(frames)))

    def combinations(self) -> list[Shape]:
        return list(itertools.starmap(Shape, itertools.product(self.rows, self.frames)))

    def fit_rows(self, needed: int) -> int:
        return next((rows for rows in self.rows if needed <= rows), needed)

    def fit_frames(self, needed: int, on_hand: int) -> int:
        """Padding would change the sound, so a window can grow only as far as its utterance has frames."""
        return next((frames for frames in self.frames if needed <= frames <= on_hand), needed)
