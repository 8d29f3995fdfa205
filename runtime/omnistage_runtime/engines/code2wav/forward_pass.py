"""One forward pass of the codec, on the decoder's thread. A failure affects only the rows that caused it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.engines.code2wav import fragments
from omnistage_runtime.engines.code2wav.codec import Codec, Excerpt
from omnistage_runtime.errors import RequestError

RowResult: TypeAlias = NDArray[Any] | Exception


def run(codec: Codec, excerpts: Sequence[Excerpt], rows: int) -> list[RowResult]:
    """Return the audio or the error of each excerpt.

    The batch is padded to `rows` with copies of the first excerpt. If the batch fails, each excerpt is
    decoded alone, to find which ones caused the failure.
    """
    try:
        filler = [excerpts[0]] * (rows - len(excerpts))
        waveforms = [np.asarray(waveform, np.float32) for waveform in codec.decode([*excerpts, *filler])]
    except Exception as error:
        if len(excerpts) == 1:
            return [error]
        return [run(codec, [excerpt], 1)[0] for excerpt in excerpts]
    if len(waveforms) != rows:
        # The waveforms cannot be matched to their requests.
        return [_bad_output(f"{len(waveforms)} waveforms for a batch of {rows}") for _ in excerpts]
    samples = len(excerpts[0].codes) * codec.layout.frame_samples
    return [_validated(waveform, samples) for waveform in waveforms[: len(excerpts)]]


def probe(codec: Codec, frames: int) -> Exception | None:
    """Decode frames of zeros. Return the error if that fails, as it does when the device is lost."""
    (result,) = run(codec, [Excerpt(fragments.blank(frames, codec.layout), start=0, seed=0)], 1)
    return result if isinstance(result, Exception) else None


def _validated(waveform: NDArray[Any], samples: int) -> RowResult:
    if waveform.shape != (samples,):
        return _bad_output(f"a waveform of the shape {list(waveform.shape)} in place of [{samples}]")
    if not np.isfinite(waveform).all():
        return _bad_output("a sample that is NaN or infinite")
    return waveform


def _bad_output(description: str) -> RequestError:
    return RequestError(f"The codec gave {description}.", 500, code="stage_failed")
