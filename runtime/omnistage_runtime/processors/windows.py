"""Cuts a sequence of codec frames into windows that can be decoded one at a time."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field


class Window(NamedTuple):
    read: slice
    """The frames to decode, context included."""
    keep: slice
    """The frames of that decode whose sound is kept."""


class Windowing(BaseModel):
    """The `extra` settings of the connector into a Code2Wav stage."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    initial_codec_chunk_frames: int = Field(24, ge=1)
    codec_chunk_frames: int = Field(96, ge=1)
    # With less on either side, Piper's high-quality voices no longer match their whole decode.
    codec_left_context_frames: int = Field(16, ge=0)
    codec_right_context_frames: int = Field(16, ge=0)

    def cut(self, frames: int, first: bool) -> Iterator[Window]:
        """A stream's first windows are small, for an early start, and double so that playback keeps up."""
        start, size = 0, self.initial_codec_chunk_frames if first else self.codec_chunk_frames
        while start < frames:
            size = min(size, self.codec_chunk_frames)
            stop = min(start + size, frames)
            left = max(0, start - self.codec_left_context_frames)
            right = min(frames, stop + self.codec_right_context_frames)
            yield Window(slice(left, right), slice(start - left, stop - left))
            start, size = stop, size * 2
