"""A stage process as its launcher sees it. Whatever it started ends with it."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable

from omnistage_api import platforms, wiring
from omnistage_runtime.stage.control import Assignment, Report

_DEFAULT_ENV = {
    "PYTHONUNBUFFERED": "1",
    # Forking a process that has threads or a device context is unsafe.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}
_ERROR_LINE = re.compile(rb"\b[A-Z]\w*Error: .{1,400}")
_SEE_ABOVE = "root cause above"


class StageExitError(Exception):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Child:
    def __init__(
        self, assignment: Assignment, progress: Callable[[str], None], log: Callable[[bytes], object]
    ) -> None:
        self.name = assignment.stage.model_stage
        self._assignment, self._progress, self._log = assignment, progress, log
        self._ready: asyncio.Future[Report] = asyncio.get_running_loop().create_future()
        self._failure = ""
        self._first_error = ""

    async def ready(self) -> Report:
        return await asyncio.shield(self._ready)

    async def run(self, grace_seconds: float) -> None:
        """Run the stage. Its exit, for any reason, is a StageExitError. Cancelling this stops it."""
        ours, theirs = socket.socketpair()
        output, output_end = os.pipe()
        with ours, os.fdopen(output, "rb") as pipe:
            with theirs, os.fdopen(output_end, "wb") as end:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-m", "omnistage_runtime.stage", str(theirs.fileno())),
                    env=environment(self._assignment.settings),
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=end,
                    stderr=end,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            reading = asyncio.gather(self._converse(ours), self._copy_output(pipe))
            try:
                await process.wait()
            finally:
                await _stop(process, grace_seconds)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(reading, 2)
        raise self._exit_error(await process.wait())

    async def _converse(self, control: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=control, limit=1 << 20)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            writer.write(self._assignment.model_dump_json().encode() + b"\n")
            async for line in reader:
                report = Report.model_validate_json(line)
                if report.state == "ready":
                    self._first_error = ""
                    self._ready.set_result(report)
                elif report.state == "failed":
                    self._failure = report.message
                else:
                    self._progress(report.message)

    async def _copy_output(self, pipe: object) -> None:
        async for block in _blocks(pipe):
            self._log(block)
            if not self._first_error and (match := _ERROR_LINE.search(block)):
                self._first_error = match[0].decode(errors="replace")

    def _exit_error(self, status: int) -> StageExitError:
        cause = self._failure
        if _SEE_ABOVE in cause:
            # vLLM's engine core is a process of its own, and says why it failed only in the log.
            cause = self._first_error or cause
        if status < 0:
            cause, status = f"It was killed by {signal.Signals(-status).name}.", 128 - status
        return StageExitError(f"{self.name}: {cause or f'It exited with status {status}.'}", status or 1)


def environment(settings: wiring.StageSettings) -> dict[str, str]:
    """The stage's variables. Its devices are positions among those that the launcher may use."""
    env = _DEFAULT_ENV | dict(os.environ) | settings.env
    if settings.visible_devices is not None:
        variable = platforms.VENDORS[settings.platform].visibility
        allowed = env[variable].split(",") if env.get(variable) else None
        if allowed and max(settings.visible_devices) >= len(allowed):
            wanted = max(settings.visible_devices)
            raise StageExitError(f"Device {wanted} is wanted, but {variable} lists only {len(allowed)}.", 1)
        env[variable] = ",".join(
            allowed[index] if allowed else str(index) for index in settings.visible_devices
        )
    return env


async def _blocks(pipe: object) -> AsyncIterator[bytes]:
    reader = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
    with contextlib.closing(transport):
        while block := await reader.read(1 << 16):
            yield block


async def _stop(process: asyncio.subprocess.Process, grace_seconds: float) -> None:
    try:
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            await asyncio.wait_for(process.wait(), grace_seconds)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
