"""What is the same for every connector: authentication, malformed frames and timeouts."""

import asyncio
import dataclasses
import random
import time

import numpy as np
import pytest

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import (
    connection,
    control_messages,
    endpoints,
    frames,
    handshake,
    messages,
    streams,
    tensor_transport,
)
from omnistage_runtime.errors import RequestError, UnavailableError
from tests.support.connectors import edges, held_resources
from tests.support.connectors.edges import LARGE, RECEIVER, SENDER, collect, filled, send, until_true

pytestmark = pytest.mark.timeout(60)

DATA = messages.Data(edges.attempt_id("a"), SENDER, 0, "", {})
OPEN = frames.encode(control_messages.PayloadStart(0, LARGE))


async def test_a_stage_that_reads_nothing_is_waited_for(tcp, monkeypatch):
    monkeypatch.setattr(streams, "STALL_SECONDS", 0.01)
    inbox = tcp.inbox("a")
    sending = asyncio.create_task(send(await tcp.dial(), "a", [filled(streams.WINDOW // 4)] * 5))
    await asyncio.sleep(20 * streams.STALL_SECONDS)
    assert not sending.done()
    assert len(await collect(inbox)) == 5
    await sending


async def test_a_client_that_reads_nothing_times_out(tcp, monkeypatch):
    monkeypatch.setattr(streams, "STALL_SECONDS", 0.01)
    to_gateway = await tcp.dial()
    to_gateway.target = messages.GATEWAY
    with pytest.raises(RequestError, match="was not read") as raised:
        await send(to_gateway, "a", [filled(streams.WINDOW // 4)] * 5)
    assert raised.value.status == 408


async def test_an_idle_connection_outlives_the_limit_of_silence_and_a_blocked_loop(tcp, monkeypatch):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.002)
    monkeypatch.setattr(connection, "MAX_MISSED_HEARTBEATS", 20)
    dialled = await tcp.dial()
    await asyncio.sleep(2 * connection.MAX_MISSED_HEARTBEATS * connection.HEARTBEAT_SECONDS)
    time.sleep(2 * connection.MAX_MISSED_HEARTBEATS * connection.HEARTBEAT_SECONDS)  # noqa: ASYNC251
    await asyncio.sleep(2 * connection.HEARTBEAT_SECONDS)
    assert await tcp.carry(dialled, [Chunk("fine")]) == [Chunk("fine")]


async def test_a_silent_peer_is_disconnected(tcp, monkeypatch, caplog):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.002)
    monkeypatch.setattr(connection, "MAX_BLOCKED_HEARTBEATS", 0)
    async with tcp.raw() as (reader, _):
        assert await reader.read() == frames.encode(control_messages.Heartbeat()) * (
            connection.MAX_MISSED_HEARTBEATS - 1
        )
    assert "it has been silent" in caplog.text


async def test_what_was_sent_before_a_close_still_arrives(tcp):
    dialled, inbox, text = await tcp.dial(), tcp.inbox("a"), "x" * (8 << 20)
    with streams.StreamSender(dialled, edges.attempt_id("a"), SENDER) as outlet:
        outlet.send_without_credit(Chunk(text))
        outlet.end({"seconds": 1})
    dialled.close()
    assert await collect(inbox) == [Chunk(text)]
    assert inbox.reports == {SENDER: {"seconds": 1}}


@pytest.mark.parametrize("fields", [(messages.Data, 1, "late", {}), (messages.End, 1)], ids=["data", "end"])
async def test_a_lost_chunk_fails_the_stream(tcp, fields):
    kind, *rest = fields
    inbox = tcp.inbox("a")
    (await tcp.dial()).send(kind(edges.attempt_id("a"), SENDER, *rest))
    with pytest.raises(RequestError, match="chunk 1 where 0 was due"):
        await collect(inbox)


@pytest.mark.parametrize("wrong", ["token", "revision", "stage"])
async def test_an_outsider_is_rejected_by_both_ends(tcp, tmp_path, caplog, wrong):
    (tmp_path / "other").write_text("another secret")
    changes = {"token": {"token_file": tmp_path / "other"}, "revision": {"revision": "r2"}}.get(wrong, {})
    outsider = dataclasses.replace(tcp.membership, **changes)
    with pytest.raises(handshake.HandshakeError, match="another pipeline, revision or stage"):
        await endpoints.dial(tcp.address, outsider, RECEIVER + (wrong == "stage"), tcp.connector)
    await until_true(lambda: "another pipeline, revision or stage" in caplog.text)
    assert tcp.accepted == []


@pytest.mark.parametrize("greeting", [b"GET / HTTP/1", b"omnistage/1\n"])
async def test_another_protocol_is_disconnected(tcp, greeting):
    reader, writer = await asyncio.open_connection(*tcp.address)
    writer.write(greeting)
    assert await reader.read() == b""
    writer.close()
    assert tcp.accepted == []


BAD_FRAMES = {
    "garbage": (b"\0\0\0\3\xc1\xc1\xc1", "malformed header"),
    "no header": (bytes(4), "malformed header"),
    "huge header": ((frames.MAX_HEADER_BYTES + 1).to_bytes(4), "header is over 64 MiB"),
    "huge tensor": (frames.encode(DATA, [("x", "<f4", [2**40, 2**40])]), "tensors are over 4 GiB"),
    "huge together": (frames.encode(DATA, [(name, "|u1", [3 << 30]) for name in "xy"]), "are over 4 GiB"),
    "huge but empty": (frames.encode(DATA, [("x", "<f4", [0, 2**63 - 1, 2**63 - 1])]), "too big"),
    "large inline": (frames.encode(DATA, [("x", "|u1", [LARGE])]), "cannot follow a header"),
    "negative size": (frames.encode(DATA, [("x", "<f4", [-1])]), "malformed header"),
    "objects": (frames.encode(DATA, [("x", "|O", [1])]), "unsupported type"),
    "huge payload": (frames.encode(control_messages.PayloadStart(0, 1 << 40)), "a payload cannot have"),
    "payload twice": (OPEN * 2, "is already open, or too many payloads are"),
    "many payloads": (
        b"".join(
            frames.encode(control_messages.PayloadStart(n, LARGE))
            for n in range(tensor_transport.MAX_OPEN_PAYLOADS + 1)
        ),
        "is already open, or too many payloads are",
    ),
    "stray piece": (frames.encode(control_messages.PayloadPiece(0, 1)), "does not expect"),
    "long piece": (OPEN + frames.encode(control_messages.PayloadPiece(0, LARGE + 1)), "does not expect"),
    "short payload": (OPEN + frames.encode(DATA, [("x", "|u1", [LARGE])], 0), "has not arrived"),
    "another's signal": (
        frames.encode(control_messages.LendSegment(0, LARGE, 0)),
        "TcpConnector did not expect Lend",
    ),
}


@pytest.mark.parametrize(("data", "reason"), BAD_FRAMES.values(), ids=BAD_FRAMES)
async def test_a_bad_frame_closes_its_own_connection_only(tcp, caplog, data, reason):
    dialled = await tcp.dial()
    async with tcp.raw() as (reader, writer):
        writer.write(data)
        await reader.read()
    assert reason in caplog.text
    assert await tcp.carry(dialled, [Chunk("fine")]) == [Chunk("fine")]


def conversation():
    second = messages.Data(edges.attempt_id("a"), SENDER, 1, "two", {"a": [1.5, None]})
    return [
        frames.encode(DATA, [("x", "<i2", [2, 4])]) + np.arange(8, dtype="<i2").tobytes(),
        OPEN,
        frames.encode(control_messages.PayloadPiece(0, 3)) + b"abc",
        frames.encode(control_messages.PayloadAbort(0)),
        frames.encode(messages.Credit(edges.attempt_id("a"), 1)),
        frames.encode(second),
        frames.encode(messages.End(edges.attempt_id("a"), SENDER, 2)),
    ]


async def test_frames_may_arrive_a_byte_at_a_time(tcp):
    inbox = tcp.inbox("a")
    async with tcp.raw() as (_, writer):
        for byte in b"".join(conversation()):
            writer.write(bytes([byte]))
            await asyncio.sleep(0)
        first, second = await collect(inbox)
    assert (first.tensors["x"].tolist(), second.text) == ([[0, 1, 2, 3], [4, 5, 6, 7]], "two")


async def test_mutated_frames_are_taken_or_rejected_with_a_reason(tcp, caplog):
    rng = random.Random(3)
    for _ in range(150):
        data = bytearray().join(conversation())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
        async with tcp.raw() as (_, writer):
            writer.write(data)
    await until_true(lambda: all(each.closed for each in tcp.accepted))
    await held_resources.until_none_held()
    assert 30 < len(caplog.records) < 150
    assert [record for record in caplog.records if record.exc_info] == []


async def test_a_sender_that_dies_in_mid_frame_fails_the_stream_after_what_arrived(tcp):
    chunks = tcp.inbox("a").chunks()
    async with tcp.raw() as (_, writer):
        writer.write(frames.encode(DATA) + conversation()[0][:-1])
    assert await anext(chunks) == (SENDER, Chunk())
    with pytest.raises(UnavailableError, match="closed in mid-stream"):
        await anext(chunks)
