"""Finds a cell for a request that any could serve: waits while none is up, and may try a second."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from omnistage_runtime.gateway.proxy.pool import Cell, CellPool, CellUnavailableError, RequestNotStartedError
from omnistage_runtime.gateway.proxy.proxied_request import ProxiedRequest

T = TypeVar("T")

CanRetry = Callable[[], Awaitable[bool]]
SendAttempt = Callable[[Iterable[Cell], CanRetry], Awaitable[T]]
"""It is given the cells to dial, and a way to ask whether there could be another try."""


async def send_to_any_cell(call: ProxiedRequest, send: SendAttempt[T], repeatable: bool) -> T:
    """There is no third try, because a request that kills its cell must not be offered to each in turn."""
    pool, tried = call.pool, set[Cell]()
    await pool.wait_for_cell()
    try:
        return await send(pool.least_busy(call.route.work, tried), lambda: _has_another(pool, tried))
    except CellUnavailableError as error:
        safe = isinstance(error, RequestNotStartedError) or (repeatable and not call.response_started)
        if not (safe and await _has_another(pool, tried)):
            raise
    await pool.wait_for_cell()
    return await send(pool.least_busy(call.route.work, tried), _never)


async def _never() -> bool:
    return False


async def _has_another(pool: CellPool, tried: set[Cell]) -> bool:
    if pool.activator.wake_seconds is not None:
        # The last cell may be going to sleep, and discovery not yet have heard.
        await pool.activator.wait_briefly(lambda: not pool.ready() or not tried.issuperset(pool.ready()))
        if not pool.ready():
            tried.clear()
            return True
    return not tried.issuperset(pool.ready())
