"""The arithmetic, from records of answers to figures. It reads no clock.

Gaps and the real-time factor are those of the gateway's `playback`, but heard at the client.
"""

import dataclasses
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from omnistage.bench.recording import Arrival, Recording
from omnistage_runtime.gateway.observability import playback


class Miss(NamedTuple):
    """A request with no whole answer."""

    cause: str
    refused: bool = False


class Attempt(NamedTuple):
    sent: float
    ended: float
    outcome: Recording | Miss


@dataclasses.dataclass(frozen=True)
class Spread:
    count: int
    median: float
    p90: float | None
    p99: float | None
    max: float


@dataclasses.dataclass(frozen=True)
class Gaps:
    answers: int
    """Those with at least one."""
    count: int
    seconds: float
    longest_seconds: float


@dataclasses.dataclass(frozen=True)
class Figures:
    complete: int
    refused: int
    failed: int
    refusals: dict[str, int]
    """By cause, with the commonest first. So are the failures."""
    failures: dict[str, int]
    seconds: float
    requests_per_second: float | None
    audio_seconds_per_second: float | None
    tokens_per_second: float | None
    sample_rates: list[int]
    gaps: Gaps | None
    spreads: dict[str, Spread]


def gaps(sound: Sequence[Arrival], buffer: float) -> list[float]:
    """The silences of a player that waits `buffer` seconds at the start, and again after it runs dry."""
    player = playback.PlaybackBuffer(buffer)
    lengths = (player.add(seconds, at) for at, seconds in sound)
    return [length for length in lengths if length is not None]


def buffer_needed(sound: Sequence[Arrival]) -> float:
    """The least with which there would have been no gap."""
    needed, due = 0.0, sound[0].at
    for at, seconds in sound:
        needed, due = max(needed, at - due), due + seconds
    return needed


def _audio_seconds(answer: Recording) -> float:
    return math.fsum(seconds for _, seconds in answer.sound)


def _token_seconds(answer: Recording) -> float | None:
    """Text that came all at once says nothing of its pace."""
    if not answer.text or answer.text[0] == answer.text[-1] or (answer.tokens or 0) < 2:
        return None
    return (answer.text[-1] - answer.text[0]) / ((answer.tokens or 0) - 1)


# Each gives None for an answer that has no such figure.
_MEASURES: dict[str, Callable[[Recording], float | None]] = {
    "first_audio_seconds": lambda each: each.sound[0].at if each.sound else None,
    "real_time_factor": lambda each: each.sound[-1].at / _audio_seconds(each) if each.sound else None,
    "buffer_needed_seconds": lambda each: buffer_needed(each.sound) if each.sound else None,
    "first_token_seconds": lambda each: each.text[0] if each.text else None,
    "token_seconds": _token_seconds,
    "request_seconds": lambda each: each.seconds,
}


def spread(values: Iterable[float]) -> Spread:
    ordered = sorted(values)
    p90, p99 = (_percentile(ordered, percent) for percent in (90, 99))
    return Spread(len(ordered), statistics.median(ordered), p90, p99, ordered[-1])


def _percentile(ordered: Sequence[float], percent: int) -> float | None:
    """By nearest rank. With no value above that rank, it would be the maximum under another name."""
    rank = math.ceil(len(ordered) * percent / 100)
    return ordered[rank - 1] if rank < len(ordered) else None


def causes(attempts: Iterable[Attempt], refused: bool) -> dict[str, int]:
    misses = (each.outcome for each in attempts if isinstance(each.outcome, Miss))
    return dict(Counter(miss.cause for miss in misses if miss.refused == refused).most_common())


def summarise(attempts: Sequence[Attempt], buffer: float) -> Figures:
    """A miss adds to no figure but the time that the rates are divided by."""
    whole = [each.outcome for each in attempts if isinstance(each.outcome, Recording)]
    refusals, failures = causes(attempts, refused=True), causes(attempts, refused=False)
    seconds = max(each.ended for each in attempts) - min(each.sent for each in attempts) if attempts else 0
    heard = [each for each in whole if each.sound]
    tokens = [each.tokens for each in whole if each.tokens is not None]
    values = {
        name: [value for value in map(measure, whole) if value is not None]
        for name, measure in _MEASURES.items()
    }
    return Figures(
        complete=len(whole),
        refused=sum(refusals.values()),
        failed=sum(failures.values()),
        refusals=refusals,
        failures=failures,
        seconds=seconds,
        requests_per_second=len(whole) / seconds if seconds else None,
        audio_seconds_per_second=math.fsum(map(_audio_seconds, heard)) / seconds if heard else None,
        tokens_per_second=sum(tokens) / seconds if whole and len(tokens) == len(whole) else None,
        sample_rates=sorted({each.sample_rate for each in heard if each.sample_rate}),
        gaps=_all_gaps([gaps(each.sound, buffer) for each in heard]) if heard else None,
        spreads={name: spread(found) for name, found in values.items() if found},
    )


def _all_gaps(by_answer: Sequence[Sequence[float]]) -> Gaps:
    lengths = [length for found in by_answer for length in found]
    return Gaps(sum(map(bool, by_answer)), len(lengths), math.fsum(lengths), max(lengths, default=0))
