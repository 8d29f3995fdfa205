"""A gateway in its pod: it serves the stages or cells behind a headless Service until SIGTERM."""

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

    config: Path
    revision: str
    service: str
    peers: str | None
    """Selects the EndpointSlices of every revision, whose pods may hold jobs that clients ask about."""
    drain_seconds: int
    wake_seconds: int | None


def run(post: GatewayConfig, options: GatewayOptions) -> None:
    graph = wiring.Graph.model_validate_json((post.config / wiring.GRAPH_FILE).read_bytes())
    tuning.raise_fd_limit()
    watcher = discovery.in_pod(post.peers or f"{endpoint_slices.SERVICE_LABEL}={post.service}")
    options = options._replace(linger_seconds=drain.linger_seconds(post.drain_seconds))
    serve = _serve_stages if graph.runtime == "native" else _serve_cells
    uvloop.run(serve(graph, post, options, watcher))


async def _serve_stages(
    graph: wiring.Graph, post: GatewayConfig, options: GatewayOptions, watcher: discovery.EndpointSliceWatcher
) -> None:
    # Imported here so that a gateway for cells does not load the audio codecs.
    from omnistage_runtime.gateway.native.backend import NativeBackend

    def update(slices: list[Json]) -> None:
        replicas.update(
            stage_endpoints.from_slices(slices, post.revision),
            endpoint_slices.is_asleep(slices, post.service),
        )

    membership = handshake.Membership(post.revision, post.config / wiring.TOKEN_FILE)
    replicas, (api, admin_listener) = ReplicaPool(graph, membership, post.wake_seconds), _listeners()
    serve = server.serve(NativeBackend(replicas), options, api, post.drain_seconds, admin_listener, watcher)
    async with replicas.connecting():
        await _until_sigterm(serve, watcher.follow(update))


async def _serve_cells(
    graph: wiring.Graph, post: GatewayConfig, options: GatewayOptions, watcher: discovery.EndpointSliceWatcher
) -> None:
    # Imported here because it registers metrics, which a native gateway must not show.
    from omnistage_runtime.gateway.proxy import heads, pool
    from omnistage_runtime.gateway.proxy.backend import CellBackend

    def update(slices: list[Json]) -> None:
        cells.update(heads.from_slices(slices, post.service), endpoint_slices.is_asleep(slices, post.service))

    api, admin_listener = _listeners()
    async with pool.CellPool(post.config / wiring.TOKEN_FILE, post.wake_seconds) as cells:
        serve = server.serve(
            CellBackend(graph, cells), options, api, post.drain_seconds, admin_listener, watcher
        )
        await _until_sigterm(serve, watcher.follow(update))


async def _until_sigterm(serve: Coroutine[None, None, None], follow: Coroutine[None, None, None]) -> None:
    """Discovery goes on during the drain, which may have to learn that a pod has gone."""
    tuning.freeze_gc()
    async with asyncio.TaskGroup() as tasks:
        following, serving = tasks.create_task(follow), tasks.create_task(serve)
        serving.add_done_callback(lambda _: following.cancel())
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTERM, lambda: serving.cancelling() or serving.cancel()
        )
        init.unblock_stop_signals()


def _listeners() -> tuple[socket.socket, socket.socket]:
    return listeners.listen(wiring.GATEWAY_PORT), listeners.listen(wiring.GATEWAY_METRICS_PORT)
