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
# Streams, the chunks of each, and the seconds between those.
LOADS = {
    "1 stream, flooding": (1, 20_000, 0),
    "256 streams, flooding": (256, no_work.FLOODS[256], 0),
    "256 streams of one chunk": (256, 1, 0),
    "1 stream, 50 chunks/s": (1, 200, 0.02),
}


def measure() -> Iterator[Json]:
    with servers.omnistage(noop_engines.manifest()) as server:
        processes = sorted(server.command.family(), key=lambda each: each.pid)
        for load, (count, length, interval) in LOADS.items():
            spent = [_spent(processes)]
            for _ in range(ROUNDS):
                clients.ask(f"{server.url}/audio/speech", [noop_engines.request(length, interval)] * count)
                spent.append(_spent(processes))
            each_chunk = np.diff(spent, axis=0).T * 1e6 / (count * length)
            yield {"Load": load} | dict(zip(PROCESSES, map(Spread.of, each_chunk), strict=True))


def _spent(processes: list[Any]) -> NDArray[np.float64]:
    return np.array([sum(each.cpu_times()[:2]) for each in processes])
