"""Decode windows, and the settings that size them. A window is a chunk with context on both sides."""

import logging
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, field_validator

from omnistage_api import Json
from omnistage_runtime.engines import arguments
from omnistage_runtime.engines.code2wav.codec import Excerpt, Layout
from omnistage_runtime.engines.code2wav.utterances import Utterance

logger = logging.getLogger(__name__)

_ACCELERATOR_BATCH_SIZE = 8


class WindowConfig(BaseModel):
    """The chunk, context and batch sizes of a Code2Wav stage.

    They come from the `extra` of the connector into the stage, and have vLLM-Omni's names.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    initial_codec_chunk_frames: PositiveInt
    codec_chunk_frames: PositiveInt
    codec_chunk_ramp: tuple[PositiveInt, ...] = ()
    codec_left_context_frames: NonNegativeInt
    codec_right_context_frames: NonNegativeInt
    decode_batch_max_size: NonNegativeInt

    @classmethod
    def parse(cls, layout: Layout, extra: Json) -> Self:
        """Return the config that `extra` sets.

        The codec's default replaces a missing key, a null value, and a first chunk size of 0.
        """
        left, right = layout.context
        defaults = {
            "initial_codec_chunk_frames": layout.first_chunk_frames,
            "codec_chunk_frames": layout.chunk_frames,
            "codec_chunk_ramp": (),
            "codec_left_context_frames": left,
            "codec_right_context_frames": right,
            # On a CPU, a batch takes as long as decoding its rows one by one, and every row would have to
            # wait for the whole batch.
            "decode_batch_max_size": _ACCELERATOR_BATCH_SIZE if layout.accelerated else 1,
        }
        unset = {key for key in defaults if extra.get(key) is None}
        if extra.get("initial_codec_chunk_frames") == 0:
            unset.add("initial_codec_chunk_frames")
        config = arguments.parse(cls, extra | {key: defaults[key] for key in unset}, "the connector's extra")
        if config.codec_left_context_frames < left or config.codec_right_context_frames < right:
            logger.warning(
                "With less context than %d frames before and %d after, windows are inexact", left, right
            )
        return config

    @field_validator("codec_chunk_ramp", mode="before")
    @classmethod
    def _split_commas(cls, ramp: Any) -> Any:
        return ramp.split(",") if isinstance(ramp, str) else ramp

    @property
    def context_frames(self) -> int:
        return self.codec_left_context_frames + self.codec_right_context_frames

    @property
    def first_chunk_frames(self) -> int:
        return self.next_chunk_frames(0, 0)

    @property
    def max_window_frames(self) -> int:
        return max((self.codec_chunk_frames, *self.codec_chunk_ramp)) + self.context_frames

    def next_chunk_frames(self, chunks_done: int, frames_done: int) -> int:
        """Return the size of a stream's next chunk. Without a ramp, sizes double up to the full size."""
        if not self.codec_chunk_ramp:
            return min(self.initial_codec_chunk_frames + frames_done, self.codec_chunk_frames)
        if chunks_done < len(self.codec_chunk_ramp):
            return self.codec_chunk_ramp[chunks_done]
        return self.codec_chunk_frames

    def ramp_sizes(self) -> list[int]:
        """Return the sizes of a stream's first chunks, up to and including the first full-size chunk."""
        sizes = list(self.codec_chunk_ramp) or [self.first_chunk_frames]
        while sizes[-1] != self.codec_chunk_frames:
            sizes.append(self.next_chunk_frames(len(sizes), sum(sizes)))
        return sizes

    def with_context(self, chunk: range, utterance_frames: int) -> range:
        """Return the chunk's frames together with as much of their context as the utterance has."""
        start = max(0, chunk.start - self.codec_left_context_frames)
        stop = min(utterance_frames, chunk.stop + self.codec_right_context_frames)
        return range(start, stop)


class DecodeWindow(NamedTuple):
    """The frames of an utterance that one row of a forward pass decodes."""

    utterance: Utterance
    keep: range
    """The chunk: the frames whose audio is sent."""
    read: range
    """The chunk with its context: the frames that the codec gets."""

    def can_widen_to(self, frames: int) -> bool:
        return len(self.read) <= frames <= len(self.utterance.codes)

    def widen(self, frames: int) -> "DecodeWindow":
        """Return the window widened to `frames` with more context, on the left where possible.

        The additional context does not change the chunk's audio.
        """
        start = max(self.utterance.dropped, self.read.stop - frames)
        return self._replace(read=range(start, start + frames))

    def excerpt(self) -> Excerpt:
        """Return the codec's input for this window."""
        start = self.read.start - self.utterance.dropped
        codes = self.utterance.codes[start : start + len(self.read)]
        return Excerpt(codes, self.read.start, self.utterance.seed)

    def trim(self, audio: NDArray[Any]) -> NDArray[Any]:
        """Return the audio of the chunk alone, without the audio of its context."""
        start = self.keep.start - self.read.start
        by_frame = audio.reshape(len(self.read), -1)
        return by_frame[start : start + len(self.keep)].flatten()
