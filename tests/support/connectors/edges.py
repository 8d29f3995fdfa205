"""Both ends of an edge, over real sockets."""

import asyncio
import contextlib

import numpy as np

from omnistage_api.contract import native_connectors
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import endpoints, handshake, messages, negotiation, streams

SENDER, RECEIVER = 0, 1
# Connections to it come from 127.0.0.1, so each end has an address, and a library, of its own.
HOST = "127.0.0.2"
LARGE = streams.WINDOW * 2


def connector_named(name):
    return native_connectors.split_extra({"name": name})[0]


def attempt_id(request):
    return messages.AttemptId(request, 1)


def filled(size, value=1):
    return Chunk(tensors={"x": np.full(size, value, np.uint8)})


class Edge:
    def __init__(self, membership, connector):
        self.membership, self.connector = membership, connector
        self.accepted, self.inboxes, self._readers = [], {}, {}

    @contextlib.asynccontextmanager
    async def listening(self):
        address = messages.Address(HOST, 0)
        async with endpoints.listening(
            address, self.membership, RECEIVER, [self.connector], self._accept
        ) as port:
            self.address = address._replace(port=port)
            try:
                yield self
            finally:
                for connection in self._readers:
                    connection.close()
                await asyncio.gather(*self._readers.values())

    async def dial(self, address=None):
        connection = await endpoints.dial(address or self.address, self.membership, RECEIVER, self.connector)
        self._readers[connection] = asyncio.create_task(self._read(connection))
        return connection

    @contextlib.asynccontextmanager
    async def raw(self):
        """Yield an authenticated TCP connection as a bare stream, for bytes that no real peer sends."""
        reader, writer = await asyncio.open_connection(*self.address)
        with contextlib.closing(writer):
            await handshake.as_dialer(reader, writer, self.membership, RECEIVER)
            writer.write(negotiation.encode(negotiation.ConnectRequest(native_connectors.TCP)))
            await reader.readexactly(len(negotiation.encode(negotiation.ConnectReply())))
            yield reader, writer

    def inbox(self, request):
        self.inboxes[attempt_id(request)] = inbox = streams.StreamReceiver(attempt_id(request), [SENDER])
        return inbox

    async def carry(self, connection, chunks, request="a"):
        received, _ = await asyncio.gather(collect(self.inbox(request)), send(connection, request, chunks))
        return received

    def _accept(self, connection):
        self.accepted.append(connection)
        self._readers[connection] = asyncio.create_task(self._read(connection))

    async def _read(self, connection):
        async for frame in connection.receive():
            if getattr(frame.message, "attempt_id", None) in self.inboxes:
                self.inboxes[frame.message.attempt_id].deliver(connection, frame)
        for inbox in self.inboxes.values():
            inbox.connection_closed(connection)


async def send(connection, request, chunks, sent=None):
    with streams.StreamSender(connection, attempt_id(request), SENDER) as sender:
        for chunk in chunks:
            await sender.send(chunk)
            if sent is not None:
                sent.append(chunk)
        sender.end()


async def collect(inbox):
    return [chunk async for _, chunk in inbox.chunks()]


async def until_true(condition):
    """Check after every iteration of the loop, so that a moment in mid-transfer is not missed."""
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0)
