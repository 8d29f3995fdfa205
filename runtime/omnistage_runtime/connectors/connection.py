"""A connection between two peers, which all of their requests share.

Every header travels over the connection's one socket. A stream's frames keep their order, and never wait for
another stream's payload. Both ends send heartbeats, because the kernel keeps a frozen process's socket open.
"""

import asyncio
import collections
import itertools
import logging
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

import numpy as np

from omnistage_runtime.chunks import Tensors
from omnistage_runtime.connectors import (
    control_messages,
    frames,
    heartbeat_thread,
    messages,
    metrics,
    packing,
)
from omnistage_runtime.connectors.socket_io import SocketIO
from omnistage_runtime.connectors.tensor_transport import TensorTransport

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
# The peer's silence is counted in ticks of this end's heartbeat timer, and not by the clock. If this
# process's event loop was blocked, the whole pause therefore counts as only one missed heartbeat.
UNRESPONSIVE_HEARTBEATS = 3
MAX_MISSED_HEARTBEATS = 10
# While the event loop is blocked, a thread sends the heartbeats, but only for this many intervals.
MAX_BLOCKED_HEARTBEATS = 40

_HEARTBEAT = frames.encode(control_messages.Heartbeat())


@dataclass
class SendWindow:
    """The credit window of one request on one connection."""

    cost: int = 0
    """The cost of the chunks that have been sent, and for which the peer has not returned credit."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the peer returns credit, or the connection closes."""


class Connection:
    """An authenticated connection to a peer. It sends and receives the frames of any number of requests."""

    def __init__(self, io: SocketIO, transport: TensorTransport, peer: str, target: int) -> None:
        """`peer` names the other end in the log."""
        self.connector = transport.connector
        self.target = target
        """The id of the stage that this end dialled.

        At the end that accepted the connection, it is GATEWAY.
        """
        self.send_windows: dict[messages.AttemptId, SendWindow] = {}
        self._io = io
        self._transport = transport
        self._peer = peer
        self._loop = asyncio.get_running_loop()
        self._payload_ids = itertools.count()
        # For each stream, the tasks that are sending its frames, in order. A frame needs a task if it has a
        # payload, or if an earlier frame of the stream is still being sent.
        self._transfers: dict[messages.AttemptId, list[asyncio.Task[None]]] = {}
        self._received: collections.deque[frames.Frame] = collections.deque()
        self._receive_waiter = self._loop.create_future()
        self._missed_heartbeats = 0
        self._heartbeat_at = time.monotonic()
        self._heartbeat_timer = self._loop.call_later(HEARTBEAT_SECONDS, self._heartbeat)
        io.start(self._parse(), self._on_lost)
        heartbeat_thread.add(self._heartbeat_if_loop_is_blocked)

    @property
    def closed(self) -> bool:
        return self._io.closed

    @property
    def is_unresponsive(self) -> bool:
        """Whether the peer has missed a few heartbeats. It may recover, but should get no new requests."""
        return self._missed_heartbeats >= UNRESPONSIVE_HEARTBEATS and not self._io.has_received

    def send(self, message: messages.Message, tensors: Tensors | None = None) -> None:
        """Queue a frame. This never waits, because credit windows bound what each request may queue."""
        if isinstance(message, messages.Data | messages.End):
            self.send_packed(message, packing.pack(tensors or {}))
            return
        if isinstance(message, messages.Abort):
            self.cancel_transfers(message.attempt_id)
        self._io.send(frames.encode(message))

    def send_packed(
        self, message: messages.Data | messages.End, packed: packing.PackedTensors
    ) -> asyncio.Task[None] | None:
        """Queue a stream's next frame.

        Return None if the frame needs no task. Otherwise return the task that sends it. `packed` must not
        change until that task has ended.
        """
        payload_id = next(self._payload_ids) if packed.size > frames.INLINE_BYTES else None
        header = frames.encode(message, packed.layouts, payload_id)
        if payload_id is None and message.attempt_id not in self._transfers:
            self._io.send(b"".join((header, *packed.parts)))
            return None
        if self.closed:
            return None
        transfers = self._transfers.setdefault(message.attempt_id, [])
        task = asyncio.create_task(self._transfer(transfers[-1:], header, packed, payload_id))
        transfers.append(task)
        metrics.TRANSFERS.inc()
        task.add_done_callback(lambda _: self._on_transfer_done(message.attempt_id, task))
        return task

    def cancel_transfers(self, attempt_id: messages.AttemptId) -> None:
        """Drop the stream's frames that have not been sent yet."""
        for task in self._transfers.get(attempt_id, ()):
            task.cancel()

    async def receive(self) -> AsyncIterator[frames.Frame]:
        """Yield the frames of all requests, except credits, until the connection closes.

        A frame's tensors are removed when the next frame is requested. Otherwise an idle connection would
        keep a memory segment in use.
        """
        try:
            while self._received or not self._io.closed:
                if self._received:
                    frame = self._received.popleft()
                    yield frame
                    frame.tensors.clear()
                else:
                    self._receive_waiter = self._loop.create_future()
                    await self._receive_waiter
        finally:
            self._received.clear()
            self.close()

    def close(self, linger: bool = True) -> None:
        """Close the connection. With `linger`, bytes that are already queued get a few seconds to be sent."""
        if self.closed:
            return
        self._io.close(linger)
        self._heartbeat_timer.cancel()
        heartbeat_thread.remove(self._heartbeat_if_loop_is_blocked)
        for attempt_id in self._transfers:
            self.cancel_transfers(attempt_id)
        self._transport.close()
        for window in self.send_windows.values():
            window.changed.set()
        self._wake_receiver()

    async def _transfer(
        self,
        previous: list[asyncio.Task[None]],
        header: bytes,
        packed: packing.PackedTensors,
        payload_id: int | None,
    ) -> None:
        """Send a frame after the stream's previous frame. `previous` holds that frame's task, or is empty."""
        if previous:
            await asyncio.wait(previous)
        if payload_id is None:
            self._io.send(b"".join((header, *packed.parts)))
        else:
            await self._transport.send(payload_id, packed, header)

    def _on_transfer_done(self, attempt_id: messages.AttemptId, task: asyncio.Task[None]) -> None:
        metrics.TRANSFERS.dec()
        self._transfers[attempt_id].remove(task)
        if not self._transfers[attempt_id]:
            del self._transfers[attempt_id]
        if task.cancelled():
            return
        if error := task.exception():
            logger.warning(
                "A chunk of request %s was not sent to %s: %r", attempt_id.request, self._peer, error
            )

    def _parse(self) -> Iterator[memoryview]:
        """Parse the incoming frames.

        This generator yields each buffer to fill, and is resumed when it is full.
        """
        prefix = memoryview(bytearray(frames.PREFIX_BYTES))
        while True:
            yield prefix
            yield from self._parse_frame(frames.header_size(prefix))

    def _parse_frame(self, header_size: int) -> Iterator[memoryview]:
        header = memoryview(bytearray(header_size))
        yield header
        message, layouts, payload_id = frames.decode(header)
        if isinstance(message, control_messages.ControlMessage):
            if isinstance(message, control_messages.Heartbeat):
                return
            if buffer := self._transport.receive(message):
                yield buffer
            return
        if not layouts:
            self._deliver(message, {})
            return
        size = packing.packed_size(layouts)
        if payload_id is not None:
            memory = self._transport.take_payload(payload_id, size)
        elif size > frames.INLINE_BYTES:
            raise frames.FrameError(f"{size} bytes of tensors cannot follow a header")
        else:
            memory = np.empty(size, np.uint8)
            yield memory.data
        self._deliver(message, packing.unpack(layouts, memory))

    def _deliver(self, message: messages.Message, tensors: Tensors) -> None:
        if not isinstance(message, messages.Credit):
            self._received.append(frames.Frame(message, tensors))
            self._wake_receiver()
        elif window := self.send_windows.get(message.attempt_id):
            window.cost -= message.cost
            window.changed.set()

    def _wake_receiver(self) -> None:
        if not self._receive_waiter.done():
            self._receive_waiter.set_result(None)

    def _heartbeat(self) -> None:
        """Send a heartbeat and schedule the next, or close the connection if the peer stays silent."""
        self._heartbeat_at = time.monotonic()
        self._missed_heartbeats = 0 if self._io.has_received else self._missed_heartbeats + 1
        if self._missed_heartbeats >= MAX_MISSED_HEARTBEATS:
            seconds = MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS
            self._on_lost(TimeoutError(f"it has been silent for {seconds:g} s"))
            return
        self._io.has_received = False
        self._io.write(_HEARTBEAT)
        self._transport.expire_idle_segments()
        self._heartbeat_timer = self._loop.call_later(HEARTBEAT_SECONDS, self._heartbeat)

    def _heartbeat_if_loop_is_blocked(self) -> None:
        """Send a heartbeat if the event loop's own is overdue.

        This runs on the heartbeat thread, so that the peer does not mistake a busy process for a frozen
        process.
        """
        intervals = (time.monotonic() - self._heartbeat_at) / HEARTBEAT_SECONDS
        if 1.5 < intervals < MAX_BLOCKED_HEARTBEATS:
            self._io.write_from_thread(_HEARTBEAT)

    def _on_lost(self, error: Exception | None) -> None:
        # If a peer closes its socket before it has read a heartbeat, the kernel resets the connection. That
        # is not a fault.
        if error and not isinstance(error, ConnectionResetError):
            unexpected_error = None if isinstance(error, OSError | ValueError) else error
            logger.warning("Lost the connection to %s: %s", self._peer, str(error), exc_info=unexpected_error)
        self.close(linger=False)
