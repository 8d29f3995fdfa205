"""The cells that the gateway knows, and the choice among them. Where they are is discovery's job."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Self, TypeVar

import aiohttp
import yarl

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.cells import connections
from omnistage_runtime.gateway.cells.heads import Head

logger = logging.getLogger(__name__)

T = TypeVar("T")

SUSPECT_SECONDS = 10
"""How long a cell that took no connection is tried last. Being idle, it would otherwise be first."""


class CellError(RequestError):
    """The same request may succeed later, or in another cell."""

    def __init__(self, message: str) -> None:
        super().__init__(message, 503, code="cell_unavailable")


@dataclass(eq=False)
class Cell:
    head: Head
    open_requests: int = 0
    last_turn: int = 0
    suspect_until: float = 0

    @property
    def name(self) -> str:
        return self.head.name

    def url(self, path: str, query: str = "") -> yarl.URL:
        """Both parts are already percent-encoded, and are sent as they are."""
        host = f"[{self.head.host}]" if ":" in self.head.host else self.head.host
        authority = f"{host}:{self.head.port}"
        return yarl.URL.build(scheme="http", authority=authority, path=path, query_string=query, encoded=True)

    def lost(self) -> CellError:
        """Upstream also drops the connection when one stream fails, and the gateway cannot tell which."""
        return CellError(f"The cell {self.name} went away or broke this request off. Send it again.")


class Fleet:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.cells: dict[str, Cell] = {}
        self.served = asyncio.Event()
        """Set once a cell of this revision has been ready, and never cleared."""
        self._connections = connections.Connections()
        self.session = self._connections.session
        self._clock, self._turns = clock, itertools.count(1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    def update(self, heads: Iterable[Head]) -> None:
        """Make these the known cells. One that is listed but not ready keeps its requests."""
        listed = {head.name: head for head in heads}
        for name, cell in list(self.cells.items()):
            if name not in listed or (listed[name].host, listed[name].port) != (
                cell.head.host,
                cell.head.port,
            ):
                del self.cells[name]
                self._connections.hang_up(cell.head.host, cell.head.port)
        for name, head in listed.items():
            self.cells.setdefault(name, Cell(head)).head = head
        if self.ready():
            self.served.set()

    def ready(self) -> list[Cell]:
        """Those that take new work."""
        return [cell for cell in self.cells.values() if cell.head.ready and cell.head.own]

    def least_busy(self) -> Iterator[Cell]:
        """Each ready cell once, chosen when it is asked for. Equals take turns, which spreads video jobs."""
        tried: set[Cell] = set()
        while untried := [cell for cell in self.ready() if cell not in tried]:
            now = self._clock()
            cell = min(
                untried, key=lambda each: (each.suspect_until > now, each.open_requests, each.last_turn)
            )
            cell.last_turn = next(self._turns)
            tried.add(cell)
            yield cell

    @contextlib.asynccontextmanager
    async def reach(
        self, cells: Iterable[Cell], dial: Callable[[Cell], AbstractAsyncContextManager[T]]
    ) -> AsyncIterator[tuple[Cell, T]]:
        """Dial the first of these cells that takes a connection, and count a request there meanwhile."""
        unreachable = []
        for cell in cells:
            async with contextlib.AsyncExitStack() as stack:
                stack.enter_context(_counted(cell))
                try:
                    answer = await stack.enter_async_context(dial(cell))
                except connections.NOT_CONNECTED as error:
                    self._suspect(cell, error)
                    unreachable.append(cell.name)
                    continue
                except aiohttp.ClientError as error:
                    raise cell.lost() from error
                yield cell, answer
                return
        cause = f"The cell {' and the cell '.join(unreachable)} took no connection." if unreachable else ""
        raise CellError(
            f"{cause or 'No cell is ready.'} Try again shortly; `omnistage status` shows the cells."
        )

    def _suspect(self, cell: Cell, error: Exception) -> None:
        if cell.suspect_until <= self._clock():
            logger.warning("Cannot connect to the cell %s: %s", cell.name, error)
        cell.suspect_until = self._clock() + SUSPECT_SECONDS


@contextlib.contextmanager
def _counted(cell: Cell) -> Iterator[None]:
    cell.open_requests += 1
    try:
        yield
    finally:
        cell.open_requests -= 1
