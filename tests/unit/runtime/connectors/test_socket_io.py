"""Small frames are written at once, none is lost, and a connection that waits for its peer uses no CPU."""

import asyncio
import contextlib
import itertools
import socket
from unittest import mock

import pytest

from omnistage_runtime.connectors import socket_io
from tests.support.runtime.waits import until


@pytest.fixture
def pair():
    """Two connected sockets that keep each system call's bytes apart."""
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with near, far:
        near.setblocking(False)
        far.setblocking(False)
        yield near, far


@pytest.fixture
async def near(pair):
    io = socket_io.SocketIO(pair[0])
    yield io
    if not io.closed:
        io.close(linger=False)


def writes(far):
    """Return the bytes of each system call that has arrived."""
    found = []
    with contextlib.suppress(BlockingIOError):
        while data := far.recv(1 << 20):
            found.append(data)
    return found


async def test_each_frame_is_written_without_waiting_for_the_loop(near, pair):
    for frame in (b"a", b"b", b"c"):
        near.send(frame)
    assert writes(pair[1]) == [b"a", b"b", b"c"]


@pytest.mark.parametrize("linger", [True, False])
async def test_closing_loses_no_frame_that_the_socket_has_room_for(near, pair, linger):
    near.send(b"a")
    near.send(b"b")
    near.close(linger)
    assert writes(pair[1]) == [b"a", b"b"]


async def test_frames_that_wait_behind_a_full_socket_keep_their_order(near, pair):
    frames = [number.to_bytes(4) * 16 for number in range(5000)]
    for frame in frames:
        near.send(frame)
    received = writes(pair[1])
    assert len(received) < len(frames)

    def has_all():
        received.extend(writes(pair[1]))
        return b"".join(received) == b"".join(frames)

    await until(has_all)


async def test_quick_exchanges_schedule_no_polling(near, pair):
    near.start((memoryview(bytearray(1)) for _ in itertools.count()), lambda _: None)
    for _ in range(20):
        with mock.patch.object(near, "_loop", wraps=asyncio.get_running_loop()) as loop:
            near.send(b"question")
        assert not loop.method_calls
        assert writes(pair[1]) == [b"question"]
        near.has_received = False
        pair[1].send(b"a")
        while not near.has_received:  # noqa: ASYNC110
            await asyncio.sleep(0)
