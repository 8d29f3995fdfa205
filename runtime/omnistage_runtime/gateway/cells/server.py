"""For `omnistage run`, until it calls `server.serve`."""

import socket

from omnistage_api import wiring
from omnistage_runtime.gateway import server
from omnistage_runtime.gateway.cells.backend import CellBackend
from omnistage_runtime.gateway.cells.fleet import Fleet
from omnistage_runtime.gateway.options import Options


async def serve_until_cancelled(
    graph: wiring.Graph, fleet: Fleet, options: Options, listener: socket.socket, drain_seconds: float
) -> None:
    await server.serve(CellBackend(graph, fleet), options, listener, drain_seconds)
