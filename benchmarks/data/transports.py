"""Each way to move a tensor, as a function that both processes of a trial run."""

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

_TICKET = messages.AttemptId("0" * 32, 1)
# Collecting what upstream's network connectors leave behind can wait for ever in ZeroMQ.
_KEPT: list[object] = []


def omnistage(name: str, trial: Peer) -> None:
    """Through Outlet and Inbox, with credits and metrics, as between two stages."""
    with tempfile.NamedTemporaryFile() as token:
        uvloop.run(_omnistage(name, trial, handshake.Membership("bench", Path(token.name))))


async def _omnistage(name: str, trial: Peer, membership: handshake.Membership) -> None:
    connector, _ = native_connectors.split_extra({"name": name})
    if trial.leads:
        await _converse(await endpoints.dial(trial.pipe.recv(), membership, 1, connector), trial)
        return
    links: asyncio.Queue[Connection] = asyncio.Queue()
    async with endpoints.listening(
        messages.Address(HOST, 0), membership, 1, [connector], links.put_nowait
    ) as port:
        trial.pipe.send(messages.Address(HOST, port))
        await _converse(await links.get(), trial)


async def _converse(connection: Connection, trial: Peer) -> None:
    async def read() -> None:
        async for frame in connection.receive():
            inbox.deliver(connection, frame)
        inbox.connection_closed(connection)

    inbox = streams.StreamReceiver(_TICKET, [int(trial.leads)])
    reading, arrivals = asyncio.create_task(read()), inbox.chunks()
    with streams.StreamSender(connection, _TICKET, int(not trial.leads)) as outlet:
        if trial.leads:
            for _ in trial.trips():
                await outlet.send(Chunk(tensors={"x": trial.payload}))
                await anext(arrivals)
            outlet.end()
        else:
            async for _, chunk in arrivals:
                trial.check(chunk.tensors["x"])
                await outlet.send(chunk if trial.echoes else Chunk())
    reading.cancel()


def upstream(name: str, trial: Peer) -> None:
    """At its best: a bare tensor takes its fast path, and a pipe brings its metadata, so nothing polls."""
    sender, receiver = _upstream_ends(name, trial)
    _KEPT.extend((sender, receiver))
    payload = torch.from_numpy(trial.payload)

    def put(key: str, tensor: Any) -> None:
        stored, _, metadata = sender.put("0", "1", key, tensor)
        assert stored
        trial.pipe.send((key, metadata))

    def get(key: str, metadata: Any) -> Any:
        # NIXL's gives up after 10 ms, and expects to be asked again.
        while (found := receiver.get("0", "1", key, metadata)) is None:
            pass
        return found[0]

    def tensor_in(held: Any) -> Any:
        return held if isinstance(held, torch.Tensor) else held.as_tensor(payload.dtype, payload.shape)

    def release(held: Any) -> None:
        if hasattr(held, "release"):
            held.release()

    if trial.leads:
        for number in trial.trips():
            put(f"bench_{number}", payload)
            if reply := trial.pipe.recv():
                release(get(*reply))
        trial.pipe.send(None)
        return
    for key, metadata in iter(trial.pipe.recv, None):
        trial.check(tensor := tensor_in(held := get(key, metadata)))
        if trial.echoes:
            put(f"{key}_back", tensor)
        else:
            trial.pipe.send(None)
        release(held)


def _upstream_ends(name: str, trial: Peer) -> tuple[Any, Any]:
    kind = getattr(omni_connectors, name)
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    common = {"host": HOST, "protocol": "tcp", "memory_pool_size": 256 << 20}
    sender = kind(common | {"role": "sender", "zmq_port": port})
    trial.pipe.send(port)
    return sender, kind(
        common | {"role": "receiver", "sender_host": HOST, "sender_zmq_port": trial.pipe.recv()}
    )


def uvloop_echo(trial: Peer) -> None:
    uvloop.run(_echo(trial))


async def _echo(trial: Peer) -> None:
    reader, writer = await asyncio.open_connection(sock=_connected(trial))
    data = trial.payload.tobytes()
    if trial.leads:
        for _ in trial.trips():
            writer.write(data)
            await reader.readexactly(len(data))
    else:
        while data := await reader.read(1 << 16):
            writer.write(data)
    writer.close()


def raw_socket(trial: Peer) -> None:
    """Blocking calls, from one buffer into another that is used again."""
    with _connected(trial) as connection:
        if trial.leads:
            for _ in trial.trips():
                connection.sendall(trial.payload.data)
                connection.recv(1)
            return
        room = np.empty_like(trial.payload)
        while connection.recv_into(room.data, room.nbytes, socket.MSG_WAITALL):
            trial.check(room)
            connection.sendall(b".")


def memory_copy(trial: Peer) -> None:
    room = np.empty_like(trial.payload)
    for _ in trial.trips() if trial.leads else ():
        np.copyto(room, trial.payload)


def _connected(trial: Peer) -> socket.socket:
    if trial.leads:
        connection = socket.create_connection(trial.pipe.recv())
    else:
        with socket.create_server((HOST, 0)) as listener:
            trial.pipe.send(listener.getsockname())
            connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection
