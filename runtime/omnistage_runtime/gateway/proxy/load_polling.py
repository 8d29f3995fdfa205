"""Asks each head for its cell's load, which says how much more it can take, and that it is there at all.

The kernel of a frozen head still takes connections and answers keep-alives, so only a question shows that.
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
    task = asyncio.create_task(_follow(pool))
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def _follow(pool: CellPool) -> None:
    asking: dict[Cell, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as tasks:
        while True:
            asking = {cell: task for cell, task in asking.items() if not task.done()}
            for cell in pool.cells.values():
                if (
                    cell.head.load_port
                    and cell not in asking
                    and (cell.accepts_new_requests or cell.open_requests)
                ):
                    asking[cell] = tasks.create_task(_ask(pool, cell))
            await asyncio.sleep(POLL_SECONDS)


async def _ask(pool: CellPool, cell: Cell) -> None:
    url = cell.url(load.PATH).with_port(cell.head.load_port)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), pool.session.get(url, allow_redirects=False) as answer:
            body = await answer.read()
    except TimeoutError:
        _note_silence(pool, cell)
    except connections.CredentialRejectedError:
        if not cell.rejects_credential:
            logger.warning("The cell %s has another link token, and is passed over", cell.name)
        cell.rejects_credential = True
    except aiohttp.ClientError as error:
        logger.debug("The cell %s gave no load: %r", cell.name, error)
    else:
        cell.has_responded, cell.missed_polls = True, 0
        cell.rejects_credential = False
        pool.activator.notify_change()
        # A head that is starting has no load yet.
        with contextlib.suppress(pydantic.ValidationError):
            cell.capacity.update(load.StageLoad.model_validate_json(body))


def _note_silence(pool: CellPool, cell: Cell) -> None:
    """A ready head that has never answered may be sound, behind a network policy that hides this port."""
    if not cell.has_responded and cell.head.ready:
        return
    cell.missed_polls += 1
    if cell.missed_polls == 1:
        logger.warning("The cell %s does not answer, and is passed over until it does", cell.name)
    if cell.missed_polls >= MAX_MISSED_POLLS:
        pool.disconnect(cell)
