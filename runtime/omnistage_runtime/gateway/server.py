"""Runs the gateway's HTTP server, in a pod or beside local stages."""

import asyncio
import contextlib
import resource
import signal
import socket
from collections.abc import Coroutine, Iterator
from pathlib import Path

import uvicorn
import uvloop

from omnistage_api import wiring
from omnistage_runtime.connectors import handshake
from omnistage_runtime.gateway import discovery, protocol, replies
from omnistage_runtime.gateway.options import Options
from omnistage_runtime.gateway.replicas import Replicas


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


async def serve_until_cancelled(
    replicas: Replicas, options: Options, listener: socket.socket, drain_seconds: int = 1
) -> None:
    """Serve. Once cancelled, take no new connection, and give open requests `drain_seconds` to finish."""
    # Imported here so that a gateway for cells loads neither FastAPI nor the audio codecs.
    from omnistage_runtime.gateway import app

    config = uvicorn.Config(
        app.create(replicas, options),
        http=protocol.Http,
        h11_max_incomplete_event_size=protocol.MAX_HEAD_BYTES,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        timeout_keep_alive=replies.KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )
    # Connections inherit this. asyncio sets it only if the listener was made with an explicit protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving


def run_in_pod(config: Path, revision: str, service: str, peers: str | None, options: Options) -> None:
    """Serve the stages or cells behind a headless Service until SIGTERM.

    `peers` selects the EndpointSlices of every revision, whose pods may hold jobs that clients ask about.
    """
    graph = wiring.Graph.model_validate_json((config / wiring.GRAPH_FILE).read_bytes())
    # A proxied stream takes two descriptors, and some container runtimes start a process with 1,024.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    own = f"{discovery.SERVICE_LABEL}={service}"
    if graph.runtime == "native":
        membership = handshake.Membership(revision, config / wiring.TOKEN_FILE)
        uvloop.run(_serve_stages(graph, options, membership, discovery.Watcher(peers or own)))
    else:
        asyncio.run(_serve_cells(graph, service, discovery.Watcher(peers or own)))


async def _serve_stages(
    graph: wiring.Graph, options: Options, membership: handshake.Membership, watcher: discovery.Watcher
) -> None:
    replicas, listener = Replicas(graph, membership), _listen()
    async with replicas.connecting():
        await _until_sigterm(
            serve_until_cancelled(replicas, options, listener, wiring.DRAIN_SECONDS),
            watcher.follow(lambda slices: replicas.update(discovery.endpoints(slices, membership.revision))),
        )


async def _serve_cells(graph: wiring.Graph, service: str, watcher: discovery.Watcher) -> None:
    # Imported here because it registers metrics, which a native gateway must not show.
    from omnistage_runtime.gateway.cells import fleet, heads, server

    async with fleet.Fleet() as cells:
        await _until_sigterm(
            server.serve_until_cancelled(graph, cells, _listen(), wiring.DRAIN_SECONDS),
            watcher.follow(lambda slices: cells.update(heads.listed(slices, service))),
        )


async def _until_sigterm(serve: Coroutine[None, None, None], follow: Coroutine[None, None, None]) -> None:
    """Discovery goes on during the drain, which may have to learn that a pod has gone."""
    async with asyncio.TaskGroup() as tasks:
        following, serving = tasks.create_task(follow), tasks.create_task(serve)
        serving.add_done_callback(lambda _: following.cancel())
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)


def _listen() -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", wiring.GATEWAY_PORT), family=family, dualstack_ipv6=both)
