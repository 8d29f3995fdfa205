"""Runs a set of stages as one: if one dies, or a signal arrives, all of them stop."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from omnistage_runtime.launcher import init, processes
from omnistage_runtime.launcher.children import Child
from omnistage_runtime.stage.control import Report


class Supervisor:
    def __init__(self, tasks: asyncio.TaskGroup, grace_seconds: float) -> None:
        self._tasks, self._grace_seconds = tasks, grace_seconds

    async def start(self, child: Child) -> Report:
        """Start a stage and wait until it is ready.

        Start stages that share a device one after another: each would spoil the other's measure of its
        free memory.
        """
        self._tasks.create_task(child.run(self._grace_seconds))
        return await child.ready()


def supervise(main: Callable[[Supervisor], Coroutine[Any, Any, None]], grace_seconds: float) -> None:
    """Run `main` and the stages that it starts until a signal asks to stop, or raise StageExitError."""

    async def run() -> None:
        task = asyncio.current_task()
        assert task is not None
        for number in init.STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        async with asyncio.TaskGroup() as tasks:
            await main(Supervisor(tasks, grace_seconds))

    with contextlib.suppress(asyncio.CancelledError), processes.first_failure():
        asyncio.run(run())
