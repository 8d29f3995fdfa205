"""Runs the native gateway's HTTP server, in a pod or beside local stages."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

import uvicorn

from omnistage_runtime.gateway import app, discovery, drain, monitor, protocol, reachability, replies
from omnistage_runtime.gateway.door import Door
from omnistage_runtime.gateway.options import Options
from omnistage_runtime.gateway.replicas import Replicas


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    def stop_listening(self) -> None:
        for each in self.servers if self.started else ():
            each.close()


async def serve_until_cancelled(
    replicas: Replicas,
    options: Options,
    listener: socket.socket,
    drain_seconds: float = 1,
    monitored: socket.socket | None = None,
    watcher: discovery.Watcher | None = None,
) -> None:
    """Serve. Once cancelled, give open requests `drain_seconds` to finish."""
    door = Door(options)
    config = uvicorn.Config(
        app.create(replicas, options, door),
        http=protocol.Http,
        h11_max_incomplete_event_size=protocol.MAX_HEAD_BYTES,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        timeout_keep_alive=replies.KEEP_ALIVE_SECONDS,
    )
    # Connections inherit this. asyncio sets it only if the listener was made with an explicit protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    server = _Server(config)
    tracker = reachability.Tracker(replicas.faults, watcher)
    async with monitor.serving(
        monitored, lambda: door.load(replicas.wanted()), tracker, lambda: app.page(replicas)
    ):
        serving = asyncio.create_task(server.serve([listener]))
        try:
            await asyncio.shield(serving)
        finally:
            try:
                await _stop(server, door, drain_seconds, options.linger_seconds)
                await serving
            finally:
                serving.cancel()


async def _stop(server: _Server, door: Door, seconds: float, linger: float) -> None:
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    await drain.wait(
        door, seconds, linger, server.stop_listening, lambda: len(server.server_state.connections)
    )
    # The end of an answer may still be on its way to a slow client.
    server.config.timeout_graceful_shutdown = max(int(deadline - clock()), drain.LAST_SECONDS)
    server.should_exit = True
