"""Runs the gateway's HTTP server, in a pod or beside local stages."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

import uvicorn

from omnistage_api import wiring
from omnistage_runtime.connectors import handshake
from omnistage_runtime.gateway import app, discovery
from omnistage_runtime.gateway.replicas import Replicas

# Longer than the idle time of common load balancers, so that it is they who close a connection.
_KEEP_ALIVE_SECONDS = 75


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


async def serve_until_cancelled(replicas: Replicas, listener: socket.socket, drain_seconds: int = 1) -> None:
    """Serve. Once cancelled, take no new connection, and give open requests `drain_seconds` to finish."""
    config = uvicorn.Config(
        app.create(replicas),
        lifespan="off",
        log_config=None,
        access_log=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving


def run_in_pod(config: Path, revision: str, service: str) -> None:
    """Serve the stages behind a headless Service until SIGTERM."""
    graph = wiring.Graph.model_validate_json((config / wiring.GRAPH_FILE).read_bytes())
    watcher = discovery.Watcher(service)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    listener = socket.create_server(("", wiring.GATEWAY_PORT), family=family, dualstack_ipv6=both)

    async def main() -> None:
        replicas = Replicas(graph, handshake.Membership(revision, config / wiring.TOKEN_FILE))
        async with replicas.connecting(), asyncio.TaskGroup() as tasks:
            following = tasks.create_task(watcher.follow(replicas.update))
            serving = tasks.create_task(serve_until_cancelled(replicas, listener, wiring.DRAIN_SECONDS))
            serving.add_done_callback(lambda _: following.cancel())
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)

    asyncio.run(main())
