"""Starts one stage process, watches it, and explains its exit."""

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

# A stage is killed if its event loop is blocked for this long. The kubelet's liveness probe would need a
# minute to notice.
FROZEN_SECONDS = 40
# How long a stage that has failed, or has drained, may take to exit.
EXIT_SECONDS = 5

# vLLM says this when the real error is only in the log.
_SEE_ABOVE = "root cause above"


class StageProcess:
    """One run of a stage process: its control socket, its log, and the cause of its exit."""

    def __init__(
        self, assignment: StageAssignment, progress: Callable[[str], None], log: Callable[[bytes], object]
    ) -> None:
        self.name = assignment.stage.model_stage
        self._assignment = assignment
        self._progress = progress
        self._log = OutputLog(log)
        self._ready: asyncio.Future[StageReport] = asyncio.get_running_loop().create_future()
        self._final_report: StageReport | None = None
        self._has_final_report = asyncio.Event()
        self._silent_seconds = 0
        self._killed = False
        redaction.register_secrets(assignment.settings.engine_args)

    async def ready(self) -> StageReport:
        """Wait until the stage is ready, and return the report that has its ports."""
        return await asyncio.shield(self._ready)

    async def run(self, grace_seconds: Callable[[], float]) -> NoReturn:
        """Run the stage, and raise StageExitError when it exits for any reason.

        Cancel this to stop the stage.
        """
        launcher_end, stage_end = socket.socketpair()
        with launcher_end:
            with stage_end:
                process = await ChildProcess.python(
                    ["-m", "omnistage_runtime.stage", str(stage_end.fileno())],
                    environment(self._assignment.settings),
                    self._log,
                    pass_fds=[stage_end.fileno()],
                )
            reading = asyncio.create_task(self._read_reports(launcher_end))
            watchdog = asyncio.create_task(self._kill_if_stuck(process))
            try:
                await process.wait()
            finally:
                await process.stop(grace_seconds())
                watchdog.cancel()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(reading, 2)
                if self._final_report and self._final_report.status == wiring.EXIT_STALLED:
                    # This is raised even during a drain, because the stall has cut the drain short.
                    raise StageExitError(f"{self.name}: {self._final_report.message}", wiring.EXIT_STALLED)
        raise self._exit_error(await process.wait())

    async def _read_reports(self, control: socket.socket) -> None:
        """Send the stage its assignment, and handle its reports until it closes the socket."""
        reader, writer = await asyncio.open_connection(sock=control, limit=1 << 20)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            writer.write(self._assignment.model_dump_json().encode() + b"\n")
            async for line in reader:
                report = StageReport.model_validate_json(line)
                self._silent_seconds = 0
                if report.state == "starting":
                    self._progress(redaction.redact_text(report.message))
                elif report.state == "ready":
                    self._ready.set_result(report)
                elif report.state in ("failed", "drained"):
                    self._set_final_report(report)

    def _set_final_report(self, report: StageReport) -> None:
        self._final_report = self._final_report or report
        self._has_final_report.set()

    async def _kill_if_stuck(self, process: ChildProcess) -> None:
        """Kill a stage that is frozen, or that does not exit after its final report.

        Silence is counted in loop iterations and not by the clock, because the launcher may be frozen too.
        """
        limit = min(FROZEN_SECONDS, self._assignment.timeouts.stall_seconds)
        while not self._final_report:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_final_report.wait(), 1)
            if self._ready.done():
                self._silent_seconds += 1
            if self._silent_seconds > limit:
                message = f"Its process was frozen, or its event loop blocked, for {limit} s."
                self._set_final_report(
                    StageReport(state="failed", message=message, status=wiring.EXIT_STALLED)
                )
        if self._final_report.status != wiring.EXIT_STALLED:
            await asyncio.sleep(EXIT_SECONDS)
        self._killed = process.kill()

    def _exit_error(self, status: int) -> StageExitError:
        cause = self._final_report.message if self._final_report else ""
        if self._final_report and self._killed:
            status = self._final_report.status
        if _SEE_ABOVE in cause:
            cause = self._log.root_error or cause
        if status < 0 or not cause:
            cause = children.describe_exit("It", status)
        return StageExitError(f"{self.name}: {cause}", children.failure_status(status))


def environment(settings: wiring.StageSettings) -> dict[str, str]:
    """Return the stage's environment variables.

    `settings.visible_devices` holds indexes into the list of devices that the launcher can see.
    """
    env = children.DEFAULT_ENV | dict(os.environ) | settings.env
    if settings.visible_devices is not None:
        env |= devices.visibility_env(env, settings.platform, settings.visible_devices)
    return env
