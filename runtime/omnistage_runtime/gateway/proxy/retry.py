"""Finds a cell for a request that any could serve: waits while none is up, and may try a second."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from omnistage_runtime.gateway.proxy.pool import Cell, CellError, Fleet, UntouchedError
from omnistage_runtime.gateway.proxy.proxied_request import Call

T = TypeVar("T")

Question = Callable[[], Awaitable[bool]]
Send = Callable[[Iterable[Cell], Question], Awaitable[T]]
"""It is given the cells to dial, and a way to ask whether there could be another try."""


async def anywhere(call: Call, send: Send[T], repeatable: bool) -> T:
    """There is no third try, because a request that kills its cell must not be offered to each in turn."""
    fleet, tried = call.fleet, set[Cell]()
    await fleet.wait_for_cell()
    try:
        return await send(fleet.least_busy(call.route.work, tried), lambda: _has_another(fleet, tried))
    except CellError as error:
        safe = isinstance(error, UntouchedError) or (repeatable and not call.begun)
        if not (safe and await _has_another(fleet, tried)):
            raise
    await fleet.wait_for_cell()
    return await send(fleet.least_busy(call.route.work, tried), _never)


async def _never() -> bool:
    return False


async def _has_another(fleet: Fleet, tried: set[Cell]) -> bool:
    if fleet.holding.seconds is not None:
        # The last cell may be going to sleep, and discovery not yet have heard.
        await fleet.holding.briefly(lambda: not fleet.ready() or not tried.issuperset(fleet.ready()))
        if not fleet.ready():
            tried.clear()
            return True
    return not tried.issuperset(fleet.ready())
