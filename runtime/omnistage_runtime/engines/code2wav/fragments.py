"""Validates input chunks, and splits them by utterance.

A chunk is validated when it arrives, so that malformed codes never share a forward pass with other requests.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.code2wav.codec import Layout
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import codes


class Fragment(NamedTuple):
    """The frames of one input chunk that belong to one utterance."""

    codes: NDArray[Any]
    ends_utterance: bool


class CodesError(RequestError):
    """Malformed codes. They come from an earlier stage and not from the client, so the status is 500."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"Code2Wav cannot decode its input: {cause}.", 500, code="bad_codes")


def split(chunk: Chunk, layout: Layout) -> list[Fragment]:
    """Validate a chunk, and return one fragment for each utterance in it."""
    frames = _frames(chunk, layout)
    frames = _as_floats(frames) if layout.codebook_size is None else _as_indices(frames, layout.codebook_size)
    lengths = chunk.meta.get("utterances", [len(frames)])
    are_counts = isinstance(lengths, list) and all(type(length) is int and length >= 0 for length in lengths)
    if not are_counts or sum(lengths) != len(frames):
        raise CodesError(f"meta.utterances must list frame counts that add up to {len(frames)}")
    bounds = itertools.pairwise([0, *itertools.accumulate(lengths)])
    unfinished = len(lengths) - 1 if chunk.meta.get("continues") else None
    return [Fragment(frames[start:stop], index != unfinished) for index, (start, stop) in enumerate(bounds)]


def blank(frames: int, layout: Layout) -> NDArray[Any]:
    """Return this many frames of zeros, in the codec's type."""
    return np.zeros((frames, layout.frame_codes), np.float32 if layout.codebook_size is None else np.int64)


def _frames(chunk: Chunk, layout: Layout) -> NDArray[Any]:
    if "codes" not in chunk.tensors:
        raise CodesError("a chunk has no tensor named codes")
    try:
        frames = codes.frames(chunk.tensors["codes"])
    except ValueError as error:
        raise CodesError(str(error)) from None
    if not len(frames):
        return blank(0, layout)
    if frames.shape[1] != layout.frame_codes:
        raise CodesError(f"a frame has {frames.shape[1]} codes, and the codec takes {layout.frame_codes}")
    return frames


def _as_floats(frames: NDArray[Any]) -> NDArray[Any]:
    if frames.dtype.kind in "biu" or not np.can_cast(frames.dtype, np.float32, "same_kind"):
        raise CodesError(f"the codes are {frames.dtype}, and the codec takes floating-point numbers")
    with np.errstate(over="ignore"):
        floats = frames.astype(np.float32, copy=False)
    if not np.isfinite(floats).all():
        raise CodesError("a code is NaN or infinite")
    return floats


def _as_indices(frames: NDArray[Any], codebook_size: int) -> NDArray[Any]:
    if frames.dtype.kind not in "iu":
        raise CodesError(f"the codes are {frames.dtype}, and the codec takes integers")
    outside = frames[(frames < 0) | (frames >= codebook_size)]
    if len(outside):
        raise CodesError(f"the code {outside[0]} is outside the codebook, which has 0 to {codebook_size - 1}")
    return frames.astype(np.int64, copy=False)
