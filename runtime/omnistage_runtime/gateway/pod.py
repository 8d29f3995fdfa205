"""The entry point of a gateway pod, which serves the stages or cells behind a Service until SIGTERM."""

import asyncio
import signal
import socket
from collections.abc import Coroutine
from pathlib import Path
from typing import NamedTuple

import uvloop

from omnistage_api import Json, wiring
from omnistage_runtime.connectors import handshake
from omnistage_runtime.gateway import drain, server
from omnistage_runtime.gateway.common import discovery, endpoint_slices
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http import listeners
from omnistage_runtime.gateway.native import stage_endpoints
from omnistage_runtime.gateway.native.pool import ReplicaPool
from omnistage_runtime.process import init, tuning


class GatewayConfig(NamedTuple):
    """The arguments that tell a gateway which revision it serves, and how long it waits."""

    directory: Path
    """The mounted directory that holds the stage graph and the pipeline token."""
    revision: str
    service: str
    """The headless Service of this revision's stages or cells."""
    peers: str | None
    """A label selector for the EndpointSlices of all revisions, whose pods may still hold video jobs."""
    drain_seconds: int
    wake_seconds: int | None
    """How long a request waits for a cold start. None if the pipeline never scales to zero."""


def run(config: GatewayConfig, options: GatewayOptions) -> None:
    """Run the gateway until it has received SIGTERM and has drained."""
    graph = wiring.Graph.model_validate_json((config.directory / wiring.GRAPH_FILE).read_bytes())
    tuning.raise_fd_limit()
    watcher = discovery.in_pod(config.peers or f"{endpoint_slices.SERVICE_LABEL}={config.service}")
    options = options._replace(linger_seconds=drain.linger_seconds(config.drain_seconds))
    serve = _serve_stages if graph.runtime == "native" else _serve_cells
    uvloop.run(serve(graph, config, options, watcher))


async def _serve_stages(
    graph: wiring.Graph,
    config: GatewayConfig,
    options: GatewayOptions,
    watcher: discovery.EndpointSliceWatcher,
) -> None:
    # Imported here so that a gateway for cells does not load the audio codecs.
    from omnistage_runtime.gateway.native.backend import NativeBackend

    def update(slices: list[Json]) -> None:
        replicas.update(
            stage_endpoints.from_slices(slices, config.revision),
            endpoint_slices.is_asleep(slices, config.service),
        )

    membership = handshake.Membership(config.revision, config.directory / wiring.TOKEN_FILE)
    replicas = ReplicaPool(graph, membership, config.wake_seconds)
    api_listener, admin_listener = _listeners()
    serve = server.serve(
        NativeBackend(replicas), options, api_listener, config.drain_seconds, admin_listener, watcher
    )
    async with replicas.connecting():
        await _run_until_sigterm(serve, watcher.follow(update))


async def _serve_cells(
    graph: wiring.Graph,
    config: GatewayConfig,
    options: GatewayOptions,
    watcher: discovery.EndpointSliceWatcher,
) -> None:
    # Imported here because it registers metrics, which a native gateway must not show.
    from omnistage_runtime.gateway.proxy import heads, pool
    from omnistage_runtime.gateway.proxy.backend import CellBackend

    def update(slices: list[Json]) -> None:
        cells.update(
            heads.from_slices(slices, config.service), endpoint_slices.is_asleep(slices, config.service)
        )

    api_listener, admin_listener = _listeners()
    async with pool.CellPool(config.directory / wiring.TOKEN_FILE, config.wake_seconds) as cells:
        serve = server.serve(
            CellBackend(graph, cells), options, api_listener, config.drain_seconds, admin_listener, watcher
        )
        await _run_until_sigterm(serve, watcher.follow(update))


async def _run_until_sigterm(serve: Coroutine[None, None, None], follow: Coroutine[None, None, None]) -> None:
    """Run the server and discovery. Discovery continues during the drain, to notice lost pods."""
    tuning.freeze_gc()
    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(follow)
        serving = tasks.create_task(serve)
        serving.add_done_callback(lambda _: following.cancel())
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTERM, lambda: serving.cancelling() or serving.cancel()
        )
        init.unblock_stop_signals()


def _listeners() -> tuple[socket.socket, socket.socket]:
    return listeners.listen(wiring.GATEWAY_PORT), listeners.listen(wiring.GATEWAY_METRICS_PORT)
