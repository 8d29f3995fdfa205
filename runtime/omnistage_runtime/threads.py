"""Runs blocking work that a cancellation must wait for. `asyncio.to_thread` would leave it running."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")


async def run_to_completion(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Run `work` on a thread, and return its result.

    A cancellation waits until `work` has ended, so that the caller frees nothing that the thread still uses.
    """
    running = asyncio.get_running_loop().run_in_executor(None, work, *arguments)
    try:
        return await asyncio.shield(running)
    finally:
        await wait_uncancelled(running)


async def wait_uncancelled(running: asyncio.Future[Any]) -> None:
    """Wait until a thread's work has ended, whatever its outcome, even if the caller is cancelled."""
    while not running.done():
        with contextlib.suppress(asyncio.CancelledError, Exception):
            await asyncio.shield(running)
