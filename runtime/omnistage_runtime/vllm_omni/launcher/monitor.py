"""Collects the stats that the plugin sends in this pod, shares them with the cell, and looks for a stall."""

import asyncio
import collections
import time
from collections.abc import Iterator
from typing import Any

from omnistage_api.contract.cell_member import Member
from omnistage_api.contract.load import StageLoad
from omnistage_runtime.vllm_omni import ipc
from omnistage_runtime.vllm_omni.launcher import cell_load, request_spans, stalls
from omnistage_runtime.vllm_omni.launcher.cell_state import CellState
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.stats import ApiStats, EngineStats, RequestTiming

TICK_SECONDS = 0.25
# A longer gap means that the launcher itself was paused, and so could not receive anything.
_MAX_TICK_SECONDS = 1.0
_API_SERVER = "api"


class MemberMonitor:
    """The latest stats of one member, with the cell's load and the stall watchdog that use them."""

    def __init__(self, member: Member, env: LaunchEnv, cell: CellState) -> None:
        self._env = env
        self._cell = cell
        self._stage_names = {stage.stage_id: stage.name for stage in member.stages}
        self._engines: dict[str, EngineStats] = {}
        self._api = ApiStats()
        self._reports_by_key = collections.Counter[str]()
        self._diffusion_progress_by_pid = collections.Counter[int]()
        self._watchdog = stalls.StallWatchdog(env.timeouts.stall_seconds)
        self._aggregator = cell_load.CellLoadAggregator(env.timeouts.queue_seconds)

    def handle(self, event: ipc.IpcEvent, detail: Any) -> None:
        """Record an event that carries a measurement, and ignore any other."""
        match event:
            case "engine stats":
                key, stats = detail
                self._engines[key] = EngineStats.model_validate(stats)
                self._reports_by_key[key] += 1
            case "api stats":
                self._api = ApiStats.model_validate(detail)
                self._reports_by_key[_API_SERVER] += 1
            case "diffusion progress":
                self._diffusion_progress_by_pid[detail] += 1
            case "request timing":
                timing = RequestTiming.model_validate(detail)
                stage = self._stage_name(timing.stage_id)
                request_spans.record(timing, stage, self._env.log, self._env.tracer)

    def load(self) -> StageLoad | None:
        """Return the load of the whole cell. Only the head knows it, once the cell has been ready."""
        if not self._cell.is_head or self._cell.ready_at is None:
            return None
        return self._aggregator.load(time.monotonic() - self._cell.ready_at, self._api)

    async def run_until_stalled(self) -> stalls.StallSignal:
        """Keep the cell's state and load up to date, and return the first stall that is found."""
        cell = self._cell
        await cell.until(lambda: cell.started)
        previous_tick = time.monotonic()
        while True:
            now = time.monotonic()
            elapsed = min(now - previous_tick, _MAX_TICK_SECONDS)
            previous_tick = now
            if stall := self._tick(elapsed):
                return stall
            await asyncio.sleep(TICK_SECONDS)

    def _tick(self, elapsed: float) -> stalls.StallSignal | None:
        cell = self._cell
        own_engines = {key: self._with_diffusion_progress(engine) for key, engine in self._engines.items()}
        named = [(self._stage_name(engine.stage_id), engine) for engine in own_engines.values()]
        if named != cell.own.engines or self._api != cell.own.api:
            cell.update(engines=named, api=self._api)
        all_named = [pair for member in cell.members.values() for pair in member.engines]
        if cell.was_ready:
            self._aggregator.add(all_named, elapsed)
        all_engines = [engine for _, engine in all_named]
        return self._watchdog.check(self._signals(own_engines, all_engines), elapsed)

    def _stage_name(self, stage_id: int) -> str:
        # For some models the plan only guesses the stages, so the server may run more stages than the plan
        # has.
        return self._stage_names.get(stage_id, f"stage {stage_id}")

    def _with_diffusion_progress(self, engine: EngineStats) -> EngineStats:
        """Return the stats with each report of progress inside a diffusion job counted as a step."""
        steps = engine.steps + self._diffusion_progress_by_pid[engine.pid]
        return engine.model_copy(update={"steps": steps})

    def _signals(
        self, own_engines: dict[str, EngineStats], all_engines: list[EngineStats]
    ) -> Iterator[stalls.StallSignal]:
        api = self._cell.head.api
        for key, engine in own_engines.items():
            yield stalls.process_signal(key, engine.stage_id, self._reports_by_key[key])
            yield from stalls.engine_signals(key, engine, all_engines, api)
        if self._cell.is_head:
            yield stalls.process_signal(_API_SERVER, None, self._reports_by_key[_API_SERVER])
            yield stalls.cell_signal(all_engines, api)
