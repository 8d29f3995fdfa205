"""The connector's transport, on real sockets and with no vLLM-Omni."""

import contextlib
import os
import socket
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from omnistage_runtime.connectors.handshake import HandshakeError, Membership
from omnistage_runtime.vllm_omni.plugin.connector import protocol
from omnistage_runtime.vllm_omni.plugin.connector.payload_buffer import MAX_HELD_SECONDS, PayloadBuffer
from omnistage_runtime.vllm_omni.plugin.connector.protocol import FrameKind, PayloadFrame
from omnistage_runtime.vllm_omni.plugin.connector.receiver import (
    FORGET_SECONDS,
    LOG_INTERVAL_SECONDS,
    PayloadGoneError,
    PayloadReceiver,
)
from omnistage_runtime.vllm_omni.plugin.connector.sender import PayloadSender

pytestmark = pytest.mark.timeout(120)
HOST = "127.0.0.1"
LONG = 60


class Clock:
    now = 0

    def __call__(self):
        return self.now


class Ends:
    """Makes the ends of an edge, and closes them."""

    def __init__(self, stack, membership):
        self.keep = lambda end: stack.enter_context(contextlib.closing(end))
        self.membership = membership
        self.clock = Clock()

    def sender(self, address=(HOST, 0), max_bytes=1 << 30):
        buffer = PayloadBuffer(max_bytes=max_bytes, max_seconds=100, clock=self.clock)
        return self.keep(PayloadSender(address, self.membership, 0, buffer))

    def receiver(self, address):
        return self.keep(PayloadReceiver(address, self.membership, 0, self.clock))

    def listener(self):
        return self.keep(socket.create_server((HOST, 0)))

    def refusing(self):
        """A port of ours on which nothing listens yet."""
        reserved = self.keep(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind((HOST, 0))
        return reserved.getsockname()

    def accept(self, listener):
        """The sender's side of a connection, for a test that plays the sender."""
        connection, _ = listener.accept()
        return connection, self.keep(protocol.accept(connection, self.membership, 0))


@pytest.fixture
def ends(tmp_path):
    (tmp_path / "token").write_text("secret")
    with contextlib.ExitStack() as stack:
        yield Ends(stack, Membership("cell", tmp_path / "token"))


def payload(key, body=b"body"):
    return PayloadFrame(FrameKind.BYTES, key, body)


def until(condition):
    while not (result := condition()):
        time.sleep(0.002)
    return result


def test_a_payload_arrives_whether_it_is_put_or_wanted_first_and_is_then_freed(ends):
    sender = ends.sender()
    receiver = ends.receiver(sender.address)
    assert receiver.take("late é") is None
    sender.put(payload("early", b""))
    assert receiver.take("early", LONG) == payload("early", b"")
    sender.put(payload("late é"))
    assert until(lambda: receiver.take("late é")) == payload("late é")
    until(lambda: not sender.held_keys())


def test_receivers_that_share_a_sender_get_only_their_own(ends):
    sender = ends.sender()
    receivers = {key: ends.receiver(sender.address) for key in "abc"}
    for key in "abcd":
        sender.put(payload(key, key.encode()))
    assert [receiver.take(key, LONG).body for key, receiver in receivers.items()] == [b"a", b"b", b"c"]
    until(lambda: sender.held_keys() == ["d"])


def test_a_large_payload_takes_one_buffer_on_its_way(ends):
    sender = ends.sender()
    body = os.urandom(1 << 20) * 16
    tracemalloc.start()
    try:
        sender.put(payload("kv", body))
        received = ends.receiver(sender.address).take("kv", LONG)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert received.body == body
    assert peak < 1.1 * len(body)


def test_asking_does_not_wait_for_a_peer_that_is_silent(ends):
    listener = ends.listener()
    receiver = ends.receiver(listener.getsockname())
    keys = [f"{n:01000}" for n in range(10_000)]  # More than the kernel buffers.
    assert receiver.take(keys[0]) is None
    _, link = ends.accept(listener)
    assert link.receive() == PayloadFrame(FrameKind.WANT, keys[0])
    assert not any(map(receiver.take, keys))


def test_a_receiver_that_reads_nothing_holds_up_no_other(ends):
    sender = ends.sender()
    ends.keep(protocol.dial(sender.address, ends.membership, 0)).send(PayloadFrame(FrameKind.WANT, "large"))
    sender.put(payload("large", bytes(32 << 20)))
    receiver = ends.receiver(sender.address)
    for key in "ab":
        sender.put(payload(key))
        assert receiver.take(key, LONG) == payload(key)


def test_a_connection_that_breaks_within_a_payload_is_reported_and_the_payload_is_asked_for_again(
    ends, caplog
):
    listener = ends.listener()
    receiver = ends.receiver(listener.getsockname())
    receiver.expect("a")
    connection, link = ends.accept(listener)
    assert link.receive() == PayloadFrame(FrameKind.WANT, "a")
    connection.sendall(protocol._HEADER.pack(FrameKind.BYTES, 1, 4) + b"abo")
    link.close()
    _, link = ends.accept(listener)
    assert link.receive() == PayloadFrame(FrameKind.WANT, "a")
    link.send(payload("a"))
    assert receiver.take("a", LONG) == payload("a")
    assert link.receive() == PayloadFrame(FrameKind.TAKEN, "a")
    assert "the peer closed the connection" in caplog.text
    assert receiver.connection_error is None


def test_a_payload_in_transit_is_awaited_beyond_the_time_given(ends):
    listener = ends.listener()
    receiver = ends.receiver(listener.getsockname())
    receiver.expect("a")
    connection, _ = ends.accept(listener)
    connection.sendall(protocol._HEADER.pack(FrameKind.BYTES, 1, 4) + b"abo")
    until(lambda: receiver._key_in_transit)
    assert receiver.take("a") is None
    with ThreadPoolExecutor() as pool:
        taking = pool.submit(receiver.take, "a", 1e-9)
        with pytest.raises(TimeoutError):
            taking.result(0.05)
        connection.sendall(b"dy")
        assert taking.result() == payload("a")


def test_a_sender_that_starts_late_is_found_and_reported_only_when_it_is_very_late(ends, caplog):
    address = ends.refusing()
    receiver = ends.receiver(address)
    receiver.expect("a")
    until(lambda: receiver.connection_error)
    assert receiver.take("a") is None
    assert not caplog.records
    ends.clock.now += LOG_INTERVAL_SECONDS
    until(lambda: caplog.records)
    ends.sender(address).put(payload("a"))
    assert receiver.take("a", LONG) == payload("a")
    (record,) = caplog.records
    assert record.levelname == "ERROR"
    assert f"No connection to stage 0 at {HOST}:{address[1]}" in record.message


@pytest.mark.parametrize(
    ("cell", "token", "stage_id"), [("other", "secret", 0), ("cell", "other", 0), ("cell", "secret", 1)]
)
def test_both_ends_reject_a_peer_that_does_not_belong(ends, tmp_path, caplog, cell, token, stage_id):
    sender = ends.sender()
    sender.put(payload("a"))
    (tmp_path / "theirs").write_text(token)
    receiver = ends.keep(PayloadReceiver(sender.address, Membership(cell, tmp_path / "theirs"), stage_id))
    receiver.expect("a")
    until(lambda: "rejected 127.0.0.1" in caplog.text and "No connection" in caplog.text)
    assert "another token, or belongs to another cell or stage" in receiver.connection_error
    assert receiver.take("a") is None
    assert sender.held_keys() == ["a"]


def test_a_port_that_speaks_another_protocol_is_named_as_such(ends):
    listener = ends.listener()
    with ThreadPoolExecutor() as pool:
        dialing = pool.submit(protocol.dial, listener.getsockname(), ends.membership, 0)
        ends.keep(listener.accept()[0]).sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        with pytest.raises(HandshakeError, match="not this version of Omnistage's connector"):
            dialing.result()


def test_a_sender_leaves_the_hosts_other_addresses_alone_and_names_a_port_that_is_taken(ends):
    _, port = ends.sender().address
    assert ends.sender(("127.0.0.2", port)).address == ("127.0.0.2", port)
    with pytest.raises(OSError, match=f"cannot listen on {HOST}:{port}.*change zmq_port"):
        ends.sender((HOST, port))


def test_what_nobody_asks_for_any_more_is_withdrawn_and_can_still_be_had(ends):
    listener = ends.listener()
    receiver = ends.receiver(listener.getsockname())
    receiver.expect("stale")
    _, link = ends.accept(listener)
    assert link.receive() == PayloadFrame(FrameKind.WANT, "stale")
    ends.clock.now += FORGET_SECONDS
    receiver.expect("abandoned")
    receiver.abandon("abandoned")
    receiver.expect("stale")
    assert [link.receive()[:2] for _ in range(4)] == [
        (FrameKind.UNWANT, "stale"),
        (FrameKind.WANT, "abandoned"),
        (FrameKind.UNWANT, "abandoned"),
        (FrameKind.WANT, "stale"),
    ]


def test_a_payload_that_was_sent_but_never_taken_stays_with_the_sender(ends):
    sender = ends.sender()
    sender.put(payload("a"))
    link = protocol.dial(sender.address, ends.membership, 0)
    link.send(PayloadFrame(FrameKind.WANT, "a"))
    assert link.receive() == payload("a")
    link.close()
    assert ends.receiver(sender.address).take("a", LONG) == payload("a")


def test_the_oldest_payload_is_evicted_and_its_receiver_is_told_once(ends, caplog):
    sender = ends.sender(max_bytes=8)
    for key in "abbc":
        sender.put(payload(key))
    assert sender.held_keys() == ["b", "c"]
    assert "Dropped 1 unclaimed payloads, from a on" in caplog.text
    receiver = ends.receiver(sender.address)
    with pytest.raises(PayloadGoneError, match=r"a was dropped by stage 0 .* max_held_bytes=8"):
        receiver.take("a", LONG)
    assert receiver.take("a") is None


def test_a_payload_beyond_the_bound_is_rejected_and_costs_no_other_its_place(ends):
    sender = ends.sender(max_bytes=8)
    sender.put(payload("a"))
    with pytest.raises(ValueError, match=r"takes 9 bytes.*Raise max_held_bytes"):
        sender.put(payload("b", bytes(9)))
    assert sender.held_keys() == ["a"]


def test_an_idle_sender_drops_payloads_by_age(ends, monkeypatch):
    monkeypatch.setattr("omnistage_runtime.vllm_omni.plugin.connector.sender._EXPIRY_INTERVAL_SECONDS", 0.002)
    sender = ends.sender()
    sender.put(payload("old"))
    ends.clock.now += 60
    sender.put(payload("young"))
    ends.clock.now += 60
    until(lambda: sender.held_keys() == ["young"])
    with pytest.raises(PayloadGoneError, match="max_held_seconds=100"):
        ends.receiver(sender.address).take("old", LONG)


def test_by_default_a_payload_outlasts_twenty_videos_of_a_quarter_of_an_hour():
    now = 0
    buffer = PayloadBuffer(max_bytes=1 << 20, max_seconds=MAX_HELD_SECONDS, clock=lambda: now)
    buffer.add(payload("last in the queue"))
    now += 20 * 15 * 60
    buffer.expire()
    assert buffer.keys() == ["last in the queue"]
