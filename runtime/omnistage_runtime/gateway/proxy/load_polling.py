"""Polls each head for its cell's load, which gives the cell's capacity and shows that the head is alive.

The kernel of a frozen head still accepts connections and responds to keep-alive probes. Only a request shows
that the head is frozen.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

import aiohttp
import pydantic

from omnistage_api.contract import load
from omnistage_runtime.gateway.proxy import connections
from omnistage_runtime.gateway.proxy.pool import MAX_MISSED_POLLS, Cell, CellPool

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
TIMEOUT_SECONDS = 5.0


@contextlib.asynccontextmanager
async def polling(pool: CellPool) -> AsyncIterator[None]:
    """Poll the pool's cells while the block runs."""
    task = asyncio.create_task(_poll_forever(pool))
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def _poll_forever(pool: CellPool) -> None:
    polls: dict[Cell, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as tasks:
        while True:
            polls = {cell: task for cell, task in polls.items() if not task.done()}
            for cell in pool.cells.values():
                is_in_use = cell.accepts_new_requests or cell.requests_in_flight
                if is_in_use and cell.head.load_port and cell not in polls:
                    polls[cell] = tasks.create_task(_poll(pool, cell))
            await asyncio.sleep(POLL_SECONDS)


async def _poll(pool: CellPool, cell: Cell) -> None:
    url = cell.url(load.PATH).with_port(cell.head.load_port)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), pool.session.get(url, allow_redirects=False) as response:
            body = await response.read()
    except TimeoutError:
        _record_missed_poll(pool, cell)
    except connections.CredentialRejectedError:
        if not cell.rejects_credential:
            logger.warning("The cell %s has a different pipeline token, and gets no requests", cell.name)
        cell.rejects_credential = True
    except aiohttp.ClientError as error:
        logger.debug("The cell %s did not report its load: %r", cell.name, error)
    else:
        cell.has_responded = True
        cell.missed_polls = 0
        cell.rejects_credential = False
        pool.activator.notify_change()
        # A head that is starting has no load yet.
        with contextlib.suppress(pydantic.ValidationError):
            cell.capacity.update(load.StageLoad.model_validate_json(body))


def _record_missed_poll(pool: CellPool, cell: Cell) -> None:
    if not cell.has_responded and cell.head.ready:
        # The head may be healthy, behind a NetworkPolicy that blocks only this port.
        return
    cell.missed_polls += 1
    if cell.missed_polls == 1:
        logger.warning("The cell %s does not respond, and is avoided until it does", cell.name)
    if cell.missed_polls >= MAX_MISSED_POLLS:
        pool.disconnect(cell)
