"""The fixed shapes of forward passes on an accelerator. There are few, so each can be captured as a graph."""

import itertools
import sys
from typing import NamedTuple, Self

from omnistage_runtime.engines.code2wav.codec import Shape
from omnistage_runtime.engines.code2wav.windows import WindowConfig

# The largest fixed batch when decode_batch_max_size sets no limit.
_DEFAULT_MAX_ROWS = 32


class GraphShapes(NamedTuple):
    """The fixed batch sizes and window widths, in ascending order. If there are none, nothing is rounded."""

    rows: tuple[int, ...] = ()
    frames: tuple[int, ...] = ()

    @classmethod
    def fixed(cls, config: WindowConfig) -> Self:
        """Return powers of two as the batch sizes, and the windows of a stream's ramp as the widths."""
        max_rows = config.decode_batch_max_size or _DEFAULT_MAX_ROWS
        rows = {min(2**power, max_rows) for power in range(max_rows.bit_length() + 1)}
        frames = {config.max_window_frames}
        for start, stop in itertools.pairwise([0, *itertools.accumulate(config.ramp_sizes())]):
            frames.add(len(config.with_context(range(start, stop), sys.maxsize)))
        return cls(tuple(sorted(rows)), tuple(sorted(frames)))

    def combinations(self) -> list[Shape]:
        return list(itertools.starmap(Shape, itertools.product(self.rows, self.frames)))

    def round_up_rows(self, needed: int) -> int:
        """Return the smallest fixed batch size that is large enough, or else `needed`."""
        return next((rows for rows in self.rows if needed <= rows), needed)

    def round_up_frames(self, needed: int, buffered: int) -> int:
        """Return the smallest fixed width that is large enough, or else `needed`.

        Padding would change the audio, so a window cannot be wider than its utterance's `buffered` frames.
        """
        return next((frames for frames in self.frames if needed <= frames <= buffered), needed)
