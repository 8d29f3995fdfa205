"""Where the time goes in three stages that do no work: microseconds of CPU for each chunk"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.figures import Spread
from benchmarks.serving import clients, no_work, noop_engines, servers
from omnistage_api import Json

ROUNDS = 3
PROCESSES = "Gateway", "First stage", "Second", "Third"
# The number of streams, the chunks in each stream, and the seconds between chunks.
LOADS = {
    "1 stream, unthrottled": (1, 20_000, 0),
    "256 streams, unthrottled": (256, no_work.UNTHROTTLED_CHUNKS[256], 0),
    "256 streams of one chunk": (256, 1, 0),
    "1 stream, 50 chunks/s": (1, 200, 0.02),
}


def measure() -> Iterator[Json]:
    with servers.omnistage(noop_engines.manifest()) as server:
        processes = sorted(server.command.family(), key=lambda process: process.pid)
        for load, (count, length, interval) in LOADS.items():
            spent = [_cpu_seconds(processes)]
            for _ in range(ROUNDS):
                clients.send(f"{server.url}/audio/speech", [noop_engines.request(length, interval)] * count)
                spent.append(_cpu_seconds(processes))
            per_chunk = np.diff(spent, axis=0).T * 1e6 / (count * length)
            yield {"Load": load} | dict(zip(PROCESSES, map(Spread.of, per_chunk), strict=True))


def _cpu_seconds(processes: list[Any]) -> NDArray[np.float64]:
    return np.array([servers.cpu_seconds(process) for process in processes])
