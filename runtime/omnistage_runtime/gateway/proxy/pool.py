"""The cells that the gateway knows, and load balancing among them. Discovery supplies their addresses."""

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
"""How long a cell that refused a connection is tried last. It has no requests, so it would be tried first."""
MAX_MISSED_POLLS = 4
"""The number of missed polls after which a head counts as lost.

If the gateway's own event loop is blocked for a while, that causes only one missed poll.
"""

# A cell scales up as a whole, so stage 0 represents it in the activator.
_STAGES = (0,)


class CellUnavailableError(RequestError):
    """A 503 for a request that may succeed later, or in another cell."""

    def __init__(self, message: str) -> None:
        super().__init__(message, 503, code="cell_unavailable")


class RequestNotStartedError(CellUnavailableError):
    """A 503 for a request that no cell has started, so it is safe to send it to another."""


@dataclass(eq=False)
class Cell:
    """One cell, with its load and health as this gateway has observed them."""

    head: HeadEndpoint
    requests_in_flight: int = 0
    last_pick_number: int = 0
    """The sequence number of the last request for which this cell was chosen."""
    suspect_until: float = 0
    """The time until which this cell is tried last, after a failed connection."""
    capacity: CellCapacity = field(default_factory=CellCapacity)
    has_responded: bool = False
    """Whether the head's launcher has ever responded to a load poll."""
    missed_polls: int = 0
    rejects_credential: bool = False
    """Whether the head's launcher rejected the last load poll, because it has a different pipeline token."""

    @property
    def accepts_new_requests(self) -> bool:
        return self.head.ready and self.head.own_revision

    @property
    def name(self) -> str:
        return self.head.name

    def url(self, path: str, query: str = "") -> yarl.URL:
        """Return a URL on the head. `path` and `query` must be percent-encoded, and are not changed."""
        host = f"[{self.head.host}]" if ":" in self.head.host else self.head.host
        authority = f"{host}:{self.head.port}"
        return yarl.URL.build(scheme="http", authority=authority, path=path, query_string=query, encoded=True)

    def lost_error(self) -> CellUnavailableError:
        """Return the error for a connection to this cell that ended early.

        vLLM-Omni also drops the connection when a single stream fails, so the cell may still be running.
        """
        return CellUnavailableError(
            f"The cell {self.name} stopped, or ended this request early. Send it again."
        )


class CellPool:
    """The cells of all revisions of one pipeline, and the connections to their heads."""

    def __init__(
        self, token_file: Path, wake_seconds: float | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.cells: dict[str, Cell] = {}
        self.has_been_ready = asyncio.Event()
        """Is set once a cell of this revision is ready, or the pipeline is asleep. It stays set."""
        self.asleep = False
        self.activator = Activator(wake_seconds)
        self._connections = connections.HeadConnections(token_file)
        self.session = self._connections.session
        self._clock = clock
        self._pick_numbers = itertools.count(1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    def update(self, heads: Iterable[HeadEndpoint], asleep: bool = False) -> None:
        """Replace the known cells. A cell that is listed but not ready keeps its requests."""
        listed = {head.name: head for head in heads}
        for name, cell in list(self.cells.items()):
            head = listed.get(name)
            if head is None or (head.host, head.port) != (cell.head.host, cell.head.port):
                del self.cells[name]
                self.disconnect(cell)
        for name, head in listed.items():
            self.cells.setdefault(name, Cell(head)).head = head
        self.asleep = asleep
        if asleep or self.ready():
            self.has_been_ready.set()
        self.activator.notify_change()

    def disconnect(self, cell: Cell) -> None:
        """End every connection to a cell, which fails the requests in flight there."""
        self._connections.disconnect(cell.head.host, cell.head.port)

    def ready(self) -> list[Cell]:
        """Return the cells that can take a new request.

        Those that have missed a poll are returned only if there are no others. They may be only busy.
        """
        usable = [
            cell for cell in self.cells.values() if cell.accepts_new_requests and not cell.rejects_credential
        ]
        alive = [cell for cell in usable if cell.missed_polls < MAX_MISSED_POLLS]
        return [cell for cell in alive if not cell.missed_polls] or alive

    async def wait_for_cell(self) -> None:
        """Wait for a cold start if no cell is ready. Raises RequestNotStartedError."""
        await self.activator.wait_for_wake(_STAGES, self.ready)
        if not self.ready():
            raise _not_started_error("No cell is ready.")

    def wanted_stages(self) -> list[int]:
        """Return stage 0 if requests are waiting for a cell, and otherwise nothing."""
        return self.activator.wanted_stages(() if self.ready() else _STAGES)

    def least_busy(self, work: LoadKind, tried: set[Cell]) -> Iterator[Cell]:
        """Yield the least busy ready cell that is not in `tried`, add it to `tried`, and repeat.

        Ties go round-robin, which spreads video jobs. Raises BusyError if the remaining cells are all full.
        """
        while untried := [cell for cell in self.ready() if cell not in tried]:
            candidates = [cell for cell in untried if cell.capacity.admits(work)]
            if not candidates:
                raise BusyError("Every cell has as many requests as it can serve. Try again shortly.", 1)
            now = self._clock()
            chosen = min(
                candidates,
                key=lambda cell: (cell.suspect_until > now, cell.requests_in_flight, cell.last_pick_number),
            )
            chosen.last_pick_number = next(self._pick_numbers)
            tried.add(chosen)
            yield chosen

    @contextlib.asynccontextmanager
    async def connect(
        self, cells: Iterable[Cell], work: LoadKind, dial: Callable[[Cell], AbstractAsyncContextManager[T]]
    ) -> AsyncIterator[tuple[Cell, T]]:
        """Yield the first of these cells that accepts a connection, with the result of `dial`.

        The request counts as part of that cell's load while the block runs.
        """
        unreachable = []
        for cell in cells:
            async with contextlib.AsyncExitStack() as stack:
                stack.enter_context(_counting_request(cell, work))
                try:
                    result = await stack.enter_async_context(dial(cell))
                except connections.NOT_CONNECTED as error:
                    self._mark_suspect(cell, error)
                    unreachable.append(cell.name)
                    continue
                except connections.CredentialRejectedError as error:
                    self._mark_suspect(cell, error)
                    message = f"The cell {cell.name} has a different pipeline token. Try again shortly."
                    raise CellUnavailableError(message) from error
                except aiohttp.ClientError as error:
                    if isinstance(error.__cause__, RequestError):
                        # The client's own upload failed while it was being forwarded.
                        raise error.__cause__ from error
                    raise cell.lost_error() from error
                tracing.current().set_attributes({"omnistage.cell": cell.name})
                yield cell, result
                return
        names = " and the cell ".join(unreachable)
        raise _not_started_error(
            f"The cell {names} did not accept a connection." if names else "No cell is ready."
        )

    def _mark_suspect(self, cell: Cell, error: Exception) -> None:
        if cell.suspect_until <= self._clock():
            logger.warning("Cannot connect to the cell %s: %s", cell.name, error)
        cell.suspect_until = self._clock() + SUSPECT_SECONDS


def _not_started_error(cause: str) -> RequestNotStartedError:
    return RequestNotStartedError(f"{cause} Try again shortly; `omnistage status` shows the cells.")


@contextlib.contextmanager
def _counting_request(cell: Cell, work: LoadKind) -> Iterator[None]:
    load = int(work is not LoadKind.NONE)
    cell.requests_in_flight += 1
    cell.capacity.add_requests(load)
    try:
        yield
    finally:
        cell.requests_in_flight -= 1
        cell.capacity.add_requests(-load)
