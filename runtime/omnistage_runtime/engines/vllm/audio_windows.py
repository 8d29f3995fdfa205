"""Splits a recording, at its pauses, into windows that are short enough for a speech-to-text model."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.chunks import INPUT_SAMPLE_RATE

# The last part of a window in which a pause is searched for. vLLM searches only the last second for 0.1 s of
# quiet, and that second often has no pause between words.
_SEARCHED_SHARE = 1 / 4
# The minimum length of the last window, as a fraction of a full window. A model hallucinates words for a
# short piece of noise.
_MIN_LAST_SHARE = 1 / 15
_PAUSE_SAMPLES = INPUT_SAMPLE_RATE // 5
_SILENT_PEAK = 1e-4
# Speech of this length cannot fill the model's context. If the transcript does fill it, the model is
# repeating itself.
_SHORT_SECONDS = 12
_RETRY_TEMPERATURES = (0.4, 0.8)


class AudioWindow(NamedTuple):
    """A part of a recording, or all of it."""

    samples: NDArray[Any]
    start: float = 0
    """Its offset in the recording, in seconds."""
    temperature: float | None = None
    """The sampling temperature of a retry, which replaces the request's temperature."""

    @property
    def seconds(self) -> float:
        return len(self.samples) / INPUT_SAMPLE_RATE

    @property
    def is_silent(self) -> bool:
        return bool(np.abs(self.samples).max(initial=0) < _SILENT_PEAK)

    def bounds(self) -> tuple[float, int, float | None]:
        """Return the start, length and temperature, from which `window_at` can rebuild this window."""
        return self.start, len(self.samples), self.temperature

    def window_at(self, start: float, length: int, temperature: float | None) -> "AudioWindow":
        """Return a window of `length` samples of this recording, which begins at `start` seconds."""
        return AudioWindow(self.after(start).samples[:length], start, temperature)

    def after(self, seconds: float) -> "AudioWindow":
        """Return this window without its first `seconds`."""
        return AudioWindow(self.samples[round(seconds * INPUT_SAMPLE_RATE) :], self.start + seconds)

    def split(self, max_seconds: float) -> list["AudioWindow"]:
        """Return windows of at most `max_seconds`. Every sample is in exactly one of them."""
        max_samples = int(max_seconds * INPUT_SAMPLE_RATE)
        windows = []
        rest = self
        while len(rest.samples) > max_samples:
            search_start = int(max_samples * (1 - _SEARCHED_SHARE))
            search_end = min(max_samples, len(rest.samples) - int(max_samples * _MIN_LAST_SHARE))
            cut = search_start + _quietest_point(rest.samples[search_start:search_end])
            windows.append(AudioWindow(rest.samples[:cut], rest.start))
            rest = rest.after(cut / INPUT_SAMPLE_RATE)
        return [*windows, rest]

    def retries(self, temperature: float) -> list["AudioWindow"]:
        """Return what to try next, after this window's transcript at `temperature` has filled the context.

        A long window is split. A short one is tried at the next higher temperature, if there is one.
        """
        if self.seconds > _SHORT_SECONDS:
            return self.split(self.seconds * 2 / 3)
        tried = max(temperature, self.temperature or 0)
        for higher in _RETRY_TEMPERATURES:
            if higher > tried:
                return [self._replace(temperature=higher)]
        return []


def _quietest_point(samples: NDArray[Any]) -> int:
    """Return the middle of the pause with the least energy."""
    energy = np.cumsum(np.square(samples, dtype=np.float64))
    return int((energy[_PAUSE_SAMPLES:] - energy[:-_PAUSE_SAMPLES]).argmin()) + _PAUSE_SAMPLES // 2
