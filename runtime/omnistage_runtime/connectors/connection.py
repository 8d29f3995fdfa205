"""One connection between two peers, shared by all of their requests.

Every header crosses its one socket. A stream's frames keep their order, and never wait for another stream's
parcel. Each end sends a heartbeat, since the kernel of a frozen process still answers for it.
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
    tensor_transport,
)
from omnistage_runtime.connectors.socket_io import SocketIO

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
# Silence is counted in our own beats, so the time for which our own loop was blocked counts as one.
UNRESPONSIVE_HEARTBEATS = 3
MAX_MISSED_HEARTBEATS = 10
# A thread beats for a loop that is blocked, but not for ever.
MAX_BLOCKED_HEARTBEATS = 40

_BEAT = frames.encode(control_messages.Heartbeat())


@dataclass
class SendWindow:
    """What one request has sent over a link that the peer has not yet taken."""

    cost: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Connection:
    def __init__(
        self, wire: SocketIO, carrier: tensor_transport.TensorTransport, peer: str, target: int
    ) -> None:
        self.connector, self.target = carrier.connector, target
        """`target` is the stage that was dialled, or GATEWAY at the end that listened."""
        self.send_windows: dict[messages.AttemptId, SendWindow] = {}
        self._io, self._carrier, self._peer = wire, carrier, peer
        self._loop = asyncio.get_running_loop()
        self._parcels = itertools.count()
        self._lanes: dict[messages.AttemptId, list[asyncio.Task[None]]] = {}
        self._frames: collections.deque[frames.Frame] = collections.deque()
        self._arrival = self._loop.create_future()
        self._silent, self._heartbeat_at = 0, time.monotonic()
        self._timer = self._loop.call_later(HEARTBEAT_SECONDS, self._beat)
        wire.start(self._rooms(), self._lose)
        heartbeat_thread.add(self._stand_in)

    @property
    def closed(self) -> bool:
        return self._io.closed

    @property
    def is_unresponsive(self) -> bool:
        """The peer has missed a few beats. It may yet come back, but should be given nothing new."""
        return self._silent >= UNRESPONSIVE_HEARTBEATS and not self._io.has_received

    def send(self, message: messages.Message, tensors: Tensors | None = None) -> None:
        """Queue a frame. This never waits: credits bound what each request may queue."""
        if isinstance(message, messages.Data | messages.End):
            self.post(message, packing.pack(tensors or {}))
            return
        if isinstance(message, messages.Abort):
            self.withdraw(message.attempt_id)
        self._io.send(frames.encode(message))

    def post(
        self, message: messages.Data | messages.End, packed: packing.PackedTensors
    ) -> asyncio.Task[None] | None:
        """Queue a stream's next frame. If that takes a task, `packed` is in use until the task ends."""
        parcel = next(self._parcels) if packed.size > frames.INLINE_BYTES else None
        header = frames.encode(message, packed.layouts, parcel)
        if parcel is None and message.attempt_id not in self._lanes:
            self._io.send(b"".join((header, *packed.parts)))
            return None
        if self.closed:
            return None
        lane = self._lanes.setdefault(message.attempt_id, [])
        lane.append(task := asyncio.create_task(self._transfer(lane[-1:], header, packed, parcel)))
        metrics.TRANSFERS.inc()
        task.add_done_callback(lambda _: self._leave_lane(message.attempt_id, task))
        return task

    def withdraw(self, attempt_id: messages.AttemptId) -> None:
        """Give up the stream's frames that have not yet left."""
        for task in self._lanes.get(attempt_id, ()):
            task.cancel()

    async def receive(self) -> AsyncIterator[frames.Frame]:
        """Every frame but credits, until the link closes.

        A frame is emptied of its tensors when the next is asked for, lest an idle link hold on to a segment.
        """
        try:
            while self._frames or not self._io.closed:
                if self._frames:
                    yield (frame := self._frames.popleft())
                    frame.tensors.clear()
                else:
                    self._arrival = self._loop.create_future()
                    await self._arrival
        finally:
            self._frames.clear()
            self.close()

    def close(self, linger: bool = True) -> None:
        if self.closed:
            return
        self._io.close(linger)
        self._timer.cancel()
        heartbeat_thread.remove(self._stand_in)
        for attempt_id in self._lanes:
            self.withdraw(attempt_id)
        self._carrier.close()
        for debt in self.send_windows.values():
            debt.changed.set()
        self._wake()

    async def _transfer(
        self,
        ahead: list[asyncio.Task[None]],
        header: bytes,
        packed: packing.PackedTensors,
        parcel: int | None,
    ) -> None:
        if ahead:
            await asyncio.wait(ahead)
        if parcel is None:
            self._io.send(b"".join((header, *packed.parts)))
        else:
            await self._carrier.send(parcel, packed, header)

    def _leave_lane(self, attempt_id: messages.AttemptId, task: asyncio.Task[None]) -> None:
        metrics.TRANSFERS.dec()
        self._lanes[attempt_id].remove(task)
        if not self._lanes[attempt_id]:
            del self._lanes[attempt_id]
        if not task.cancelled() and (error := task.exception()):
            logger.warning(
                "A chunk of request %s was not sent to %s: %r", attempt_id.request, self._peer, error
            )

    def _rooms(self) -> Iterator[memoryview]:
        """The parser. It yields the place for the next bytes, and goes on once that is full."""
        prefix = memoryview(bytearray(frames.PREFIX_BYTES))
        while True:
            yield prefix
            yield from self._frame(frames.header_size(prefix))

    def _frame(self, header_size: int) -> Iterator[memoryview]:
        yield (header := memoryview(bytearray(header_size)))
        message, layouts, parcel = frames.decode(header)
        if isinstance(message, control_messages.ControlMessage):
            if not isinstance(message, control_messages.Heartbeat) and (
                room := self._carrier.receive(message)
            ):
                yield room
        elif not layouts:
            self._deliver(message, {})
        elif (size := packing.packed_size(layouts)) > frames.INLINE_BYTES and parcel is None:
            raise frames.FrameError(f"{size} bytes of tensors cannot follow a header")
        elif parcel is None:
            yield (memory := np.empty(size, np.uint8)).data
            self._deliver(message, packing.unpack(layouts, memory))
        else:
            self._deliver(message, packing.unpack(layouts, self._carrier.claim(parcel, size)))

    def _deliver(self, message: messages.Message, tensors: Tensors) -> None:
        if not isinstance(message, messages.Credit):
            self._frames.append(frames.Frame(message, tensors))
            self._wake()
        elif debt := self.send_windows.get(message.attempt_id):
            debt.cost -= message.cost
            debt.changed.set()

    def _wake(self) -> None:
        if not self._arrival.done():
            self._arrival.set_result(None)

    def _beat(self) -> None:
        self._silent, self._heartbeat_at = 0 if self._io.has_received else self._silent + 1, time.monotonic()
        if self._silent >= MAX_MISSED_HEARTBEATS:
            self._lose(
                TimeoutError(f"it has been silent for {MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS:g} s")
            )
            return
        self._io.has_received = False
        self._io.write(_BEAT)
        self._carrier.beat()
        self._timer = self._loop.call_later(HEARTBEAT_SECONDS, self._beat)

    def _stand_in(self) -> None:
        """On the pulse's thread, so that a busy peer does not sound like a frozen one."""
        if 1.5 < (time.monotonic() - self._heartbeat_at) / HEARTBEAT_SECONDS < MAX_BLOCKED_HEARTBEATS:
            self._io.write_from_thread(_BEAT)

    def _lose(self, error: Exception | None) -> None:
        # A peer that closes with a heartbeat unread resets the connection, which is no fault.
        if error and not isinstance(error, ConnectionResetError):
            bug = None if isinstance(error, OSError | ValueError) else error
            logger.warning("Lost the link to %s: %s", self._peer, str(error), exc_info=bug)
        self.close(linger=False)
