"""One request's stream over a connection: numbered chunks, with flow control by credits.

A sender may be one credit window ahead of what its receiver has read. Each request has its own window on each
edge, so a slow client slows its own stream and no other.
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
"""The size of a credit window, in bytes."""
STALL_SECONDS = 120.0
"""How long a stream to the gateway may wait for a client that reads nothing.

A stream to another stage has no such timeout, because that stage's `stallSeconds` limits the wait.
"""

_STREAM_MESSAGES = messages.Data, messages.End
_CHUNK_OVERHEAD = 256
# The memory that a receiver needs for one token's logprobs, with twenty alternatives.
_LOGPROBS_BYTES = 6 << 10
# A slow receiver returns credit at least this often, so that its sender does not consider it stalled.
_CREDIT_SECONDS = 1.0


class ConnectionLostError(UnavailableError):
    """A request has lost its connection to a stage, or could not open one."""

    def __init__(self, message: str, stage_id: int) -> None:
        super().__init__(message)
        self.stage_id = stage_id
        """The stage at the other end."""


def cost(chunk: Chunk) -> int:
    """Return how much of a credit window the chunk uses, which is at most the whole window.

    The sender of a chunk that is larger than the window waits until the chunk has been transferred.
    """
    size = _CHUNK_OVERHEAD + len(chunk.text)
    for tensor in chunk.tensors.values():
        size += tensor.nbytes
    if isinstance(chunk.meta, dict):
        logprobs = chunk.meta.get("logprobs")
        if isinstance(logprobs, list):
            size += _LOGPROBS_BYTES * len(logprobs)
    return min(size, WINDOW)


class StreamSender:
    """The sending end of a stream. Use it as a context manager: an exception drops the unsent chunks."""

    def __init__(self, connection: Connection, attempt_id: messages.AttemptId, sender: int) -> None:
        self._connection = connection
        self._attempt_id = attempt_id
        self._sender = sender
        self._window = SendWindow()
        self._sent = 0
        self._counters = metrics.edge(sender, connection.target, connection.connector)
        self.blocked = False
        """Whether this sender is waiting for its receiver."""
        self.marker: Callable[[Chunk], Mark | None] | None = None
        """If set, it is called with each chunk, and returns the mark to send with that chunk."""
        self.dependencies: messages.Dependencies = {}
        """Sent with each chunk. A request's receiver and all of its senders share one dictionary."""
        self.journaled = False
        """Whether the gateway journals this stream, so that its chunks are counted in `dependencies`."""

    def __enter__(self) -> Self:
        self._connection.send_windows[self._attempt_id] = self._window
        metrics.STREAMS.inc()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        metrics.STREAMS.dec()
        del self._connection.send_windows[self._attempt_id]
        if failure:
            self._connection.cancel_transfers(self._attempt_id)

    async def send(self, chunk: Chunk) -> None:
        """Wait for credit, and send the chunk. Once this returns, its tensors may be overwritten."""
        while self._window.cost >= WINDOW and not self._connection.closed:
            await self._wait_for_credit()
        started = time.perf_counter()
        chunk_cost = cost(chunk)
        if chunk_cost < WINDOW:
            self._send_packed(chunk, packing.pack(chunk.tensors), chunk_cost)
        else:
            transfer = self._send_packed(chunk, await packing.pack_without_copy(chunk.tensors), chunk_cost)
            if transfer:
                await self._wait_for_transfer(transfer)
        self._counters.send_seconds += time.perf_counter() - started

    def send_without_credit(self, chunk: Chunk) -> None:
        """Send a request's input at once. Its tensors are not copied, so they must not change."""
        started = time.perf_counter()
        self._send_packed(chunk, packing.pack(chunk.tensors, copy=False), cost(chunk))
        self._counters.send_seconds += time.perf_counter() - started

    def end(self, report: Json | None = None) -> None:
        self._require_open().send(
            messages.End(self._attempt_id, self._sender, total=self._sent, report=report or {})
        )

    async def confirmed(self) -> None:
        """Wait until the receiver confirms that a frame of this stream has arrived.

        Before its first frame, the receiver does not know which connection carries the stream, and so would
        not notice the loss of that connection.
        """
        self.blocked = True
        await self._window.changed.wait()
        self.blocked = False
        self._require_open()

    async def _wait_for_credit(self) -> None:
        self._window.changed.clear()
        self.blocked = True
        started = time.perf_counter()
        to_client = self._connection.target == messages.GATEWAY
        try:
            async with asyncio.timeout(STALL_SECONDS if to_client else None):
                await self._window.changed.wait()
        except TimeoutError:
            raise RequestError(f"The stream was not read for {STALL_SECONDS:g} s.", 408) from None
        finally:
            self.blocked = False
            self._counters.blocked_seconds += time.perf_counter() - started

    def _send_packed(
        self, chunk: Chunk, packed: packing.PackedTensors, chunk_cost: int
    ) -> asyncio.Task[None] | None:
        if not _is_well_typed(chunk):
            raise RequestError("A chunk cannot be sent: its text and its meta's keys must be strings.", 500)
        mark = self.marker(chunk) if self.marker else None
        data = messages.Data(
            attempt_id=self._attempt_id,
            sender=self._sender,
            number=self._sent,
            text=chunk.text,
            meta=chunk.meta,
            mark=mark,
            dependencies=self.dependencies,
        )
        transfer = self._require_open().send_packed(data, packed)
        self._window.cost += chunk_cost
        self._sent += 1
        if self.journaled:
            self.dependencies[self._sender] = self._sent
        self._counters.bytes += packed.size + len(chunk.text)
        self._counters.chunks += 1
        return transfer

    async def _wait_for_transfer(self, transfer: asyncio.Task[None]) -> None:
        self.blocked = True
        try:
            await asyncio.wait([transfer])
        finally:
            self.blocked = False
            transfer.cancel()
        if transfer.cancelled():
            raise self._lost_error()
        if error := transfer.exception():
            raise RequestError(f"A chunk cannot be sent: {error}.", 500)

    def _require_open(self) -> Connection:
        if self._connection.closed:
            raise self._lost_error()
        return self._connection

    def _lost_error(self) -> ConnectionLostError:
        message = f"Stage {self._sender} lost its connection to the next stage."
        return ConnectionLostError(message, self._connection.target)


def _is_well_typed(chunk: Chunk) -> bool:
    """Return whether the peer can decode the chunk.

    A chunk that cannot be decoded would close the connection, and so end every request on it.
    """
    if not isinstance(chunk.text, str) or not isinstance(chunk.meta, dict):
        return False
    return not chunk.meta or all(isinstance(key, str) for key in chunk.meta)


@dataclass
class _Source:
    """What a receiver knows of one of its senders."""

    connection: Connection | None = None
    received: int = 0
    ended: bool = False
    unsent_credit: int = 0
    credited_at: float = 0.0


class StreamReceiver:
    """The receiving end of a request's streams, from one sender or several."""

    def __init__(self, attempt_id: messages.AttemptId, senders: Iterable[int]) -> None:
        self._attempt_id = attempt_id
        self._sources = {sender: _Source() for sender in senders}
        # None marks the end of all streams.
        self._queue: collections.deque[tuple[int, Chunk] | RequestError | None] = collections.deque()
        self._waiter: asyncio.Future[None] | None = None
        self.begun = asyncio.Event()
        """Set once any sender has sent a chunk or its end, or the stream has failed."""
        self.reports: dict[int, Json] = {}
        """The report that came with each sender's `End`."""
        self.dependencies: messages.Dependencies = {}
        """The dependencies of all chunks that have arrived."""

    @property
    def starved(self) -> bool:
        """Whether the caller of `chunks` is waiting for the next chunk."""
        return self._waiter is not None and not self._waiter.done()

    def deliver(self, connection: Connection, frame: Frame) -> None:
        """Take a `Data` or `End` frame from one of the senders, and ignore any other frame."""
        message = frame.message
        if not isinstance(message, _STREAM_MESSAGES) or message.sender not in self._sources:
            return
        source = self._sources[message.sender]
        if source.connection is None:
            source.connection = connection
            self.begun.set()
            # This is what `StreamSender.confirmed` waits for.
            connection.send(messages.Credit(self._attempt_id, cost=0))
        number = message.number if isinstance(message, messages.Data) else message.total
        if number != source.received:
            problem = f"Stage {message.sender} sent chunk {number} where {source.received} was due."
            self.fail(RequestError(problem, 500))
        elif isinstance(message, messages.Data):
            source.received += 1
            chunk = Chunk(message.text, dict(frame.tensors), message.meta, message.sender, mark=message.mark)
            self._add_chunk(message.sender, chunk, message.dependencies)
        else:
            self.reports[message.sender] = message.report
            self.mark_ended(message.sender)

    def mark_ended(self, sender: int) -> None:
        """Expect no more chunks from this sender."""
        self._sources[sender].ended = True
        if all(source.ended for source in self._sources.values()):
            self._put(None)

    def expects(self, sender: int) -> bool:
        """Return whether this sender's stream has not ended yet."""
        return not self._sources[sender].ended

    def connection_closed(self, connection: Connection) -> None:
        """End the stream with an error, if an unfinished stream was arriving on this connection."""
        for sender, source in self._sources.items():
            if source.connection is connection and not source.ended:
                message = f"The connection from stage {sender} closed in mid-stream."
                self.fail(ConnectionLostError(message, sender))

    def fail(self, error: RequestError) -> None:
        """End the stream with an error, after the chunks that came before it."""
        self.begun.set()
        self._put(error)

    async def chunks(self) -> AsyncIterator[tuple[int, Chunk]]:
        """Yield each chunk with its sender, until every sender has ended."""
        loop = asyncio.get_running_loop()
        while True:
            while not self._queue:
                self._waiter = loop.create_future()
                await self._waiter
            item = self._queue.popleft()
            if item is None:
                return
            if isinstance(item, RequestError):
                raise item
            self._return_credit(self._sources[item[0]], cost(item[1]))
            yield item
            # Drop the reference before waiting for the next chunk, because the tensors may keep a memory
            # segment in use.
            del item

    def _add_chunk(self, sender: int, chunk: Chunk, dependencies: messages.Dependencies) -> None:
        for stage_id, count in dependencies.items():
            self.dependencies[stage_id] = max(count, self.dependencies.get(stage_id, 0))
        self._put((sender, chunk))

    def _put(self, item: tuple[int, Chunk] | RequestError | None) -> None:
        self._queue.append(item)
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _return_credit(self, source: _Source, amount: int) -> None:
        source.unsent_credit += amount
        now = time.monotonic()
        is_due = source.unsent_credit >= WINDOW // 2 or now - source.credited_at >= _CREDIT_SECONDS
        if is_due and source.connection:
            source.connection.send(messages.Credit(self._attempt_id, source.unsent_credit))
            source.unsent_credit = 0
            source.credited_at = now
