"""Tells a cell that has hung from one that is slow or idle. Each member judges its own processes.

Progress somewhere in the cell is not enough: under steady traffic the first stage goes on working for new
requests, whatever has become of those after it.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from omnistage_runtime.vllm_omni.stats import ApiStats, EngineStats

# One hang makes others look hung. Their signs get longer, so that the pod which is at fault exits first.
UNFED_MARGIN_SECONDS = 2.0
UNANSWERED_MARGIN_SECONDS = 4.0
# An engine may compile its model for its first request. A short limit would then end every new cell.
FIRST_REQUEST_MARGIN_SECONDS = 300.0


class StallSignal(NamedTuple):
    """Something that is a stall if it lasts."""

    subject: Hashable
    stage_id: int | None
    words: str
    progress: int
    """Any change in this clears the suspicion."""
    suspect: bool
    margin: float = 0


def of_process(subject: Hashable, stage_id: int | None, readings: int) -> StallSignal:
    name = "vLLM-Omni's API server" if stage_id is None else "Its engine's process"
    return StallSignal(
        (subject, "silent"), stage_id, f"{name} has been frozen for {{}} s.", readings, suspect=True
    )


def of_engine(
    subject: Hashable, engine: EngineStats, cell: Sequence[EngineStats], api: ApiStats
) -> Iterator[StallSignal]:
    words = "Its engine has work, and has not finished a step in {} s."
    margin = FIRST_REQUEST_MARGIN_SECONDS if engine.turn_seconds is None else 0
    yield StallSignal((subject, "stuck"), engine.stage_id, words, engine.steps, engine.stepping, margin)
    words = (
        "For {} s it has had no input for a request that the stages before it have finished. "
        "Check that the cell's pods may reach each other on every port."
    )
    unfed = api.awaited > 0 and _is_unfed(engine, cell)
    yield StallSignal((subject, "unfed"), engine.stage_id, words, engine.steps, unfed, UNFED_MARGIN_SECONDS)


def of_cell(cell: Sequence[EngineStats], api: ApiStats) -> StallSignal:
    words = "Requests are open, and no engine has made progress in {} s."
    steps = sum(engine.steps for engine in cell)
    unanswered = api.awaited > 0 and not any(engine.stepping for engine in cell)
    return StallSignal("cell", None, words, steps, unanswered, UNANSWERED_MARGIN_SECONDS)


def _is_unfed(engine: EngineStats, cell: Sequence[EngineStats]) -> bool:
    """A feeder that still has the request, running or queued, has one at least as old."""
    held = (each.oldest for each in cell if each.stage_id < engine.stage_id and each.oldest is not None)
    return engine.oldest_unfed is not None and all(arrival > engine.oldest_unfed for arrival in held)


class StallWatchdog:
    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._suspected: dict[Hashable, tuple[int, float]] = {}

    def stalled(self, signs: Iterable[StallSignal], elapsed: float) -> StallSignal | None:
        """Only progress resets a sign's time: clients that give up and ask again must not hide a hang."""
        for sign in signs:
            progress, seconds = self._suspected.get(sign.subject, (None, 0.0))
            seconds = seconds + elapsed * sign.suspect if progress == sign.progress else 0
            self._suspected[sign.subject] = (sign.progress, seconds)
            if seconds >= self._stall_seconds + sign.margin:
                return sign._replace(words=sign.words.format(f"{seconds:.0f}"))
        return None
