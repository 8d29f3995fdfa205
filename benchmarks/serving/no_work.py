"""Three stages that do no work, and chunks of 2 KB, compared with the same on Ray Serve

At full speed, the delay shows only the length of the queues. So it is measured separately, at a rate that
both sides can sustain: half of the slower side's throughput, and no faster than the audio plays.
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
# The chunks in each stream, by the number of streams. They exceed a credit window, so backpressure applies.
UNTHROTTLED_CHUNKS = {1: 5000, 256: 200}
OPENING_SECONDS = 2
PACED_SECONDS = 6
SPEED = "chunks/s"
DELAY = "p99 delay, ms"


def measure() -> Iterator[Json]:
    with servers.omnistage(noop_engines.manifest()) as ours, servers.ray(noop_engines.manifest()) as theirs:
        sides = {servers.OURS: ours, servers.RAY: theirs}
        for count, length in UNTHROTTLED_CHUNKS.items():
            unthrottled = comparison.alternate(sides, ROUNDS, functools.partial(_throughput, count, length))
            yield from comparison.rows(comparison.streams(count), unthrottled, {SPEED: Goal("at least", 5)})
            slower = min(map(_median_speed, unthrottled.values()))
            interval = max(2 * count / slower, noop_engines.SAMPLES / noop_engines.RATE)
            paced = comparison.alternate(sides, ROUNDS, functools.partial(_delay, count, interval))
            work = f"{comparison.streams(count)}, {count / interval:,.0f} chunks/s"
            yield from comparison.rows(work, paced, {DELAY: Goal("at most", 0.2)})


def _median_speed(measurements: list[comparison.Measurement]) -> float:
    return statistics.median(measurement[SPEED] for measurement in measurements)


def _throughput(count: int, length: int, server: servers.Server, _: int) -> comparison.Measurement:
    responses = clients.send(f"{server.url}/audio/speech", [noop_engines.request(length)] * count)
    return {
        SPEED: sum(len(noop_engines.timings(response, length).made) for response in responses)
        / clients.elapsed_seconds(responses)
    }


def _delay(count: int, interval: float, server: servers.Server, _: int) -> comparison.Measurement:
    """Measure the p99 delay of the chunks that were made while every stream was open."""
    length = round(PACED_SECONDS / interval)
    responses = clients.send(
        f"{server.url}/audio/speech", [noop_engines.request(length, interval)] * count, OPENING_SECONDS
    )
    timings = [noop_engines.timings(response, length) for response in responses]
    made, arrived = np.array(timings).swapaxes(0, 1)
    counted = (made >= made[:, 0].max()) & (made <= made[:, -1].min())
    return {DELAY: 1000 * float(np.percentile((arrived - made)[counted], 99))}
