"""The settings that cut an utterance into chunks. A window is a chunk with its context on both sides."""

import logging
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, field_validator

from omnistage_api import Json
from omnistage_runtime.engines import arguments
from omnistage_runtime.engines.code2wav.codec import Excerpt, Layout
from omnistage_runtime.engines.code2wav.utterances import Utterance

logger = logging.getLogger(__name__)

_ACCELERATOR_BATCH = 8


class WindowConfig(BaseModel):
    """The `extra` of the connector into a Code2Wav stage, under vLLM-Omni's names."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    initial_codec_chunk_frames: PositiveInt
    codec_chunk_frames: PositiveInt
    codec_chunk_ramp: tuple[PositiveInt, ...] = ()
    codec_left_context_frames: NonNegativeInt
    codec_right_context_frames: NonNegativeInt
    decode_batch_max_size: NonNegativeInt

    @classmethod
    def of(cls, layout: Layout, extra: Json) -> Self:
        """The codec's defaults fill in for keys that are missing or null, and for a first chunk of 0."""
        left, right = layout.context
        defaults = {
            "initial_codec_chunk_frames": layout.first_chunk_frames,
            "codec_chunk_frames": layout.chunk_frames,
            "codec_chunk_ramp": (),
            "codec_left_context_frames": left,
            "codec_right_context_frames": right,
            # On a CPU a batch is no faster than its rows in turn, and each row would wait for the last.
            "decode_batch_max_size": _ACCELERATOR_BATCH if layout.accelerated else 1,
        }
        unset = {key for key in defaults if extra.get(key) is None}
        if extra.get("initial_codec_chunk_frames") == 0:
            unset.add("initial_codec_chunk_frames")
        self = arguments.parse(cls, extra | {key: defaults[key] for key in unset}, "the connector's extra")
        if self.codec_left_context_frames < left or self.codec_right_context_frames < right:
            logger.warning(
                "With less context than %d frames before and %d after, windows are inexact", left, right
            )
        return self

    @field_validator("codec_chunk_ramp", mode="before")
    @classmethod
    def _split(cls, ramp: Any) -> Any:
        return ramp.split(",") if isinstance(ramp, str) else ramp

    @property
    def context(self) -> int:
        return self.codec_left_context_frames + self.codec_right_context_frames

    @property
    def first(self) -> int:
        return self.size(0, 0)

    @property
    def widest(self) -> int:
        return max((self.codec_chunk_frames, *self.codec_chunk_ramp)) + self.context

    def size(self, chunks: int, frames: int) -> int:
        """The next chunk of a stream that has had so many chunks and frames. With no ramp, they double."""
        if not self.codec_chunk_ramp:
            return min(self.initial_codec_chunk_frames + frames, self.codec_chunk_frames)
        ramping = chunks < len(self.codec_chunk_ramp)
        return self.codec_chunk_ramp[chunks] if ramping else self.codec_chunk_frames

    def opening(self) -> list[int]:
        """The sizes of a stream's chunks, up to the first steady one."""
        sizes = list(self.codec_chunk_ramp) or [self.first]
        while sizes[-1] != self.codec_chunk_frames:
            sizes.append(self.size(len(sizes), sum(sizes)))
        return sizes

    def read(self, keep: range, frames: int) -> range:
        """The window around a chunk, in an utterance of so many frames."""
        start = max(0, keep.start - self.codec_left_context_frames)
        return range(start, min(frames, keep.stop + self.codec_right_context_frames))


class DecodeWindow(NamedTuple):
    utterance: Utterance
    keep: range
    """The frames whose sound is wanted."""
    read: range
    """The frames to decode for that."""

    def fits(self, frames: int) -> bool:
        return len(self.read) <= frames <= len(self.utterance.codes)

    def widen(self, frames: int) -> "DecodeWindow":
        """Read more of the utterance, to the left where it can. More context changes no sample."""
        start = max(self.utterance.dropped, self.read.stop - frames)
        return self._replace(read=range(start, start + frames))

    def excerpt(self) -> Excerpt:
        start = self.read.start - self.utterance.dropped
        codes = self.utterance.codes[start : start + len(self.read)]
        return Excerpt(codes, self.read.start, self.utterance.seed)

    def trim(self, sound: NDArray[Any]) -> NDArray[Any]:
        """The wanted part of the excerpt's sound."""
        start = self.keep.start - self.read.start
        return sound.reshape(len(self.read), -1)[start : start + len(self.keep)].flatten()
