"""Three stages that do no work, and chunks of 2 KB, beside the same on Ray Serve

Under a flood, delay is only the length of the queues. So it is measured apart, at a pace that both sides can
keep: half of what the slower one carried, and no faster than the sound plays.
"""

import functools
import statistics
from collections.abc import Iterator

import numpy as np

from benchmarks import comparison
from benchmarks.figures import Goal
from benchmarks.serving import clients, noop_engines, servers
from omnistage_api import Json

ROUNDS = 4
# How many chunks each stream of a flood has: more than a link's window holds, so that credits count.
FLOODS = {1: 5000, 256: 200}
OPENING_SECONDS, PACED_SECONDS = 2, 6
SPEED, DELAY = "chunks/s", "p99 delay, ms"


def measure() -> Iterator[Json]:
    with servers.omnistage(noop_engines.manifest()) as ours, servers.ray(noop_engines.manifest()) as theirs:
        sides = {servers.OURS: ours, servers.RAY: theirs}
        for count, length in FLOODS.items():
            floods = comparison.alternate(sides, ROUNDS, functools.partial(_flood, count, length))
            yield from comparison.rows(comparison.streams(count), floods, {SPEED: Goal("at least", 5)})
            slower = min(statistics.median(each[SPEED] for each in side) for side in floods.values())
            interval = max(2 * count / slower, noop_engines.SAMPLES / noop_engines.RATE)
            paced = comparison.alternate(sides, ROUNDS, functools.partial(_paced, count, interval))
            work = f"{comparison.streams(count)}, {count / interval:,.0f} chunks/s"
            yield from comparison.rows(work, paced, {DELAY: Goal("at most", 0.2)})


def _flood(count: int, length: int, server: servers.Server, _: int) -> comparison.Measurement:
    answers = clients.ask(f"{server.url}/audio/speech", [noop_engines.request(length)] * count)
    return {
        SPEED: sum(len(noop_engines.timings(each, length).made) for each in answers)
        / clients.seconds(answers)
    }


def _paced(count: int, interval: float, server: servers.Server, _: int) -> comparison.Measurement:
    """Only chunks that were made while every stream was open are counted."""
    length = round(PACED_SECONDS / interval)
    answers = clients.ask(
        f"{server.url}/audio/speech", [noop_engines.request(length, interval)] * count, OPENING_SECONDS
    )
    timings = [noop_engines.timings(each, length) for each in answers]
    made, arrived = np.array(timings).swapaxes(0, 1)
    counted = (made >= made[:, 0].max()) & (made <= made[:, -1].min())
    return {DELAY: 1000 * float(np.percentile((arrived - made)[counted], 99))}
