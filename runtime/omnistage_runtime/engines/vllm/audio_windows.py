"""A recording in stretches that a speech-to-text model can take, cut where nobody speaks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from omnistage_runtime.chunks import INPUT_SAMPLE_RATE

# vLLM looks for 0.1 s of quiet in a window's last second, which often holds no gap between words.
_SEARCHED_SHARE = 1 / 4
_LEAST_SHARE = 1 / 15
_GAP_SAMPLES = INPUT_SAMPLE_RATE // 5
_SILENT_PEAK = 1e-4
# Nobody says enough in this time to fill a context: a model that fills it is repeating itself.
_SHORT_SECONDS = 12
_RETRY_TEMPERATURES = (0.4, 0.8)


class AudioWindow(NamedTuple):
    samples: NDArray[Any]
    start: float = 0
    temperature: float | None = None
    """For another try, in place of the request's."""

    @property
    def seconds(self) -> float:
        return len(self.samples) / INPUT_SAMPLE_RATE

    @property
    def silent(self) -> bool:
        return bool(np.abs(self.samples).max(initial=0) < _SILENT_PEAK)

    def bounds(self) -> tuple[float, int, float | None]:
        """With these, `part` of the whole recording gives this stretch."""
        return self.start, len(self.samples), self.temperature

    def part(self, start: float, length: int, temperature: float | None) -> "AudioWindow":
        return AudioWindow(self.after(start).samples[:length], start, temperature)

    def after(self, seconds: float) -> "AudioWindow":
        return AudioWindow(self.samples[round(seconds * INPUT_SAMPLE_RATE) :], self.start + seconds)

    def split(self, longest: float) -> list["AudioWindow"]:
        """Every sample is in exactly one of them."""
        found, rest, most = [], self, int(longest * INPUT_SAMPLE_RATE)
        while len(rest.samples) > most:
            first = int(most * (1 - _SEARCHED_SHARE))
            # A model makes up words for a scrap of noise, so none is left at the end.
            last = min(most, len(rest.samples) - int(most * _LEAST_SHARE))
            cut = first + _quietest(rest.samples[first:last])
            found.append(AudioWindow(rest.samples[:cut], rest.start))
            rest = rest.after(cut / INPUT_SAMPLE_RATE)
        return [*found, rest]

    def retries(self, temperature: float) -> list["AudioWindow"]:
        """What to try in its place, when its transcript at this temperature has filled the context."""
        if self.seconds > _SHORT_SECONDS:
            return self.split(self.seconds * 2 / 3)
        tried = max(temperature, self.temperature or 0)
        return [self._replace(temperature=hotter) for hotter in _RETRY_TEMPERATURES if hotter > tried][:1]


def _quietest(samples: NDArray[Any]) -> int:
    """The middle of the gap with the least energy."""
    energy = np.cumsum(np.square(samples, dtype=np.float64))
    return int((energy[_GAP_SAMPLES:] - energy[:-_GAP_SAMPLES]).argmin()) + _GAP_SAMPLES // 2
