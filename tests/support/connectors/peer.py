"""A sending stage as a process, which a test can kill or freeze. It sends large chunks for ever."""

import itertools
import sys
from pathlib import Path

import uvloop

from omnistage_runtime.connectors import connection, handshake, messages
from tests.support.connectors import rig


async def main(name, port, token_file, beat_seconds):
    connection.HEARTBEAT_SECONDS = float(beat_seconds)
    edge = rig.Edge(handshake.Membership("r1", Path(token_file)), rig.named(name))
    dialled = await edge.dial(messages.Address(rig.HOST, int(port)))
    await rig.send(dialled, "a", (rig.filled(8 << 20, n % 256) for n in itertools.count(1)))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
