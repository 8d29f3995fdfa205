"""Runs a set of stages together. When a stage exits or a signal arrives, all of the stages stop."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn

import uvloop

from omnistage_runtime.launcher.stage_process import StageProcess
from omnistage_runtime.process import children, init, tuning
from omnistage_runtime.stage.control import StageReport

PipelineUser = Callable[[str], Awaitable[None]]
"""A function that uses a local pipeline, given its URL. The pipeline stops when the function returns."""


class Supervisor:
    """Owns the tasks that run the stage processes. A failure in any of them stops the others."""

    def __init__(self, tasks: asyncio.TaskGroup, grace_seconds: Callable[[], float]) -> None:
        self._tasks = tasks
        self._grace_seconds = grace_seconds

    async def start(self, stage: StageProcess) -> StageReport:
        """Start a stage and wait until it is ready.

        Start stages that share a device one after another. Otherwise each would measure the device's free
        memory wrongly.
        """
        self.spawn(self.run(stage))
        return await stage.ready()

    async def run(self, stage: StageProcess) -> NoReturn:
        """Run a stage. Raises StageExitError when it exits."""
        await stage.run(self._grace_seconds)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` in the background until the stages stop. If `work` raises, all stages are stopped."""
        self._tasks.create_task(work)


async def serve_during(server: Coroutine[Any, Any, None], use: PipelineUser, url: str) -> None:
    """Run `server` until `use` returns, and then stop the pipeline as a signal would.

    It must be the last call in the `main` function that is given to `supervise`.
    """
    main = asyncio.current_task()
    assert main is not None
    tuning.freeze_gc()
    async with asyncio.TaskGroup() as tasks:
        serving = tasks.create_task(server)
        try:
            await use(url)
        finally:
            serving.cancel()
            # While this awaits the server's task, a second signal cancels that task too, which ends the
            # server's drain.
            with contextlib.suppress(asyncio.CancelledError):
                await serving
        main.cancel()


def supervise(
    main: Callable[[Supervisor], Coroutine[Any, Any, None]],
    grace_seconds: float,
    signal_grace_seconds: float = 0,
) -> None:
    """Run `main` and the stages that it starts, until a stop signal arrives.

    Raise StageExitError if a stage exits before that.

    All stages drain at the same time. That loses no request: a request is announced to all of its stages at
    once, so a downstream stage knows of the request, and waits for the rest of its input.

    The stages get `grace_seconds` to exit. After a signal they get `signal_grace_seconds`, if that is longer.
    After a failure they do not, because a long drain would delay the container's restart.
    """
    grace = grace_seconds

    async def run() -> None:
        task = asyncio.current_task()
        assert task is not None

        def stop() -> None:
            nonlocal grace
            grace = max(grace, signal_grace_seconds)
            task.cancel()

        for number in init.STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, stop)
        init.unblock_stop_signals()
        async with asyncio.TaskGroup() as tasks:
            await main(Supervisor(tasks, lambda: grace))

    with contextlib.suppress(asyncio.CancelledError), children.unwrap_stage_exit():
        uvloop.run(run())
