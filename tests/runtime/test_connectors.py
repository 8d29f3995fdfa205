"""Links over real loopback TCP: what they carry, whom they let in, and how they end."""

import asyncio
import contextlib
import dataclasses

import msgspec
import numpy as np
import pytest

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import flow, frames, handshake, messages, tcp
from omnistage_runtime.errors import RequestError, UnavailableError
from tests.runtime.inprocess import HOST, cancel
from tests.runtime.support import until

pytestmark = pytest.mark.timeout(60)

SENDER, RECEIVER = 0, 1
QUARTER_WINDOW = Chunk(tensors={"x": np.zeros(flow.WINDOW // 4, np.uint8)})


class Edge:
    """A receiving stage that listens, and the links to it."""

    def __init__(self, membership):
        self.membership, self.accepted, self.inboxes, self._tasks = membership, [], {}, []

    async def listen(self):
        self._server = await tcp.listen(messages.Address(HOST, 0), self.membership, RECEIVER, self._accept)
        self.address = messages.Address(*self._server.sockets[0].getsockname())

    async def dial(self):
        link = await tcp.dial(self.address, self.membership, RECEIVER)
        self._tasks.append(asyncio.create_task(self._read(link)))
        return link

    @contextlib.asynccontextmanager
    async def raw(self, member=True):
        reader, writer = await asyncio.open_connection(*self.address)
        with contextlib.closing(writer):
            if member:
                await handshake.as_dialer(reader, writer, self.membership, RECEIVER)
            yield reader, writer

    def inbox(self, request, idle_seconds=None):
        ticket = messages.Ticket(request, 1)
        self.inboxes[ticket] = flow.Inbox(ticket, [SENDER], idle_seconds)
        return self.inboxes[ticket]

    def _accept(self, link):
        self.accepted.append(link)
        self._tasks.append(asyncio.create_task(self._read(link)))

    async def _read(self, link):
        async for frame in link.receive():
            self.inboxes[frame.message.ticket].deliver(link, frame)
        for inbox in self.inboxes.values():
            inbox.link_closed(link)

    async def close(self):
        self._server.close()
        for task in self._tasks:
            await cancel(task)


@pytest.fixture
async def edge(membership):
    edge = Edge(membership)
    await edge.listen()
    yield edge
    await edge.close()


async def send(link, request, chunks, sent=None):
    with flow.Outlet(link, messages.Ticket(request, 1), SENDER) as outlet:
        for chunk in chunks:
            await outlet.send(chunk)
            if sent is not None:
                sent.append(chunk)
        outlet.end()


async def collect(inbox):
    return [chunk async for _, chunk in inbox.chunks()]


async def carry(edge, link, chunks, request="a"):
    received, _ = await asyncio.gather(collect(edge.inbox(request)), send(link, request, chunks))
    return received


async def test_requests_that_share_a_link_each_keep_their_order(edge):
    link = await edge.dial()
    streams = {name: [Chunk(f"{name}é{n}", meta={"n": [n]}) for n in range(1500)] for name in "ab"}
    received = await asyncio.gather(*(carry(edge, link, chunks, name) for name, chunks in streams.items()))
    assert received == list(streams.values())


GRID = np.arange(24).reshape(4, 6)
TENSORS = {
    **{name: GRID.astype(name) for name in ["bool", "int8", "uint8", "int16", "int32", "int64", "uint64"]},
    **{name: (GRID / 7).astype(name) for name in ["float16", "float32", "float64", "complex64"]},
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), np.float32),
    "transposed": GRID.T,
    "strided": GRID[::-2, 1::2],
    "larger than a window": np.arange(flow.WINDOW),
}


async def test_tensors_keep_their_type_shape_and_values(edge):
    first, second = await carry(edge, await edge.dial(), [Chunk(tensors=TENSORS)] * 2)
    for name, tensor in TENSORS.items():
        np.testing.assert_array_equal(first.tensors[name], tensor, name, strict=True)
        np.testing.assert_array_equal(second.tensors[name], tensor, name, strict=True)


async def test_a_tensor_of_objects_fails_its_own_request_only(edge):
    link = await edge.dial()
    with pytest.raises(RequestError, match="tensor 'x' has the unsupported type"):
        await send(link, "bad", [Chunk(tensors={"x": np.array([{}])})])
    assert await carry(edge, link, [Chunk("fine")]) == [Chunk("fine")]


async def test_a_slow_listener_slows_only_its_own_stream(edge):
    link, slow, sent = await edge.dial(), edge.inbox("slow"), []
    sending = asyncio.create_task(send(link, "slow", [QUARTER_WINDOW] * 20, sent))
    assert len(await carry(edge, link, [QUARTER_WINDOW] * 40, "quick")) == 40
    assert len(sent) == 4
    assert len(await collect(slow)) == 20
    await sending


async def test_a_listener_that_stalls_is_given_up(edge, monkeypatch):
    monkeypatch.setattr(flow, "STALL_SECONDS", 0.01)
    edge.inbox("a")
    with pytest.raises(RequestError, match="was not read") as raised:
        await send(await edge.dial(), "a", [QUARTER_WINDOW] * 5)
    assert raised.value.status == 408


async def test_a_silent_sender_is_given_up(edge):
    with pytest.raises(RequestError, match="stage 0 has not ended") as raised:
        await collect(edge.inbox("a", idle_seconds=0.01))
    assert raised.value.status == 504


@pytest.mark.parametrize("fields", [(messages.Data, 1, "late", {}), (messages.End, 1)], ids=["data", "end"])
async def test_a_lost_chunk_fails_the_stream(edge, fields):
    kind, *rest = fields
    inbox = edge.inbox("a")
    (await edge.dial()).send(kind(messages.Ticket("a", 1), SENDER, *rest))
    with pytest.raises(RequestError, match="chunk 1 where 0 was due"):
        await collect(inbox)


@pytest.mark.parametrize("wrong", ["token", "revision", "stage"])
async def test_an_outsider_is_refused_by_both_ends(edge, tmp_path, caplog, wrong):
    (tmp_path / "other").write_text("another secret")
    changes = {"token": {"token_file": tmp_path / "other"}, "revision": {"revision": "r2"}}.get(wrong, {})
    outsider = dataclasses.replace(edge.membership, **changes)
    with pytest.raises(handshake.HandshakeError, match="another pipeline, revision or stage"):
        await tcp.dial(edge.address, outsider, RECEIVER + (wrong == "stage"))
    await until(lambda: "another pipeline, revision or stage" in caplog.text)
    assert edge.accepted == []


async def test_another_protocol_is_hung_up_on(edge):
    async with edge.raw(member=False) as (reader, writer):
        writer.write(b"GET / HTTP/1.1\r\nHost: stage\r\n\r\n")
        assert await reader.read() == b""
    assert edge.accepted == []


def framed(layouts):
    header = msgspec.msgpack.encode((messages.Data(messages.Ticket("a", 1), SENDER, 0, "", {}), layouts))
    return len(header).to_bytes(4) + header


BAD_FRAMES = {
    "garbage": (b"\0\0\0\3\xc1\xc1\xc1", "malformed header"),
    "no header": (bytes(4), "malformed header"),
    "huge header": ((frames.MAX_HEADER_BYTES + 1).to_bytes(4), "header is over 64 MiB"),
    "huge tensor": (framed([("x", "<f4", [2**40, 2**40])]), "tensors are over 256 MiB"),
    "huge together": (framed([(name, "|u1", [200 << 20]) for name in "xy"]), "tensors are over 256 MiB"),
    "huge but empty": (framed([("x", "<f4", [0, 2**63 - 1, 2**63 - 1])]), "malformed header"),
    "negative size": (framed([("x", "<f4", [-1])]), "malformed header"),
    "objects": (framed([("x", "|O", [1])]), "unsupported type"),
}


@pytest.mark.parametrize(("data", "reason"), BAD_FRAMES.values(), ids=BAD_FRAMES)
async def test_a_bad_frame_closes_its_own_link_only(edge, caplog, data, reason):
    link = await edge.dial()
    async with edge.raw() as (reader, writer):
        writer.write(data)
        assert await reader.read() == b""
    assert reason in caplog.text
    assert await carry(edge, link, [Chunk("fine")]) == [Chunk("fine")]


async def test_a_sender_that_dies_in_mid_frame_fails_the_stream_after_what_arrived(edge):
    chunks, ticket = edge.inbox("a").chunks(), messages.Ticket("a", 1)
    async with edge.raw() as (_, writer):
        writer.write(frames.encode(messages.Data(ticket, SENDER, 0, "whole", {}), {}))
        writer.write(frames.encode(messages.Data(ticket, SENDER, 1, "cut", {}), {"x": GRID})[:-1])
    assert await anext(chunks) == (SENDER, Chunk("whole"))
    with pytest.raises(UnavailableError, match="closed in mid-stream"):
        await anext(chunks)


async def test_a_receiver_that_dies_wakes_a_sender_that_waits_for_credit(edge):
    edge.inbox("a")
    sent = []
    sending = asyncio.create_task(send(await edge.dial(), "a", [QUARTER_WINDOW] * 5, sent))
    await until(lambda: len(sent) == 4 and edge.accepted)
    edge.accepted[0].close()
    with pytest.raises(UnavailableError, match="lost its link"):
        await sending
