"""A sending stage as a process, which a test can kill or freeze. It sends large chunks for ever."""

import itertools
import sys
from pathlib import Path

import uvloop

from omnistage_runtime.connectors import connection, handshake, messages
from tests.support.connectors import edges


async def main(name, port, token_file, beat_seconds):
    connection.HEARTBEAT_SECONDS = float(beat_seconds)
    edge = edges.Edge(handshake.Membership("r1", Path(token_file)), edges.connector_named(name))
    dialled = await edge.dial(messages.Address(edges.HOST, int(port)))
    await edges.send(dialled, "a", (edges.filled(8 << 20, n % 256) for n in itertools.count(1)))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
