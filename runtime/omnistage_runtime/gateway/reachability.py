"""Tracks which stages a gateway cannot reach, and for how long, so that `/load` can tell the operator."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import NoReturn

from omnistage_api.contract.load import Reachability, StageFault, UnreachableStage
from omnistage_runtime.gateway.common.discovery import EndpointSliceWatcher

CHECK_SECONDS = 1


class ReachabilityTracker:
    """Periodically runs a check that returns the fault of each unreachable stage."""

    def __init__(
        self, check: Callable[[], Awaitable[Mapping[int, StageFault]]], watcher: EndpointSliceWatcher | None
    ) -> None:
        self._check = check
        self._watcher = watcher
        self._faults: Mapping[int, StageFault] = {}
        self._unreachable_since: dict[int, float] = {}

    async def run(self) -> NoReturn:
        while True:
            self._faults = await self._check()
            self._unreachable_since = {
                stage_id: self._unreachable_since.get(stage_id, time.monotonic()) for stage_id in self._faults
            }
            await asyncio.sleep(CHECK_SECONDS)

    def report(self) -> Reachability:
        """Return the unreachable stages, and the failure of discovery if there is one."""
        now = time.monotonic()
        unreachable = [
            UnreachableStage(stage_id=stage_id, fault=fault, seconds=now - self._unreachable_since[stage_id])
            for stage_id, fault in self._faults.items()
        ]
        discovery = self._watcher.failure() if self._watcher else None
        return Reachability(unreachable=unreachable, discovery=discovery)
