"""A stage process as its launcher sees it. Whatever it started ends with it."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable

from omnistage_api import wiring
from omnistage_runtime.launcher import devices, processes
from omnistage_runtime.launcher.logs import Log
from omnistage_runtime.launcher.processes import Process, StageExitError
from omnistage_runtime.stage.control import Assignment, Report

_SEE_ABOVE = "root cause above"


class Child:
    def __init__(
        self, assignment: Assignment, progress: Callable[[str], None], log: Callable[[bytes], object]
    ) -> None:
        self.name = assignment.stage.model_stage
        self._assignment, self._progress, self._log = assignment, progress, Log(log)
        self._ready: asyncio.Future[Report] = asyncio.get_running_loop().create_future()
        self._failure = ""

    async def ready(self) -> Report:
        return await asyncio.shield(self._ready)

    async def run(self, grace_seconds: float) -> None:
        """Run the stage. Its exit, for any reason, is a StageExitError. Cancelling this stops it."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = await Process.python(
                    ["-m", "omnistage_runtime.stage", str(theirs.fileno())],
                    environment(self._assignment.settings),
                    self._log,
                    pass_fds=[theirs.fileno()],
                )
            conversing = asyncio.create_task(self._converse(ours))
            try:
                await process.wait()
            finally:
                await process.stop(grace_seconds)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(conversing, 2)
        raise self._exit_error(await process.wait())

    async def _converse(self, control: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=control, limit=1 << 20)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            writer.write(self._assignment.model_dump_json().encode() + b"\n")
            async for line in reader:
                report = Report.model_validate_json(line)
                if report.state == "ready":
                    self._ready.set_result(report)
                elif report.state == "failed":
                    self._failure = report.message
                else:
                    self._progress(report.message)

    def _exit_error(self, status: int) -> StageExitError:
        cause = self._failure
        if _SEE_ABOVE in cause:
            cause = self._log.root_error or cause
        if status < 0 or not cause:
            cause = processes.ending("It", status)
        return StageExitError(f"{self.name}: {cause}", processes.failing(status))


def environment(settings: wiring.StageSettings) -> dict[str, str]:
    """The stage's variables. Its devices are positions among those that the launcher may use."""
    env = processes.DEFAULT_ENV | dict(os.environ) | settings.env
    if settings.visible_devices is not None:
        env |= devices.narrowed(env, settings.platform, settings.visible_devices)
    return env
