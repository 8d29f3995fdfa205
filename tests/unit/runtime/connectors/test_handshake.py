"""How a connection handles peers that lack the token, and every kind of frame when it is damaged."""

import asyncio
import dataclasses
import random
import socket
import typing

import msgspec
import pytest

from omnistage_api.contract import native_connectors
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import (
    control_messages,
    frames,
    handshake,
    messages,
    negotiation,
    shared_memory,
    staging,
)
from omnistage_runtime.connectors import tcp as tcp_transport
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.connectors.socket_io import SocketIO
from tests.support.connectors import edges, held_resources

pytestmark = pytest.mark.timeout(60)

KINDS = typing.get_args(messages.Message | control_messages.AnyControlMessage)
CONNECT_REQUEST = negotiation.encode(negotiation.ConnectRequest(native_connectors.TCP))
GREETING = handshake._GREETING


class Recorder:
    def __init__(self, writer):
        self.said, self._writer = b"", writer

    def write(self, data):
        self.said += data
        self._writer.write(data)


async def is_rejected(edge, data):
    before = len(edge.accepted)
    reader, writer = await asyncio.open_connection(*edge.address)
    writer.write(data)
    writer.write_eof()
    await asyncio.gather(reader.read(), return_exceptions=True)
    writer.close()
    return len(edge.accepted) == before


async def test_a_peer_that_goes_on_without_a_proof_never_reaches_the_parser(tcp):
    announcement = frames.encode(messages.Announce(edges.attempt_id("a"), {}, [], {}, True))
    for opening in (b"", GREETING, GREETING + bytes(16), GREETING + bytes(48)):
        assert await is_rejected(tcp, opening + CONNECT_REQUEST + announcement)


async def test_a_replayed_handshake_proves_nothing(tcp):
    reader, writer = await asyncio.open_connection(*tcp.address)
    await handshake.as_dialer(reader, recorder := Recorder(writer), tcp.membership, edges.RECEIVER)
    writer.close()
    assert b"secret" not in recorder.said
    assert await is_rejected(tcp, recorder.said + CONNECT_REQUEST)


async def test_the_unix_socket_for_shared_memory_asks_for_the_token_too(tcp, tmp_path, caplog):
    call = await negotiation.connect(tcp.address)
    with call.socket:
        await handshake.as_dialer(call, call, tcp.membership, edges.RECEIVER)
        call.send(negotiation.ConnectRequest(native_connectors.SHARED_MEMORY))
        unix_address = (await call.receive(negotiation.ConnectReply)).unix_address
    (tmp_path / "other").write_text("another secret")
    outsider = dataclasses.replace(tcp.membership, token_file=tmp_path / "other")
    call = await negotiation.connect(unix_address)
    with call.socket, pytest.raises(handshake.HandshakeError):
        await handshake.as_dialer(call, call, outsider, edges.RECEIVER)
    await edges.until_true(lambda: "Rejected a peer in this pod" in caplog.text)
    assert tcp.accepted == []


async def test_a_damaged_connect_request_leaves_the_listener_serving(tcp, caplog):
    rng = random.Random(5)
    for _ in range(20):
        reader, writer = await asyncio.open_connection(*tcp.address)
        await handshake.as_dialer(reader, writer, tcp.membership, edges.RECEIVER)
        writer.write(damaged(CONNECT_REQUEST, rng))
        writer.close()
    assert await tcp.carry(await tcp.dial(), [Chunk("fine")]) == [Chunk("fine")]
    assert [record for record in caplog.records if record.exc_info] == []


def value(kind, rng):
    """A random one of a type as msgspec describes it, so that a new message or field is covered at once."""
    inspect = msgspec.inspect
    match kind:
        case inspect.Metadata():
            return value(kind.type, rng)
        case inspect.UnionType():
            return value(rng.choice(kind.types), rng)
        case inspect.StructType() | inspect.NamedTupleType():
            return kind.cls(**{field.name: value(field.type, rng) for field in kind.fields})
        case inspect.TupleType():
            return tuple(value(each, rng) for each in kind.item_types)
        case inspect.CollectionType():
            return [value(kind.item_type, rng) for _ in range(rng.randrange(3))]
        case inspect.DictType():
            return {value(kind.key_type, rng): value(kind.value_type, rng) for _ in range(rng.randrange(3))}
        case inspect.EnumType():
            return rng.choice(list(kind.cls))
        case inspect.LiteralType():
            return rng.choice(kind.values)
    plain = {
        inspect.IntType: [0, 0, 1, 3, edges.LARGE, 2**63 - 1],
        inspect.FloatType: [0.5, float("inf")],
        inspect.BoolType: [True, False],
        inspect.StrType: ["", "a", "\u00e9" * 40],
        inspect.BytesType: [b"", b"card"],
        inspect.NoneType: [None],
        inspect.AnyType: [None, 1.5, ["a", {"b": 1}]],
    }
    return rng.choice(plain[type(kind)])


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
    return bytes(data)


class Library(staging.TransferLibrary):
    connector = "Library"

    def register(self, address, size):
        return b""

    def read(self, card, source, target, length, stop):
        pass


LIBRARY = Library()
TRANSPORTS = {
    "tcp": tcp_transport.TcpTransport,
    "shared memory": shared_memory.SharedMemoryTransport,
    "staging": lambda io: staging.StagingTransport(io, LIBRARY, LIBRARY.area()),
}


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_header_is_read_back_as_it_was_or_when_damaged_is_rejected_with_a_reason(kind):
    rng, described, refused = random.Random(kind.__name__), msgspec.inspect.type_info(kind), 0
    for _ in range(100):
        header = frames.encode(message := value(described, rng))[frames.PREFIX_BYTES :]
        assert frames.decode(memoryview(header)) == (message, [], None)
        try:
            assert isinstance(frames.decode(memoryview(damaged(header, rng)))[0], KINDS)
        except frames.FrameError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize("transport", TRANSPORTS.values(), ids=TRANSPORTS)
async def test_any_run_of_frames_is_taken_or_ends_the_connection_with_a_reason(transport, caplog):
    rng, kinds, taken = random.Random(7), [*map(msgspec.inspect.type_info, KINDS)], set()
    opening = frames.encode(control_messages.PayloadStart(0, edges.LARGE))
    for first in kinds * 6:
        run = [frames.encode(value(kind, rng)) for kind in (first, *rng.choices(kinds, k=3))]
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            connection = Connection(io := SocketIO(ours), transport(io), "a peer", 0)
            theirs.sendall(opening + run[0] + damaged(b"".join(run[1:]), rng))
            theirs.shutdown(socket.SHUT_WR)
            taken |= {type(frame.message) async for frame in connection.receive()}
    await held_resources.until_none_held()
    assert taken >= set(typing.get_args(messages.Message)) - {messages.Credit}
    assert caplog.records
    assert [record for record in caplog.records if record.exc_info] == []
