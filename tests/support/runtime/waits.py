"""Waiting in async tests, with one timeout for all of them."""

import asyncio
import contextlib

TIMEOUT_SECONDS = 30


async def until(condition, seconds=TIMEOUT_SECONDS):
    """Poll a function, which may be async, and return its first true result."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.01)


async def with_timeout(awaitable):
    return await asyncio.wait_for(awaitable, TIMEOUT_SECONDS)


async def cancel(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
