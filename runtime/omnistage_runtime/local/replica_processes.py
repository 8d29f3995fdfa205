"""The stage processes of a pipeline on this machine, and what happens when one of them exits.

If a replica exits after it has been ready, it is restarted, provided that its stage has another replica. The
pipeline stops if a stage's last replica exits, or if any replica fails in its first start.
"""

import asyncio
import collections
import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from omnistage_api import wiring
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.gateway.native.stage_endpoints import StageEndpoint
from omnistage_runtime.launcher.stage_process import StageProcess
from omnistage_runtime.launcher.supervision import Supervisor
from omnistage_runtime.process.children import StageExitError


class LocalReplica(NamedTuple):
    """One replica of a stage, which may be started more than once."""

    label: str
    settings: wiring.StageSettings
    new_process: Callable[[], StageProcess]
    report_progress: Callable[[str], None]


class ReplicaProcesses:
    """Keeps the replicas running, and calls `publish` with the list of ready replicas whenever it changes."""

    def __init__(
        self, supervisor: Supervisor, host: str, publish: Callable[[list[StageEndpoint]], None]
    ) -> None:
        self._supervisor = supervisor
        self._host = host
        self._publish = publish
        self._ready: dict[str, StageEndpoint] = {}
        self._live_by_stage: collections.Counter[int] = collections.Counter()
        # Stages on accelerators load one at a time. Otherwise each would measure the free device memory
        # wrongly.
        self._loading_lock = asyncio.Lock()

    async def start(self, replicas: Sequence[LocalReplica]) -> None:
        """Start the replicas, and return once each has been ready."""
        started = [asyncio.Event() for _ in replicas]
        for replica, event in zip(replicas, started, strict=True):
            self._live_by_stage[replica.settings.stage_id] += 1
            self._supervisor.spawn(self._keep_running(replica, event))
        for event in started:
            await event.wait()

    async def _keep_running(self, replica: LocalReplica, started: asyncio.Event) -> None:
        stage_id = replica.settings.stage_id
        while True:
            error = await self._run_once(replica, started)
            was_ready = self._ready.pop(replica.label, None) is not None
            is_last = self._live_by_stage[stage_id] == 1
            if is_last or not started.is_set() or _is_cancelled():
                raise error
            self._publish(list(self._ready.values()))
            if not was_ready:
                replica.report_progress(
                    f"could not be started again, so its stage has one replica less. {error}"
                )
                self._live_by_stage[stage_id] -= 1
                return
            replica.report_progress(f"exited, and is being started again. {error}")

    async def _run_once(self, replica: LocalReplica, started: asyncio.Event) -> StageExitError:
        """Run one process, and return the cause of its exit."""
        process = replica.new_process()
        async with contextlib.AsyncExitStack() as loading:
            if replica.settings.platform != "cpu":
                await loading.enter_async_context(self._loading_lock)

            async def publish_when_ready() -> None:
                report = await process.ready()
                await loading.aclose()
                replica.report_progress(f"ready; metrics at http://{self._host}:{report.http_port}/metrics")
                address = Address(self._host, report.link_port)
                self._ready[replica.label] = StageEndpoint(replica.settings.stage_id, address, ready=True)
                self._publish(list(self._ready.values()))
                started.set()

            publishing = asyncio.create_task(publish_when_ready())
            try:
                await self._supervisor.run(process)
            except StageExitError as error:
                return error
            finally:
                publishing.cancel()


def _is_cancelled() -> bool:
    """Return whether the current task is being cancelled.

    Catching CancelledError is not enough: a stage that stalls during its drain raises StageExitError instead.
    """
    task = asyncio.current_task()
    return bool(task and task.cancelling())
