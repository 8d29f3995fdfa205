"""One forward pass, on the decoder's thread. A failure is pinned on the rows that caused it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.engines.code2wav import fragments
from omnistage_runtime.engines.code2wav.codec import Codec, Excerpt
from omnistage_runtime.errors import RequestError

Outcome: TypeAlias = NDArray[Any] | Exception


def run(codec: Codec, excerpts: Sequence[Excerpt], rows: int) -> list[Outcome]:
    """Each excerpt's sound, or its error. Spare rows repeat the first."""
    try:
        batch = [*excerpts, *[excerpts[0]] * (rows - len(excerpts))]
        sounds = [np.asarray(sound, np.float32) for sound in codec.decode(batch)]
    except Exception as error:
        if len(excerpts) == 1:
            return [error]
        return [outcome for excerpt in excerpts for outcome in run(codec, [excerpt], 1)]
    if len(sounds) != rows:
        # There is no telling whose sound is whose.
        return [_fault(f"{len(sounds)} waveforms for a batch of {rows}") for _ in excerpts]
    samples = len(excerpts[0].codes) * codec.layout.frame_samples
    return [_checked(sound, samples) for sound in sounds[: len(excerpts)]]


def probe(codec: Codec, frames: int) -> Exception | None:
    """The error of a codec that cannot decode even blank frames, as after the loss of its device."""
    (outcome,) = run(codec, [Excerpt(fragments.blank(frames, codec.layout), 0, 0)], 1)
    return outcome if isinstance(outcome, Exception) else None


def _checked(sound: NDArray[Any], samples: int) -> Outcome:
    if sound.shape != (samples,):
        return _fault(f"a waveform of the shape {list(sound.shape)} in place of [{samples}]")
    return sound if np.isfinite(sound).all() else _fault("a sample that is NaN or infinite")


def _fault(what: str) -> RequestError:
    return RequestError(f"The codec gave {what}.", 500, code="stage_failed")
