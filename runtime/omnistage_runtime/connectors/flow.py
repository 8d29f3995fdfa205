"""One request's stream over a link: numbered chunks, bounded by credits.

A sender may run one window ahead of what its receiver has taken. Each request has its own window on each
edge, so a slow listener slows its own stream and no other.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Self

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages
from omnistage_runtime.connectors.frames import Frame
from omnistage_runtime.connectors.link import Debt, Link
from omnistage_runtime.errors import RequestError, UnavailableError

WINDOW = 256 << 10
STALL_SECONDS = 120.0

_CHUNK_OVERHEAD = 256
# A slow but live receiver returns credit at least this often, so that it is not taken for a stalled one.
_CREDIT_SECONDS = 1.0


def cost(chunk: Chunk) -> int:
    return _CHUNK_OVERHEAD + len(chunk.text) + sum(array.nbytes for array in chunk.tensors.values())


class Outlet:
    """The sending end. Use it as a context manager."""

    def __init__(self, link: Link, ticket: messages.Ticket, sender: int) -> None:
        self._link, self._ticket, self._sender = link, ticket, sender
        self._debt = Debt()
        self._sent = 0

    def __enter__(self) -> Self:
        self._link.debts[self._ticket] = self._debt
        return self

    def __exit__(self, *_: object) -> None:
        del self._link.debts[self._ticket]

    async def send(self, chunk: Chunk) -> None:
        while self._debt.cost >= WINDOW and not self._link.closed:
            self._debt.changed.clear()
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    await self._debt.changed.wait()
            except TimeoutError:
                raise RequestError(f"The stream was not read for {STALL_SECONDS:g} s.", 408) from None
        self.push(chunk)

    def push(self, chunk: Chunk) -> None:
        """Send without waiting for credit: for input that is in memory already."""
        data = messages.Data(self._ticket, self._sender, self._sent, chunk.text, chunk.meta)
        self._open_link().send(data, chunk.tensors)
        self._debt.cost += cost(chunk)
        self._sent += 1

    def end(self, report: Json | None = None) -> None:
        self._open_link().send(messages.End(self._ticket, self._sender, self._sent, report or {}))

    def _open_link(self) -> Link:
        if self._link.closed:
            raise UnavailableError(f"Stage {self._sender} lost its link to the next stage.")
        return self._link


@dataclass
class _Source:
    link: Link | None = None
    received: int = 0
    ended: bool = False
    owed: int = 0
    credited_at: float = 0.0


class Inbox:
    """The receiving end, for one sender or several."""

    def __init__(self, ticket: messages.Ticket, senders: Iterable[int], idle_seconds: float | None) -> None:
        self._ticket, self._idle_seconds = ticket, idle_seconds
        self._sources = {sender: _Source() for sender in senders}
        self._queue: asyncio.Queue[tuple[int, Chunk] | RequestError | None] = asyncio.Queue()
        self.begun = asyncio.Event()
        """Set once a sender has sent anything, if only its end."""
        self.reports: dict[int, Json] = {}
        """What each sender said with its end."""

    def deliver(self, link: Link, frame: Frame) -> None:
        message = frame.message
        if not isinstance(message, messages.Data | messages.End) or message.sender not in self._sources:
            return
        source = self._sources[message.sender]
        source.link = link
        self.begun.set()
        number = message.number if isinstance(message, messages.Data) else message.total
        if number != source.received:
            lost = f"Stage {message.sender} sent chunk {number} where {source.received} was due."
            self.fail(RequestError(lost, 500))
        elif isinstance(message, messages.Data):
            source.received += 1
            chunk = Chunk(message.text, frame.tensors, message.meta, message.sender)
            self._queue.put_nowait((message.sender, chunk))
        else:
            source.ended = True
            self.reports[message.sender] = message.report
            if all(other.ended for other in self._sources.values()):
                self._queue.put_nowait(None)

    def awaits(self, sender: int) -> bool:
        return not self._sources[sender].ended

    def link_closed(self, link: Link) -> None:
        for sender, source in self._sources.items():
            if source.link is link and not source.ended:
                self.fail(UnavailableError(f"The link from stage {sender} closed in mid-stream."))

    def fail(self, error: RequestError) -> None:
        """End the stream with an error, after the chunks that came before it."""
        self._queue.put_nowait(error)

    async def chunks(self) -> AsyncIterator[tuple[int, Chunk]]:
        """Each chunk with its sender, until every sender has ended."""
        while (item := await self._next()) is not None:
            if isinstance(item, RequestError):
                raise item
            self._credit(self._sources[item[0]], cost(item[1]))
            yield item

    async def _next(self) -> tuple[int, Chunk] | RequestError | None:
        if not self._queue.empty():
            return self._queue.get_nowait()
        try:
            async with asyncio.timeout(self._idle_seconds):
                return await self._queue.get()
        except TimeoutError:
            silent = min(sender for sender in self._sources if self.awaits(sender))
            return RequestError(f"No output for {self._idle_seconds:g} s; stage {silent} has not ended.", 504)

    def _credit(self, source: _Source, taken: int) -> None:
        source.owed += taken
        now = time.monotonic()
        if source.link and (source.owed >= WINDOW // 2 or now - source.credited_at >= _CREDIT_SECONDS):
            source.link.send(messages.Credit(self._ticket, source.owed))
            source.owed, source.credited_at = 0, now
