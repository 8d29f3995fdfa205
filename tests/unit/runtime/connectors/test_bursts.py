"""Small frames that are sent together leave together, and none is lost or kept waiting for that."""

import asyncio
import contextlib
import socket

import pytest

from omnistage_runtime.connectors import socket_io


@pytest.fixture
def pair():
    """These sockets keep each system call's bytes apart."""
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with near, far:
        near.setblocking(False)
        far.setblocking(False)
        yield near, far


def calls(far):
    found = []
    with contextlib.suppress(BlockingIOError):
        while data := far.recv(1 << 20):
            found.append(data)
    return found


@pytest.fixture
async def hurried(pair, monkeypatch):
    monkeypatch.setattr(socket_io, "_SOON_SECONDS", 5)
    made = socket_io.SocketIO(pair[0])
    yield made
    if not made.closed:
        made.close(linger=False)


async def test_a_burst_s_first_frame_leaves_at_once_and_the_rest_when_the_loop_turns(hurried, pair):
    for frame in (b"a", b"b", b"c"):
        hurried.send(frame)
    assert calls(pair[1]) == [b"a"]
    await asyncio.sleep(0)
    assert calls(pair[1]) == [b"bc"]


async def test_a_long_burst_does_not_wait_for_the_loop(hurried, pair):
    for _ in range(70):
        hurried.send(b"x")
    assert [*map(len, calls(pair[1]))] == [1, 32, 32]


@pytest.mark.parametrize("linger", [True, False])
async def test_closing_loses_no_part_of_a_burst(hurried, pair, linger):
    hurried.send(b"a")
    hurried.send(b"b")
    hurried.close(linger)
    assert calls(pair[1]) == [b"a", b"b"]
