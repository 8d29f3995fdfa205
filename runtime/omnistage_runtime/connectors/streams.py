"""One request's stream over a link: numbered chunks, bounded by credits.

A sender may run one window ahead of what its receiver has taken. Each request has its own window on each
edge, so a slow listener slows its own stream and no other.
"""

import asyncio
import collections
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from typing import Self

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk, Mark
from omnistage_runtime.connectors import messages, metrics, packing
from omnistage_runtime.connectors.connection import Connection, SendWindow
from omnistage_runtime.connectors.frames import Frame
from omnistage_runtime.errors import RequestError, UnavailableError

WINDOW = 256 << 10
STALL_SECONDS = 120.0
"""How long a client may read nothing. A stage that reads nothing is bounded by its own `stallSeconds`."""

_STREAMED = messages.Data, messages.End
_CHUNK_OVERHEAD = 256
# A token with twenty alternatives, as its receiver holds it.
_SCORED_TOKEN_BYTES = 6 << 10
# A slow but live receiver returns credit at least this often, so that it is not taken for a stalled one.
_CREDIT_SECONDS = 1.0


class ConnectionLostError(UnavailableError):
    def __init__(self, message: str, stage_id: int) -> None:
        super().__init__(message)
        self.stage_id = stage_id
        """At the link's other end."""


def cost(chunk: Chunk) -> int:
    """No chunk costs more than a window: beyond that, a payload is paid for by arriving."""
    size = _CHUNK_OVERHEAD + len(chunk.text)
    for tensor in chunk.tensors.values():
        size += tensor.nbytes
    if isinstance(chunk.meta, dict) and isinstance(scored := chunk.meta.get("logprobs"), list):
        size += _SCORED_TOKEN_BYTES * len(scored)
    return min(size, WINDOW)


class StreamSender:
    """The sending end. Use it as a context manager: an exception withdraws what has not yet left."""

    def __init__(self, connection: Connection, attempt_id: messages.AttemptId, sender: int) -> None:
        self._link, self._ticket, self._sender = connection, attempt_id, sender
        self._debt = SendWindow()
        self._sent = 0
        self.blocked = False
        """Whether it is waiting for its receiver."""
        self.marker: Callable[[Chunk], Mark | None] | None = None
        """Gives the mark that goes with each chunk."""
        self.dependencies: messages.Dependencies = {}
        """Goes with each chunk. A job shares one between its inbox and its outlets."""
        self.journaled = False
        """Whether its chunks count in that."""
        self._edge = metrics.edge(sender, connection.target, connection.connector)

    def __enter__(self) -> Self:
        self._link.send_windows[self._ticket] = self._debt
        metrics.STREAMS.inc()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        metrics.STREAMS.dec()
        del self._link.send_windows[self._ticket]
        if failure:
            self._link.withdraw(self._ticket)

    async def send(self, chunk: Chunk) -> None:
        """Wait for credit, and send. Once this returns, the chunk's tensors may be overwritten."""
        while self._debt.cost >= WINDOW and not self._link.closed:
            await self._wait_for_credit()
        began = time.perf_counter()
        if (price := cost(chunk)) < WINDOW:
            self._post(chunk, packing.pack(chunk.tensors), price)
        elif transfer := self._post(chunk, await packing.pack_without_copy(chunk.tensors), price):
            await self._see_off(transfer)
        self._edge.send_seconds += time.perf_counter() - began

    def send_without_credit(self, chunk: Chunk) -> None:
        """Send a request's input without waiting for credit. It is not copied, so it must not change."""
        began = time.perf_counter()
        self._post(chunk, packing.pack(chunk.tensors, copy=False), cost(chunk))
        self._edge.send_seconds += time.perf_counter() - began

    def end(self, report: Json | None = None) -> None:
        self._open_link().send(messages.End(self._ticket, self._sender, self._sent, report or {}))

    async def confirmed(self) -> None:
        """Wait until a frame has arrived. Only from then on would the receiver notice the link's loss."""
        self.blocked = True
        await self._debt.changed.wait()
        self.blocked = False
        self._open_link()

    async def _wait_for_credit(self) -> None:
        self._debt.changed.clear()
        self.blocked, began = True, time.perf_counter()
        to_client = self._link.target == messages.GATEWAY
        try:
            async with asyncio.timeout(STALL_SECONDS if to_client else None):
                await self._debt.changed.wait()
        except TimeoutError:
            raise RequestError(f"The stream was not read for {STALL_SECONDS:g} s.", 408) from None
        finally:
            self.blocked = False
            self._edge.blocked_seconds += time.perf_counter() - began

    def _post(self, chunk: Chunk, packed: packing.PackedTensors, price: int) -> asyncio.Task[None] | None:
        if not _is_well_typed(chunk):
            raise RequestError("A chunk cannot be sent: its text and its meta's keys must be strings.", 500)
        mark = self.marker(chunk) if self.marker else None
        data = messages.Data(
            self._ticket, self._sender, self._sent, chunk.text, chunk.meta, mark, self.dependencies
        )
        transfer = self._open_link().post(data, packed)
        self._debt.cost += price
        self._sent += 1
        if self.journaled:
            self.dependencies[self._sender] = self._sent
        self._edge.bytes += packed.size + len(chunk.text)
        self._edge.chunks += 1
        return transfer

    async def _see_off(self, transfer: asyncio.Task[None]) -> None:
        self.blocked = True
        try:
            await asyncio.wait([transfer])
        finally:
            self.blocked = False
            transfer.cancel()
        if transfer.cancelled():
            raise self._lost()
        if error := transfer.exception():
            raise RequestError(f"A chunk cannot be sent: {error}.", 500)

    def _open_link(self) -> Connection:
        if self._link.closed:
            raise self._lost()
        return self._link

    def _lost(self) -> ConnectionLostError:
        return ConnectionLostError(
            f"Stage {self._sender} lost its link to the next stage.", self._link.target
        )


def _is_well_typed(chunk: Chunk) -> bool:
    """The peer would take anything else for a malformed frame, and end every request on the link."""
    if not isinstance(chunk.text, str) or not isinstance(chunk.meta, dict):
        return False
    return not chunk.meta or all(isinstance(key, str) for key in chunk.meta)


@dataclass
class _Source:
    connection: Connection | None = None
    received: int = 0
    ended: bool = False
    owed: int = 0
    credited_at: float = 0.0


class StreamReceiver:
    """The receiving end, for one sender or several."""

    def __init__(self, attempt_id: messages.AttemptId, senders: Iterable[int]) -> None:
        self._ticket = attempt_id
        self._sources = {sender: _Source() for sender in senders}
        self._queue: collections.deque[tuple[int, Chunk] | RequestError | None] = collections.deque()
        self._waiter: asyncio.Future[None] | None = None
        self.begun = asyncio.Event()
        """Set once a sender has sent anything, if only its end, or the stream has failed."""
        self.reports: dict[int, Json] = {}
        """What each sender said with its end."""
        self.dependencies: messages.Dependencies = {}
        """Of all that has arrived."""

    @property
    def starved(self) -> bool:
        """Whether its reader is waiting for a chunk."""
        return self._waiter is not None and not self._waiter.done()

    def deliver(self, connection: Connection, frame: Frame) -> None:
        message = frame.message
        if not isinstance(message, _STREAMED) or message.sender not in self._sources:
            return
        source = self._sources[message.sender]
        if source.connection is None:
            source.connection = connection
            self.begun.set()
            connection.send(messages.Credit(self._ticket, 0))
        number = message.number if isinstance(message, messages.Data) else message.total
        if number != source.received:
            lost = f"Stage {message.sender} sent chunk {number} where {source.received} was due."
            self.fail(RequestError(lost, 500))
        elif isinstance(message, messages.Data):
            source.received += 1
            chunk = Chunk(message.text, dict(frame.tensors), message.meta, message.sender, mark=message.mark)
            self._take(message.sender, chunk, message.dependencies)
        else:
            self.reports[message.sender] = message.report
            self.excuse(message.sender)

    def excuse(self, sender: int) -> None:
        """Expect no more from this sender."""
        self._sources[sender].ended = True
        if all(source.ended for source in self._sources.values()):
            self._put(None)

    def awaits(self, sender: int) -> bool:
        return not self._sources[sender].ended

    def connection_closed(self, connection: Connection) -> None:
        for sender, source in self._sources.items():
            if source.connection is connection and not source.ended:
                self.fail(ConnectionLostError(f"The link from stage {sender} closed in mid-stream.", sender))

    def fail(self, error: RequestError) -> None:
        """End the stream with an error, after the chunks that came before it."""
        self.begun.set()
        self._put(error)

    async def chunks(self) -> AsyncIterator[tuple[int, Chunk]]:
        """Each chunk with its sender, until every sender has ended."""
        loop = asyncio.get_running_loop()
        while True:
            while not self._queue:
                self._waiter = loop.create_future()
                await self._waiter
            if (item := self._queue.popleft()) is None:
                return
            if isinstance(item, RequestError):
                raise item
            self._credit(self._sources[item[0]], cost(item[1]))
            yield item
            # Its tensors may hold a segment, which should not wait for the next chunk.
            del item

    def _take(self, sender: int, chunk: Chunk, dependencies: messages.Dependencies) -> None:
        for origin, count in dependencies.items():
            self.dependencies[origin] = max(count, self.dependencies.get(origin, 0))
        self._put((sender, chunk))

    def _put(self, item: tuple[int, Chunk] | RequestError | None) -> None:
        self._queue.append(item)
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _credit(self, source: _Source, taken: int) -> None:
        source.owed += taken
        now = time.monotonic()
        if source.connection and (source.owed >= WINDOW // 2 or now - source.credited_at >= _CREDIT_SECONDS):
            source.connection.send(messages.Credit(self._ticket, source.owed))
            source.owed, source.credited_at = 0, now
