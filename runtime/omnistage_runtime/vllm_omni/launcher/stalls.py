"""Distinguishes a cell that has hung from one that is slow or idle. Each member checks its own processes.

Progress somewhere in the cell is not enough. Under steady traffic the first stage keeps working on new
requests, whatever has happened to the stages after it.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from omnistage_runtime.vllm_omni.stats import ApiStats, EngineStats

# When one stage hangs, the other stages get no input and the cell makes no progress. Those two signals get
# extra time, so that the pod with the hung stage is the first to exit.
NO_INPUT_MARGIN_SECONDS = 2.0
NO_PROGRESS_MARGIN_SECONDS = 4.0
# An engine may compile its model for its first request. A short limit would then end every new cell.
FIRST_REQUEST_MARGIN_SECONDS = 300.0


class StallSignal(NamedTuple):
    """One observation of a condition that is a stall if it lasts."""

    key: Hashable
    """Identifies the condition from one observation to the next."""
    stage_id: int | None
    message: str
    """Describes the stall. The watchdog replaces `{}` by its duration in seconds."""
    progress: int
    """A counter. Any change in it resets the duration."""
    is_active: bool
    """Whether the condition holds now. Only then does the duration grow."""
    margin_seconds: float = 0
    """How much longer than the stall timeout the condition may last."""


class StallWatchdog:
    """Measures how long each signal has been active with no progress."""

    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._progress: dict[Hashable, int] = {}
        self._active_seconds: dict[Hashable, float] = {}

    def check(self, signals: Iterable[StallSignal], elapsed: float) -> StallSignal | None:
        """Account for `elapsed` seconds, and return the first signal that has lasted too long.

        Only progress resets a duration, so that clients which give up and retry cannot hide a hang.
        """
        for signal in signals:
            if signal.progress != self._progress.get(signal.key):
                self._progress[signal.key] = signal.progress
                self._active_seconds[signal.key] = 0
            elif signal.is_active:
                self._active_seconds[signal.key] += elapsed
            seconds = self._active_seconds[signal.key]
            if seconds >= self._stall_seconds + signal.margin_seconds:
                return signal._replace(message=signal.message.format(f"{seconds:.0f}"))
        return None


def process_signal(key: Hashable, stage_id: int | None, reports: int) -> StallSignal:
    """Return the signal that a process has stopped sending its stats.

    `stage_id` is None for the API server.
    """
    name = "vLLM-Omni's API server" if stage_id is None else "Its engine's process"
    return StallSignal(
        key=(key, "frozen"),
        stage_id=stage_id,
        message=f"{name} has been frozen for {{}} s.",
        progress=reports,
        is_active=True,
    )


def engine_signals(
    key: Hashable, engine: EngineStats, all_engines: Sequence[EngineStats], api: ApiStats
) -> Iterator[StallSignal]:
    """Yield the signals that an engine is stuck in a step, and that its input does not arrive."""
    yield StallSignal(
        key=(key, "stuck"),
        stage_id=engine.stage_id,
        message="Its engine has work, and has not finished a step in {} s.",
        progress=engine.steps,
        is_active=engine.is_in_step,
        margin_seconds=FIRST_REQUEST_MARGIN_SECONDS if engine.service_seconds is None else 0,
    )
    yield StallSignal(
        key=(key, "no input"),
        stage_id=engine.stage_id,
        message=(
            "For {} s it has had no input for a request that the stages before it have finished. "
            "Check that the cell's pods may reach each other on every port."
        ),
        progress=engine.steps,
        is_active=api.awaiting_output > 0 and _lacks_input(engine, all_engines),
        margin_seconds=NO_INPUT_MARGIN_SECONDS,
    )


def cell_signal(all_engines: Sequence[EngineStats], api: ApiStats) -> StallSignal:
    """Return the signal that clients wait for output while no engine works."""
    return StallSignal(
        key="cell",
        stage_id=None,
        message="Requests are open, and no engine has made progress in {} s.",
        progress=sum(engine.steps for engine in all_engines),
        is_active=api.awaiting_output > 0 and not any(engine.is_in_step for engine in all_engines),
        margin_seconds=NO_PROGRESS_MARGIN_SECONDS,
    )


def _lacks_input(engine: EngineStats, all_engines: Sequence[EngineStats]) -> bool:
    """Return whether the engine waits for the input of a request that no earlier stage still has.

    The stats do not list requests, so this compares arrival times. If an earlier stage still had that
    request, running or queued, the oldest request of that stage would be at least as old.
    """
    if engine.earliest_arrival_without_input is None:
        return False
    earlier = [other for other in all_engines if other.stage_id < engine.stage_id]
    return all(
        other.earliest_arrival is None or other.earliest_arrival > engine.earliest_arrival_without_input
        for other in earlier
    )
