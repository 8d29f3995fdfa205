"""Checks whether any cell would take a request from this gateway."""

import asyncio

from omnistage_api.contract.load import StageFault
from omnistage_runtime.gateway.proxy.pool import Cell, CellPool

_CONNECT_SECONDS = 3


async def check(pool: CellPool) -> dict[int, StageFault]:
    """Return nothing if a ready cell accepts a connection, and otherwise the fault, under stage 0."""
    for cell in sorted(pool.ready(), key=lambda cell: cell.suspect_until):
        if await _accepts_connection(cell):
            return {}
    listed = [cell for cell in pool.cells.values() if cell.accepts_new_requests]
    if not listed:
        return {0: "not_listed"}
    return {0: "token_mismatch" if any(cell.rejects_credential for cell in listed) else "no_connection"}


async def _accepts_connection(cell: Cell) -> bool:
    """Connect to the head's API port. A load poll uses another port, so it does not test this one."""
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, writer = await asyncio.open_connection(cell.head.host, cell.head.port)
    except OSError:
        return False
    writer.close()
    return True
