"""Computes latencies, gaps and rates from recorded responses. It reads no clock.

Gaps and the real-time factor are defined as in the gateway's metrics, but are measured at the client.
"""

import dataclasses
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from omnistage.bench.recording import AudioArrival, Recording
from omnistage_runtime.gateway.observability import playback


class FailedRequest(NamedTuple):
    """The outcome of a request that got no complete response."""

    cause: str
    rejected: bool = False
    """Whether the status was 429."""


class RequestSample(NamedTuple):
    """One request's outcome, and when it was sent and ended."""

    sent: float
    ended: float
    outcome: Recording | FailedRequest


@dataclasses.dataclass(frozen=True)
class Percentiles:
    """The distribution of one measure. A percentile is None if there are too few values for it."""

    count: int
    median: float
    p90: float | None
    p99: float | None
    max: float


@dataclasses.dataclass(frozen=True)
class GapSummary:
    """The playback gaps of all complete responses."""

    answers: int
    """The number of responses with at least one gap."""
    count: int
    seconds: float
    longest_seconds: float


@dataclasses.dataclass(frozen=True)
class LoadSummary:
    """The results of a set of requests. The names of the fields are keys of `-o json`."""

    complete: int
    refused: int
    failed: int
    refusals: dict[str, int]
    """The number of rejected requests by cause, with the most common cause first."""
    failures: dict[str, int]
    """The number of failed requests by cause, with the most common cause first."""
    seconds: float
    requests_per_second: float | None
    audio_seconds_per_second: float | None
    tokens_per_second: float | None
    sample_rates: list[int]
    gaps: GapSummary | None
    spreads: dict[str, Percentiles]


def gaps(audio: Sequence[AudioArrival], buffer_seconds: float) -> list[float]:
    """Return the duration of each underrun of a player with this playback buffer."""
    buffer = playback.PlaybackBuffer(buffer_seconds)
    lengths = (buffer.add(seconds, at) for at, seconds in audio)
    return [length for length in lengths if length is not None]


def buffer_needed(audio: Sequence[AudioArrival]) -> float:
    """Return the smallest playback buffer, in seconds, with which there would have been no gap."""
    needed = 0.0
    due_at = audio[0].at
    for at, seconds in audio:
        needed = max(needed, at - due_at)
        due_at += seconds
    return needed


def _audio_seconds(response: Recording) -> float:
    return math.fsum(arrival.seconds for arrival in response.audio)


def _time_to_first_audio(response: Recording) -> float | None:
    return response.audio[0].at if response.audio else None


def _real_time_factor(response: Recording) -> float | None:
    return response.audio[-1].at / _audio_seconds(response) if response.audio else None


def _buffer_needed(response: Recording) -> float | None:
    return buffer_needed(response.audio) if response.audio else None


def _time_to_first_token(response: Recording) -> float | None:
    return response.text[0] if response.text else None


def _time_per_output_token(response: Recording) -> float | None:
    if not response.text or response.tokens is None or response.tokens < 2:
        return None
    duration = response.text[-1] - response.text[0]
    # Text that arrived all at once says nothing about the speed of generation.
    return duration / (response.tokens - 1) if duration else None


# Each function returns None for a response that its measure does not apply to.
_MEASURES: dict[str, Callable[[Recording], float | None]] = {
    "first_audio_seconds": _time_to_first_audio,
    "real_time_factor": _real_time_factor,
    "buffer_needed_seconds": _buffer_needed,
    "first_token_seconds": _time_to_first_token,
    "token_seconds": _time_per_output_token,
    "request_seconds": lambda response: response.seconds,
}


def percentiles(values: Iterable[float]) -> Percentiles:
    ordered = sorted(values)
    return Percentiles(
        count=len(ordered),
        median=statistics.median(ordered),
        p90=_percentile(ordered, 90),
        p99=_percentile(ordered, 99),
        max=ordered[-1],
    )


def _percentile(ordered: Sequence[float], percent: int) -> float | None:
    """Return the nearest-rank percentile, or None if that would only be the maximum."""
    rank = math.ceil(len(ordered) * percent / 100)
    return ordered[rank - 1] if rank < len(ordered) else None


def count_causes(samples: Iterable[RequestSample], rejected: bool) -> dict[str, int]:
    """Count the rejected requests, or else the failed ones, by cause. The most common cause is first."""
    failures = (sample.outcome for sample in samples if isinstance(sample.outcome, FailedRequest))
    counts = Counter(failure.cause for failure in failures if failure.rejected == rejected)
    return dict(counts.most_common())


def summarise(samples: Sequence[RequestSample], buffer_seconds: float) -> LoadSummary:
    """Return the results.

    A failed request adds only to the count of failures, and to the elapsed time that the rates are divided
    by.
    """
    complete = [sample.outcome for sample in samples if isinstance(sample.outcome, Recording)]
    with_audio = [response for response in complete if response.audio]
    rejections = count_causes(samples, rejected=True)
    failures = count_causes(samples, rejected=False)
    seconds = _elapsed_seconds(samples)
    audio_seconds = math.fsum(map(_audio_seconds, with_audio))
    token_counts = [response.tokens for response in complete if response.tokens is not None]
    has_all_token_counts = complete and len(token_counts) == len(complete)
    return LoadSummary(
        complete=len(complete),
        refused=sum(rejections.values()),
        failed=sum(failures.values()),
        refusals=rejections,
        failures=failures,
        seconds=seconds,
        requests_per_second=len(complete) / seconds if seconds else None,
        audio_seconds_per_second=audio_seconds / seconds if with_audio else None,
        tokens_per_second=sum(token_counts) / seconds if has_all_token_counts else None,
        sample_rates=sorted({response.sample_rate for response in with_audio if response.sample_rate}),
        gaps=_gap_summary(with_audio, buffer_seconds) if with_audio else None,
        spreads=_percentiles_by_measure(complete),
    )


def _elapsed_seconds(samples: Sequence[RequestSample]) -> float:
    if not samples:
        return 0
    return max(sample.ended for sample in samples) - min(sample.sent for sample in samples)


def _percentiles_by_measure(responses: Sequence[Recording]) -> dict[str, Percentiles]:
    by_measure = {}
    for name, measure in _MEASURES.items():
        values = [value for value in map(measure, responses) if value is not None]
        if values:
            by_measure[name] = percentiles(values)
    return by_measure


def _gap_summary(responses: Sequence[Recording], buffer_seconds: float) -> GapSummary:
    by_response = [gaps(response.audio, buffer_seconds) for response in responses]
    all_gaps = [length for lengths in by_response for length in lengths]
    return GapSummary(
        answers=sum(1 for lengths in by_response if lengths),
        count=len(all_gaps),
        seconds=math.fsum(all_gaps),
        longest_seconds=max(all_gaps, default=0),
    )
