"""Peers that fall silent, and those that only seem to."""

import socket
import threading

import pytest

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import (
    connection,
    control_messages,
    endpoints,
    frames,
    heartbeat_thread,
    messages,
)
from tests.support.connectors import edges

pytestmark = pytest.mark.timeout(60)

BEAT = frames.encode(control_messages.Heartbeat())


@pytest.fixture
def quickly(monkeypatch):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.002)
    monkeypatch.setattr(connection, "MAX_MISSED_HEARTBEATS", 10**6)


async def test_a_connection_is_unresponsive_before_it_is_lost_and_no_longer_once_its_peer_speaks(
    tcp, quickly
):
    async with tcp.raw() as (_, writer):
        (ours,) = tcp.accepted
        await edges.until_true(lambda: ours.is_unresponsive)
        writer.write(BEAT)
        await edges.until_true(lambda: not ours.is_unresponsive)
        assert not ours.closed


@pytest.mark.parametrize(
    ("late", "heard"), [(0, False), (3, True), (connection.MAX_BLOCKED_HEARTBEATS, False)]
)
async def test_a_thread_sends_heartbeats_for_a_blocked_loop_but_not_for_ever(tcp, monkeypatch, late, heard):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 1000)
    monkeypatch.setattr(heartbeat_thread, "SECONDS", 0.005)
    async with tcp.raw() as (reader, _):
        (ours,) = tcp.accepted
        ours._heartbeat_at -= late * connection.HEARTBEAT_SECONDS
        # The loop stays blocked until the heartbeat thread has visited every connection.
        rounds = threading.Semaphore(0)
        heartbeat_thread.add(rounds.release)
        assert all(rounds.acquire(timeout=30) for _ in range(2))
        heartbeat_thread.remove(rounds.release)
        ours.close()
        assert (await reader.read()).startswith(BEAT) == heard


async def test_a_thread_s_heartbeats_never_land_inside_a_frame(tcp):
    dialled, done = await tcp.dial(), threading.Event()
    chunks = [edges.filled(size, n) for n, size in enumerate([100, 200_000, 3 << 20] * 10)]

    def pester():
        while not done.wait(0.0001):
            dialled._io.write_from_thread(BEAT)

    (thread := threading.Thread(target=pester)).start()
    try:
        received = await tcp.carry(dialled, chunks)
    finally:
        done.set()
        thread.join()
    assert [each.tensors["x"].tobytes() for each in received] == [
        each.tensors["x"].tobytes() for each in chunks
    ]
    assert await tcp.carry(dialled, [Chunk("fine")], "b") == [Chunk("fine")]


async def test_a_dial_that_only_the_kernel_accepts_times_out(tcp, monkeypatch):
    monkeypatch.setattr(endpoints, "DIAL_SECONDS", 0.02)
    with (
        socket.create_server((edges.HOST, 0)) as frozen,
        pytest.raises(OSError, match="did not respond within"),
    ):
        await tcp.dial(messages.Address(*frozen.getsockname()))
