"""Starts a child process in its own process group, so that its descendants are stopped with it."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO, Self

from omnistage_runtime import errors
from omnistage_runtime.process import redaction
from omnistage_runtime.process.output import OutputLog

DEFAULT_ENV = {
    "PYTHONUNBUFFERED": "1",
    # Forking a process that has threads or a device context is unsafe.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}
# How long to wait for the last output. A descendant that has left the process group can keep the pipe open
# for ever.
_LAST_OUTPUT_SECONDS = 2


class StageExitError(Exception):
    """A stage has exited or cannot start. It holds the launcher's exit code, and the end of the log."""

    def __init__(self, message: str, status: int, last_lines: Sequence[str] = ()) -> None:
        super().__init__(redaction.redact_text(message))
        self.status = status
        self.last_lines = last_lines


@contextlib.contextmanager
def unwrap_stage_exit() -> Iterator[None]:
    """Replace an exception group with its first error, if that is a StageExitError."""
    try:
        yield
    except ExceptionGroup as group:
        first = errors.first_error(group)
        if isinstance(first, StageExitError):
            raise first from None
        raise


def describe_exit(subject: str, status: int) -> str:
    """Return a sentence about a return code. As in `subprocess`, a negative code stands for a signal."""
    if status < 0:
        return f"{subject} was killed by {signal.Signals(-status).name}."
    return f"{subject} exited with status {status}."


def failure_status(status: int) -> int:
    """Return the status with which a launcher exits, given its child's return code.

    It is never 0, because any exit of a stage is a failure.
    """
    if status < 0:
        return 128 - status
    return status or 1


class ChildProcess:
    """A running child process, whose stdout and stderr are copied to an `OutputLog`."""

    def __init__(self, process: asyncio.subprocess.Process, output: BinaryIO, log: OutputLog) -> None:
        self._process = process
        self._copying = asyncio.create_task(_copy_output(output, log))

    @classmethod
    async def python(
        cls, arguments: Sequence[str], env: Mapping[str, str], log: OutputLog, pass_fds: Sequence[int] = ()
    ) -> Self:
        """Start this Python interpreter with `arguments`."""
        redaction.register_secrets(env)
        output, output_end = os.pipe()
        with os.fdopen(output_end, "wb") as end, contextlib.ExitStack() as on_failure:
            pipe = on_failure.enter_context(os.fdopen(output, "rb"))
            process = await asyncio.create_subprocess_exec(
                sys.executable,
                # Leave the working directory off the path, where a `piper.py` would hide the package.
                "-P",
                *arguments,
                env=env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=end,
                stderr=end,
                pass_fds=pass_fds,
                start_new_session=True,
            )
            on_failure.pop_all()
        return cls(process, pipe, log)

    async def wait(self) -> int:
        return await self._process.wait()

    def kill(self) -> bool:
        """Kill the child's whole process group, and return whether the child was still running."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        return self._process.returncode is None

    async def stop(self, grace_seconds: float) -> None:
        """Send the child SIGTERM, and wait up to `grace_seconds` for it to exit.

        Then kill what is left of its process group, and read its remaining output.
        """
        try:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                if grace_seconds:
                    self._process.terminate()
                    await asyncio.wait_for(self.wait(), grace_seconds)
        finally:
            self.kill()
        await self.wait()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._copying, _LAST_OUTPUT_SECONDS)


async def _copy_output(pipe: BinaryIO, log: OutputLog) -> None:
    reader = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
    try:
        while block := await reader.read(1 << 16):
            log.write(block)
    finally:
        transport.close()
        log.finish()
