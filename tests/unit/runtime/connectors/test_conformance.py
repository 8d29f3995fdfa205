"""What every connector must do."""

import asyncio
import contextlib
import os
import random
import signal
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import prometheus_client
import pytest

from hack import paths
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import (
    connection,
    frames,
    messages,
    segments,
    shared_memory,
    streams,
    tensor_transport,
)
from omnistage_runtime.errors import RequestError, UnavailableError
from tests.support.connectors import edges, held_resources
from tests.support.connectors.edges import LARGE, SENDER, collect, filled, send, until_true

pytestmark = pytest.mark.timeout(120)
ON_BOTH_LOOPS = True

# More than any carrier moves in one step, and left untouched so that it costs nothing to make.
HUGE = Chunk(tensors={"x": np.zeros(64 << 20, np.uint8)})
GRID = np.arange(24).reshape(4, 6)
TYPES = [
    *(np.dtype(order + code) for order in "<>" for code in "?bBhHiIqQefdFD"),
    *map(np.dtype, [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4]),
]
TENSORS = {
    **{f"{dtype.str}{dtype.name}": (GRID[1:, 1:] % 7).astype(dtype) for dtype in TYPES},
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), np.float32),
    "transposed": GRID.T,
    "strided": GRID[::-2, 1::2],
    "broadcast": np.broadcast_to(GRID[0], (3, 6)),
    "strided bfloat16": GRID.astype(ml_dtypes.bfloat16).T[::2],
    "odd values": np.array([np.nan, -0.0, np.inf, 1e-45], np.float32),
}


def in_dev_shm(pid):
    """The files there that a process has open or mapped, which are what its death could leave behind."""
    opened = [os.path.realpath(entry) for entry in Path(f"/proc/{pid}/fd").iterdir()]
    return [
        line for line in opened + Path(f"/proc/{pid}/maps").read_text().splitlines() if "/dev/shm" in line
    ]


def mapped_segments():
    return Path("/proc/self/maps").read_text().count("memfd:omnistage")


async def test_streams_of_small_and_large_chunks_share_a_connection_and_keep_their_order(edge):
    dialled, rng = await edge.dial(), random.Random(1)
    sizes = [0, 1, 2000, 70_000, frames.INLINE_BYTES, frames.INLINE_BYTES + 1, LARGE + 3]
    streams = {
        name: [Chunk(f"{name}é{n}", filled(rng.choice(sizes), n).tensors, {"n": [n]}) for n in range(20)]
        for name in "abc"
    }
    arrivals = await asyncio.gather(*(edge.carry(dialled, chunks, name) for name, chunks in streams.items()))
    assert dialled.connector == edge.connector.name
    for sent, received in zip(streams.values(), arrivals, strict=True):
        assert [(each.text, each.meta, each.source) for each in received] == [
            (each.text, each.meta, SENDER) for each in sent
        ]
        assert all(
            np.array_equal(a.tensors["x"], b.tensors["x"]) for a, b in zip(sent, received, strict=True)
        )


@pytest.mark.parametrize("ballast", [1, 1100], ids=["inline", "payload"])
async def test_tensors_keep_their_type_shape_and_bits(edge, ballast):
    tensors = {"ballast": np.arange(ballast * 1001, dtype=np.int32).reshape(ballast, -1).T} | TENSORS
    (received,) = await edge.carry(await edge.dial(), [Chunk(tensors=tensors)])
    assert list(received.tensors) == list(tensors)
    for name, sent in tensors.items():
        got = received.tensors[name]
        assert (got.dtype, got.shape, got.tobytes()) == (sent.dtype, sent.shape, sent.tobytes()), name
        assert (got.flags.aligned, got.flags.writeable) == (True, False), name


@pytest.mark.parametrize("size", [100, 5 << 20], ids=["inline", "payload"])
async def test_a_sender_may_overwrite_what_it_has_sent(edge, size):
    receiving, chunk = asyncio.create_task(collect(edge.inbox("a"))), filled(size, 0)
    with streams.StreamSender(await edge.dial(), edges.attempt_id("a"), SENDER) as outlet:
        await outlet.send(chunk)
        chunk.tensors["x"][:] = 1
        await outlet.send(chunk)
        chunk.tensors["x"][:] = 2
        outlet.send_without_credit(filled(1, 2))
        outlet.end({"seconds": 1})
    assert [(each.tensors["x"].min(), each.tensors["x"].max()) for each in await receiving] == [
        (n, n) for n in range(3)
    ]


async def test_a_view_stays_valid_while_later_chunks_pass_and_after_the_connection_closes(edge):
    dialled, kept = await edge.dial(), []
    chunks = edge.inbox("a").chunks()
    sending = asyncio.create_task(send(dialled, "a", [filled(LARGE, n) for n in range(9)]))
    async for _, chunk in chunks:
        if chunk.tensors["x"][0] % 4 == 0:
            kept.append(chunk.tensors["x"][10:].reshape(2, -1).T)
    await sending
    dialled.close()
    await until_true(lambda: edge.accepted[0].closed)
    assert [(view.min(), view.max()) for view in kept] == [(0, 0), (4, 4), (8, 8)]


async def test_a_receiver_may_keep_any_number_of_large_chunks(edge, monkeypatch):
    monkeypatch.setattr(shared_memory, "MAX_BORROWED", 2)
    dialled, before = await edge.dial(), mapped_segments()
    received = await edge.carry(dialled, [filled(LARGE, n) for n in range(12)])
    assert [chunk.tensors["x"][-1] for chunk in received] == list(range(12))
    assert mapped_segments() - before <= 2 * 4


async def test_more_large_chunks_than_a_connection_opens_at_once_wait_their_turn(edge, monkeypatch):
    monkeypatch.setattr(tensor_transport, "MAX_OPEN_PAYLOADS", 2)
    dialled = await edge.dial()
    arrivals = await asyncio.gather(*(edge.carry(dialled, [filled(LARGE, n)], str(n)) for n in range(6)))
    assert [chunk.tensors["x"][-1] for (chunk,) in arrivals] == list(range(6))


@pytest.mark.parametrize(("size", "ahead"), [(streams.WINDOW // 4, 4), (LARGE, 1)], ids=["inline", "payload"])
async def test_a_slow_receiver_slows_only_its_own_stream(edge, size, ahead):
    dialled, slow, sent = await edge.dial(), edge.inbox("slow"), []
    sending = asyncio.create_task(send(dialled, "slow", [filled(size)] * 6, sent))
    assert len(await edge.carry(dialled, [filled(size)] * 12, "quick")) == 12
    assert len(sent) == ahead
    assert len(await collect(slow)) == 6
    await sending


async def test_other_streams_overtake_a_large_tensor(edge):
    await held_resources.until_none_held()
    dialled, large = await edge.dial(), edge.inbox("large")
    sending = asyncio.create_task(send(dialled, "large", [HUGE]))
    await until_true(lambda: any("segments" in name for name in held_resources.held()))
    assert len(await edge.carry(dialled, [Chunk("small"), filled(LARGE)], "small")) == 2
    assert not large.begun.is_set()
    sending.cancel()


@pytest.mark.parametrize("how", ["cancel", "abort"])
async def test_an_abort_in_mid_transfer_frees_both_ends_and_spares_the_connection(edge, how):
    await held_resources.until_none_held()
    dialled, inbox = await edge.dial(), edge.inbox("a")
    sending = asyncio.create_task(send(dialled, "a", [HUGE]))
    await until_true(
        lambda: held_resources.segments("shared", "used") + held_resources.segments("private", "used")
    )
    if how == "cancel":
        sending.cancel()
    else:
        dialled.send(messages.Abort(edges.attempt_id("a")))
    with pytest.raises(asyncio.CancelledError if how == "cancel" else UnavailableError):
        await sending
    await held_resources.until_none_held()
    assert not inbox.begun.is_set()
    assert (await edge.carry(dialled, [filled(LARGE, 7)], "b"))[0].tensors["x"].min() == 7


async def test_nothing_remains_of_streams_aborted_at_random(edge, monkeypatch):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.005)
    monkeypatch.setattr(connection, "MAX_MISSED_HEARTBEATS", 10**6)
    monkeypatch.setattr(segments, "MAX_IDLE_HEARTBEATS", 2)
    await held_resources.until_none_held()
    dialled, rng = await edge.dial(), random.Random(2)
    await until_true(lambda: edge.accepted)
    tasks, mapped = asyncio.all_tasks(), mapped_segments()
    chunks = [Chunk(tensors={"x": HUGE.tensors["x"][:size]}) for size in (10, LARGE, 3 * LARGE)]

    async def abort(request):
        carrying = asyncio.create_task(edge.carry(dialled, rng.choices(chunks, k=3), request))
        for _ in range(rng.randrange(1, 12)):
            await asyncio.sleep(0)
        carrying.cancel()
        await asyncio.wait([carrying])
        del edge.inboxes[edges.attempt_id(request)]

    for wave in range(6):
        await asyncio.gather(*(abort(f"{wave}/{n}") for n in range(5)))
    assert await edge.carry(dialled, [Chunk("fine")]) == [Chunk("fine")]
    await held_resources.until_none_held(idle=True)
    await until_true(lambda: mapped_segments() <= mapped)
    assert (asyncio.all_tasks(), dialled.send_windows) == (tasks, {})


@pytest.mark.parametrize(
    "chunks", [[filled(streams.WINDOW // 2)] * 3, [HUGE]], ids=["for credit", "in transfer"]
)
async def test_a_receiver_that_goes_wakes_a_sender_that_waits(edge, chunks):
    sending = asyncio.create_task(send(dialled := await edge.dial(), "a", chunks))
    await until_true(
        lambda: edge.accepted and any(debt.cost >= streams.WINDOW for debt in dialled.send_windows.values())
    )
    edge.accepted[0].close()
    with pytest.raises(UnavailableError, match="lost its connection"):
        await sending


BAD_CHUNKS = {
    "objects": (Chunk(tensors={"x": np.array([{}])}), "tensor 'x' has the unsupported type 'object'"),
    "large objects": (Chunk(tensors={"x": np.empty(LARGE // 8, object)}), "unsupported type"),
    "too large": (Chunk(tensors={"x": np.broadcast_to(0, 1 << 30)}), "tensors are over 4 GiB"),
    "name": (Chunk(tensors={1: GRID}), "not a string"),
    "text": (Chunk(b"bytes"), "must be strings"),
    "key": (Chunk(meta={1: 2}), "must be strings"),
    "meta": (Chunk(meta={"x": GRID}), "numpy.ndarray"),
}


async def test_a_chunk_that_cannot_be_sent_fails_its_own_request_only(edge):
    dialled = await edge.dial()
    for request, (chunk, reason) in BAD_CHUNKS.items():
        with pytest.raises(RequestError, match=reason):
            await send(dialled, request, [chunk])
    assert await edge.carry(dialled, [Chunk("fine")]) == [Chunk("fine")]


async def test_bytes_are_counted_by_edge_and_connector(edge):
    def counted():
        labels = {"source": "0", "target": "1", "connector": edge.connector.name}
        return prometheus_client.REGISTRY.get_sample_value("omnistage_edge_bytes_total", labels) or 0

    before = counted()
    await edge.carry(await edge.dial(), [filled(LARGE), Chunk("four")])
    assert counted() - before == LARGE + 4


@contextlib.asynccontextmanager
async def sending_process(edge):
    arguments = (
        edge.connector.name,
        edge.address.port,
        edge.membership.token_file,
        connection.HEARTBEAT_SECONDS,
    )
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.support.connectors.sender_process", *map(str, arguments)),
        cwd=paths.ROOT,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


@pytest.mark.processes
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_a_sender_that_dies_or_freezes_fails_the_stream_and_leaves_nothing(edge, monkeypatch, fate):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(connection, "MAX_MISSED_HEARTBEATS", 10**6)
    chunks = edge.inbox("a").chunks()
    async with sending_process(edge) as process:
        _, first = await anext(chunks)
        await anext(chunks)
        assert in_dev_shm(process.pid) == []
        process.send_signal(fate)
        monkeypatch.setattr(connection, "MAX_MISSED_HEARTBEATS", 5 if fate == signal.SIGSTOP else 10**6)
        with pytest.raises(UnavailableError, match="closed in mid-stream"):
            [_ async for _ in chunks]
    assert first.tensors["x"].min() == first.tensors["x"].max() == 1
    del first
    await held_resources.until_none_held()
