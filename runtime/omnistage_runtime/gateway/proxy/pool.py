"""The cells that the gateway knows, and the choice among them. Where they are is discovery's job."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar

import aiohttp
import yarl

from omnistage_api.contract.cell_routes import LoadKind
from omnistage_runtime.errors import BusyError, RequestError
from omnistage_runtime.gateway.common.activator import Activator
from omnistage_runtime.gateway.proxy import connections
from omnistage_runtime.gateway.proxy.capacity import CellCapacity
from omnistage_runtime.gateway.proxy.heads import HeadEndpoint
from omnistage_runtime.telemetry import tracing

logger = logging.getLogger(__name__)

T = TypeVar("T")

SUSPECT_SECONDS = 10
"""How long a cell that took no connection is tried last. Being idle, it would otherwise be first."""
MAX_MISSED_POLLS = 4
"""The unanswered questions after which a head counts as lost. A blocked loop of our own makes only one."""

# A cell wakes as a whole, so any stage stands for it.
_STAGES = (0,)


class CellUnavailableError(RequestError):
    """The same request may succeed later, or in another cell."""

    def __init__(self, message: str) -> None:
        super().__init__(message, 503, code="cell_unavailable")


class RequestNotStartedError(CellUnavailableError):
    """No cell has begun on the request, so it is safe to offer it to another."""


@dataclass(eq=False)
class Cell:
    """One cell, and what this gateway has seen of it."""

    head: HeadEndpoint
    open_requests: int = 0
    last_pick: int = 0
    suspect_until: float = 0
    capacity: CellCapacity = field(default_factory=CellCapacity)
    has_responded: bool = False
    """Whether its launcher has ever answered."""
    missed_polls: int = 0
    rejects_credential: bool = False
    """Whether its launcher last said that it has another link token than this gateway."""

    @property
    def accepts_new_requests(self) -> bool:
        return self.head.ready and self.head.own_revision

    @property
    def name(self) -> str:
        return self.head.name

    def url(self, path: str, query: str = "") -> yarl.URL:
        """Both parts are already percent-encoded, and are sent as they are."""
        host = f"[{self.head.host}]" if ":" in self.head.host else self.head.host
        authority = f"{host}:{self.head.port}"
        return yarl.URL.build(scheme="http", authority=authority, path=path, query_string=query, encoded=True)

    def lost_error(self) -> CellUnavailableError:
        """Upstream also drops the connection when one stream fails, and the gateway cannot tell which."""
        return CellUnavailableError(
            f"The cell {self.name} went away or broke this request off. Send it again."
        )


class CellPool:
    """The cells of all revisions of one pipeline, and the connections to their heads."""

    def __init__(
        self, token_file: Path, wake_seconds: float | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.cells: dict[str, Cell] = {}
        self.has_been_ready = asyncio.Event()
        """Set once a cell of this revision has been ready, or the pipeline sleeps, and never cleared."""
        self.asleep, self.activator = False, Activator(wake_seconds)
        self._connections = connections.HeadConnections(token_file)
        self.session = self._connections.session
        self._clock, self._turns = clock, itertools.count(1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    def update(self, heads: Iterable[HeadEndpoint], asleep: bool = False) -> None:
        """Make these the known cells. One that is listed but not ready keeps its requests."""
        listed = {head.name: head for head in heads}
        for name, cell in list(self.cells.items()):
            if name not in listed or (listed[name].host, listed[name].port) != (
                cell.head.host,
                cell.head.port,
            ):
                del self.cells[name]
                self.disconnect(cell)
        for name, head in listed.items():
            self.cells.setdefault(name, Cell(head)).head = head
        self.asleep = asleep
        if asleep or self.ready():
            self.has_been_ready.set()
        self.activator.notify_change()

    def disconnect(self, cell: Cell) -> None:
        self._connections.disconnect(cell.head.host, cell.head.port)

    def ready(self) -> list[Cell]:
        """Those that take new work. One that has gone quiet is the last resort: it may only be busy."""
        usable = [
            cell for cell in self.cells.values() if cell.accepts_new_requests and not cell.rejects_credential
        ]
        alive = [cell for cell in usable if cell.missed_polls < MAX_MISSED_POLLS]
        return [cell for cell in alive if not cell.missed_polls] or alive

    async def wait_for_cell(self) -> None:
        await self.activator.wait_for_wake(_STAGES, self.ready)
        if not self.ready():
            raise _untouched("No cell is ready.")

    def wanted(self) -> list[int]:
        return self.activator.wanted(() if self.ready() else _STAGES)

    def least_busy(self, work: LoadKind, tried: set[Cell]) -> Iterator[Cell]:
        """Each ready cell once, chosen when it is asked for. Equals take turns, which spreads video jobs."""
        while untried := [cell for cell in self.ready() if cell not in tried]:
            if not (roomy := [cell for cell in untried if cell.capacity.admits(work)]):
                raise BusyError("Every cell has as many requests as it can serve. Try again shortly.", 1)
            now = self._clock()
            cell = min(roomy, key=lambda each: (each.suspect_until > now, each.open_requests, each.last_pick))
            cell.last_pick = next(self._turns)
            tried.add(cell)
            yield cell

    @contextlib.asynccontextmanager
    async def connect(
        self, cells: Iterable[Cell], work: LoadKind, dial: Callable[[Cell], AbstractAsyncContextManager[T]]
    ) -> AsyncIterator[tuple[Cell, T]]:
        """Dial the first of these cells that takes a connection, and count a request there meanwhile."""
        unreachable = []
        for cell in cells:
            async with contextlib.AsyncExitStack() as stack:
                stack.enter_context(_counted(cell, work))
                try:
                    answer = await stack.enter_async_context(dial(cell))
                except connections.NOT_CONNECTED as error:
                    self._suspect(cell, error)
                    unreachable.append(cell.name)
                    continue
                except connections.CredentialRejectedError as error:
                    self._suspect(cell, error)
                    message = f"The cell {cell.name} has another link token. Try again shortly."
                    raise CellUnavailableError(message) from error
                except aiohttp.ClientError as error:
                    # The fault is the client's if it was raised while its upload was passed on.
                    raise (
                        error.__cause__ if isinstance(error.__cause__, RequestError) else cell.lost_error()
                    ) from error
                tracing.current().set_attributes({"omnistage.cell": cell.name})
                yield cell, answer
                return
        names = " and the cell ".join(unreachable)
        raise _untouched(f"The cell {names} took no connection." if names else "No cell is ready.")

    def _suspect(self, cell: Cell, error: Exception) -> None:
        if cell.suspect_until <= self._clock():
            logger.warning("Cannot connect to the cell %s: %s", cell.name, error)
        cell.suspect_until = self._clock() + SUSPECT_SECONDS


def _untouched(cause: str) -> RequestNotStartedError:
    return RequestNotStartedError(f"{cause} Try again shortly; `omnistage status` shows the cells.")


@contextlib.contextmanager
def _counted(cell: Cell, work: LoadKind) -> Iterator[None]:
    turns = int(work is not LoadKind.NONE)
    cell.open_requests += 1
    cell.capacity.add_requests(turns)
    try:
        yield
    finally:
        cell.open_requests -= 1
        cell.capacity.add_requests(-turns)
