"""Gathers what the plugin reads in this pod's processes, shares it with the cell, and looks for a stall."""

import asyncio
import collections
import time
from collections.abc import Iterator
from typing import Any

from omnistage_api.contract.cell_member import Member
from omnistage_api.contract.load import StageLoad
from omnistage_runtime.vllm_omni import ipc
from omnistage_runtime.vllm_omni.launcher import cell_load, request_spans, stalls
from omnistage_runtime.vllm_omni.launcher.cell_state import HEAD, CellState
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.stats import ApiStats, EngineStats, RequestTiming

TICK_SECONDS = 0.25
# A longer gap means that the launcher itself was held up, and so heard nothing.
_LONGEST_TICK_SECONDS = 1.0
_API = "api"


class MemberMonitor:
    """One member's readings, the cell's load, and the watchdog."""

    def __init__(self, member: Member, site: LaunchEnv, roster: CellState) -> None:
        self._site, self._roster = site, roster
        self._names = {stage.stage_id: stage.name for stage in member.stages}
        self._engines: dict[str, EngineStats] = {}
        self._api = ApiStats()
        self._heard = collections.Counter[str]()
        self._moves = collections.Counter[int]()
        self._watchdog = stalls.StallWatchdog(site.timeouts.stall_seconds)
        self._tally = cell_load.CellLoadAggregator(site.timeouts.queue_seconds)

    def hear(self, event: ipc.IpcEvent, detail: Any) -> None:
        match event:
            case "engine reading":
                key, reading = detail
                self._engines[key] = EngineStats.model_validate(reading)
                self._heard[key] += 1
            case "api reading":
                self._api = ApiStats.model_validate(detail)
                self._heard[_API] += 1
            case "moved":
                self._moves[detail] += 1
            case "stay":
                stay = RequestTiming.model_validate(detail)
                request_spans.note(stay, self._name(stay.stage_id), self._site.log, self._site.tracer)

    def load(self) -> StageLoad | None:
        """The whole cell's, on the head, once it has served."""
        if self._roster.index != HEAD or self._roster.ready_at is None:
            return None
        return self._tally.load(time.monotonic() - self._roster.ready_at, self._api)

    async def until_stalled(self) -> stalls.StallSignal:
        roster = self._roster
        await roster.until(lambda: roster.started)
        before = time.monotonic()
        while True:
            now = time.monotonic()
            elapsed, before = min(now - before, _LONGEST_TICK_SECONDS), now
            own = {key: self._with_moves(engine) for key, engine in self._engines.items()}
            named = [(self._name(engine.stage_id), engine) for engine in own.values()]
            if (named, self._api) != (roster.own.engines, roster.own.api):
                roster.update(engines=named, api=self._api)
            cell = [each for standing in roster.standings.values() for each in standing.engines]
            if roster.was_ready:
                self._tally.add(cell, elapsed)
            if sign := self._watchdog.stalled(self._signs(own, [engine for _, engine in cell]), elapsed):
                return sign
            await asyncio.sleep(TICK_SECONDS)

    def _name(self, stage_id: int) -> str:
        """A server whose stages were guessed may run more of them than the plan has."""
        return self._names.get(stage_id, f"stage {stage_id}")

    def _with_moves(self, engine: EngineStats) -> EngineStats:
        return engine.model_copy(update={"steps": engine.steps + self._moves[engine.pid]})

    def _signs(self, own: dict[str, EngineStats], cell: list[EngineStats]) -> Iterator[stalls.StallSignal]:
        api = self._roster.head.api
        for key, engine in own.items():
            yield stalls.of_process(key, engine.stage_id, self._heard[key])
            yield from stalls.of_engine(key, engine, cell, api)
        if self._roster.index == HEAD:
            yield stalls.of_process(_API, None, self._heard[_API])
            yield stalls.of_cell(cell, api)
