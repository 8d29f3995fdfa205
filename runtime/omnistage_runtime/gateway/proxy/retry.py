"""Sends a request that any cell can serve. It waits while no cell is ready, and may try a second cell."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from omnistage_runtime.gateway.proxy.pool import Cell, CellPool, CellUnavailableError, RequestNotStartedError
from omnistage_runtime.gateway.proxy.proxied_request import ProxiedRequest

T = TypeVar("T")

CanRetry = Callable[[], Awaitable[bool]]
"""Returns whether another attempt would be possible."""
SendAttempt = Callable[[Iterable[Cell], CanRetry], Awaitable[T]]
"""Makes one attempt, in the first of the given cells that accepts a connection."""


async def send_to_any_cell(request: ProxiedRequest, send: SendAttempt[T], repeatable: bool) -> T:
    """Return the result of `send`, which is called again if its cell fails and a retry is safe.

    `repeatable` says whether a request that a cell has started may be sent again. There is no third attempt,
    because a request that crashes its cell must not be sent to every cell.
    """
    pool = request.pool
    tried: set[Cell] = set()
    await pool.wait_for_cell()
    try:
        return await send(pool.least_busy(request.route.work, tried), lambda: _has_another_cell(pool, tried))
    except CellUnavailableError as error:
        is_safe = isinstance(error, RequestNotStartedError) or (repeatable and not request.response_started)
        if not (is_safe and await _has_another_cell(pool, tried)):
            raise
    await pool.wait_for_cell()
    return await send(pool.least_busy(request.route.work, tried), _never)


async def _never() -> bool:
    return False


async def _has_another_cell(pool: CellPool, tried: set[Cell]) -> bool:
    if pool.activator.wake_seconds is not None:
        # The last cell may be scaling to zero, and discovery may not have reported that yet.
        await pool.activator.wait_briefly(lambda: not pool.ready() or not tried.issuperset(pool.ready()))
        if not pool.ready():
            tried.clear()
            return True
    return not tried.issuperset(pool.ready())
