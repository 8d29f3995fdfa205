"""Each way to move a tensor, as a function that both the sending and the receiving process run."""

import asyncio
import socket
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import uvloop
from vllm_omni.distributed import omni_connectors

from benchmarks.data.peer import HOST, Peer
from omnistage_api.contract import native_connectors
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import endpoints, handshake, messages, streams
from omnistage_runtime.connectors.connection import Connection

_ATTEMPT_ID = messages.AttemptId("0" * 32, 1)
# vLLM-Omni's network connectors are kept alive, because their garbage collection can hang in ZeroMQ.
_KEPT_ALIVE: list[object] = []


def omnistage(name: str, peer: Peer) -> None:
    """Transfer as two stages do: through a stream, with credits and metrics."""
    with tempfile.NamedTemporaryFile() as token:
        uvloop.run(_omnistage(name, peer, handshake.Membership("bench", Path(token.name))))


async def _omnistage(name: str, peer: Peer, membership: handshake.Membership) -> None:
    connector, _ = native_connectors.split_extra({"name": name})
    if peer.is_sender:
        await _exchange(await endpoints.dial(peer.pipe.recv(), membership, 1, connector), peer)
        return
    connections: asyncio.Queue[Connection] = asyncio.Queue()
    async with endpoints.listening(
        messages.Address(HOST, 0), membership, 1, [connector], connections.put_nowait
    ) as port:
        peer.pipe.send(messages.Address(HOST, port))
        await _exchange(await connections.get(), peer)


async def _exchange(connection: Connection, peer: Peer) -> None:
    async def read() -> None:
        async for frame in connection.receive():
            receiver.deliver(connection, frame)
        receiver.connection_closed(connection)

    receiver = streams.StreamReceiver(_ATTEMPT_ID, [int(peer.is_sender)])
    reading = asyncio.create_task(read())
    arrivals = receiver.chunks()
    with streams.StreamSender(connection, _ATTEMPT_ID, int(not peer.is_sender)) as sender:
        if peer.is_sender:
            for _ in peer.timed_transfers():
                await sender.send(Chunk(tensors={"x": peer.payload}))
                await anext(arrivals)
            sender.end()
        else:
            async for _, chunk in arrivals:
                peer.check(chunk.tensors["x"])
                await sender.send(chunk if peer.echoes else Chunk())
    reading.cancel()


def upstream(name: str, peer: Peer) -> None:
    """Transfer with a connector of vLLM-Omni, in its best case.

    A bare tensor takes its fast path, and a pipe brings the metadata, so nothing polls.
    """
    sender, receiver = _upstream_ends(name, peer)
    _KEPT_ALIVE.extend((sender, receiver))
    payload = torch.from_numpy(peer.payload)

    def put(key: str, tensor: Any) -> None:
        stored, _, metadata = sender.put("0", "1", key, tensor)
        assert stored
        peer.pipe.send((key, metadata))

    def get(key: str, metadata: Any) -> Any:
        # NIXL's connector gives up after 10 ms, and expects to be called again.
        while (found := receiver.get("0", "1", key, metadata)) is None:
            pass
        return found[0]

    def tensor_in(received: Any) -> Any:
        return (
            received
            if isinstance(received, torch.Tensor)
            else received.as_tensor(payload.dtype, payload.shape)
        )

    def release(received: Any) -> None:
        if hasattr(received, "release"):
            received.release()

    if peer.is_sender:
        for number in peer.timed_transfers():
            put(f"bench_{number}", payload)
            if reply := peer.pipe.recv():
                release(get(*reply))
        peer.pipe.send(None)
        return
    for key, metadata in iter(peer.pipe.recv, None):
        received = get(key, metadata)
        tensor = tensor_in(received)
        peer.check(tensor)
        if peer.echoes:
            put(f"{key}_back", tensor)
        else:
            peer.pipe.send(None)
        release(received)


def _upstream_ends(name: str, peer: Peer) -> tuple[Any, Any]:
    connector_class = getattr(omni_connectors, name)
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    common = {"host": HOST, "protocol": "tcp", "memory_pool_size": 256 << 20}
    sender = connector_class(common | {"role": "sender", "zmq_port": port})
    peer.pipe.send(port)
    return sender, connector_class(
        common | {"role": "receiver", "sender_host": HOST, "sender_zmq_port": peer.pipe.recv()}
    )


def uvloop_echo(peer: Peer) -> None:
    uvloop.run(_echo(peer))


async def _echo(peer: Peer) -> None:
    reader, writer = await asyncio.open_connection(sock=_connected(peer))
    data = peer.payload.tobytes()
    if peer.is_sender:
        for _ in peer.timed_transfers():
            writer.write(data)
            await reader.readexactly(len(data))
    else:
        while data := await reader.read(1 << 16):
            writer.write(data)
    writer.close()


def raw_socket(peer: Peer) -> None:
    """Transfer with blocking socket calls, into a buffer that is reused."""
    with _connected(peer) as connection:
        if peer.is_sender:
            for _ in peer.timed_transfers():
                connection.sendall(peer.payload.data)
                connection.recv(1)
            return
        buffer = np.empty_like(peer.payload)
        while connection.recv_into(buffer.data, buffer.nbytes, socket.MSG_WAITALL):
            peer.check(buffer)
            connection.sendall(b".")


def memory_copy(peer: Peer) -> None:
    buffer = np.empty_like(peer.payload)
    if not peer.is_sender:
        return
    for _ in peer.timed_transfers():
        np.copyto(buffer, peer.payload)


def _connected(peer: Peer) -> socket.socket:
    if peer.is_sender:
        connection = socket.create_connection(peer.pipe.recv())
    else:
        with socket.create_server((HOST, 0)) as listener:
            peer.pipe.send(listener.getsockname())
            connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection
