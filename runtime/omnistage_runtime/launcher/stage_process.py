"""A stage process as its launcher sees it. Whatever it started ends with it."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable
from typing import NoReturn

from omnistage_api import wiring
from omnistage_runtime.process import children, devices, redaction
from omnistage_runtime.process.children import ChildProcess, StageExitError
from omnistage_runtime.process.output import OutputLog
from omnistage_runtime.stage.control import StageAssignment, StageReport

# The longest that a stage's event loop may stand still. The kubelet's probe would take a minute.
FROZEN_SECONDS = 40
# How long a stage that has failed, or has drained, may take to exit.
EXIT_SECONDS = 5

_SEE_ABOVE = "root cause above"


class StageProcess:
    """One run of a stage process: its control socket, its log, and the cause of its exit."""

    def __init__(
        self, assignment: StageAssignment, progress: Callable[[str], None], log: Callable[[bytes], object]
    ) -> None:
        self.name = assignment.stage.model_stage
        self._assignment, self._progress, self._log = assignment, progress, OutputLog(log)
        self._ready: asyncio.Future[StageReport] = asyncio.get_running_loop().create_future()
        self._ending: StageReport | None = None
        self._ended = asyncio.Event()
        self._silent_seconds = 0
        self._killed = False
        redaction.register_secrets(assignment.settings.engine_args)

    async def ready(self) -> StageReport:
        return await asyncio.shield(self._ready)

    async def run(self, grace_seconds: Callable[[], float]) -> NoReturn:
        """Run the stage. Its exit, for any reason, is a StageExitError. Cancelling this stops it."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = await ChildProcess.python(
                    ["-m", "omnistage_runtime.stage", str(theirs.fileno())],
                    environment(self._assignment.settings),
                    self._log,
                    pass_fds=[theirs.fileno()],
                )
            conversing = asyncio.create_task(self._converse(ours))
            watching = asyncio.create_task(self._watch(process))
            try:
                await process.wait()
            finally:
                await process.stop(grace_seconds())
                watching.cancel()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(conversing, 2)
                if self._ending and self._ending.status == wiring.EXIT_STALLED:
                    # Even in a drain, which it has cut short.
                    raise StageExitError(f"{self.name}: {self._ending.message}", wiring.EXIT_STALLED)
        raise self._exit_error(await process.wait())

    async def _converse(self, control: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=control, limit=1 << 20)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            writer.write(self._assignment.model_dump_json().encode() + b"\n")
            async for line in reader:
                report, self._silent_seconds = StageReport.model_validate_json(line), 0
                if report.state == "starting":
                    self._progress(redaction.redact_text(report.message))
                elif report.state == "ready":
                    self._ready.set_result(report)
                elif report.state in ("failed", "drained"):
                    self._end(report)

    def _end(self, report: StageReport) -> None:
        self._ending = self._ending or report
        self._ended.set()

    async def _watch(self, process: ChildProcess) -> None:
        """Kill a stage that cannot end by itself. Silence is counted, as we may have stood still too."""
        limit = min(FROZEN_SECONDS, self._assignment.timeouts.stall_seconds)
        while not self._ending:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), 1)
            self._silent_seconds += self._ready.done()
            if self._silent_seconds > limit:
                message = f"Its process was frozen, or its event loop blocked, for {limit} s."
                self._end(StageReport(state="failed", message=message, status=wiring.EXIT_STALLED))
        if self._ending.status != wiring.EXIT_STALLED:
            await asyncio.sleep(EXIT_SECONDS)
        self._killed = process.kill()

    def _exit_error(self, status: int) -> StageExitError:
        cause = self._ending.message if self._ending else ""
        if self._ending and self._killed:
            status = self._ending.status
        if _SEE_ABOVE in cause:
            cause = self._log.root_error or cause
        if status < 0 or not cause:
            cause = children.describe_exit("It", status)
        return StageExitError(f"{self.name}: {cause}", children.failure_status(status))


def environment(settings: wiring.StageSettings) -> dict[str, str]:
    """The stage's variables. Its devices are positions among those that the launcher may use."""
    env = children.DEFAULT_ENV | dict(os.environ) | settings.env
    if settings.visible_devices is not None:
        env |= devices.visibility_env(env, settings.platform, settings.visible_devices)
    return env
