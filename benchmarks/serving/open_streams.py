"""What an open stream costs, at two chunks a second through three stages that do no work

Python seldom returns memory, so each measurement starts a new pipeline. It is taken once every stream is
open. It is the sum over the gateway and all stages, minus what they used with no stream.
"""

import asyncio
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import psutil
import uvloop

from benchmarks import comparison
from benchmarks.figures import Goal
from benchmarks.serving import clients, noop_engines, servers
from omnistage_api import Json

COUNTS = 1000, 100
ROUNDS = 2
INTERVAL = 0.5
OPENING_SECONDS = 4
WATCHED_SECONDS = 5
GATEWAY_MIB = 200
MEMORY = "KiB for each stream"
CPU = "CPU for each stream, ms/s"
GATEWAY = "gateway, MiB"


class Usage(NamedTuple):
    """The resident bytes and the CPU cores that some processes use."""

    resident: int
    cores: float


def measure() -> Iterator[Json]:
    measurements = comparison.alternate(
        {comparison.streams(count): count for count in COUNTS}, ROUNDS, _run_round
    )
    goals = {MEMORY: Goal("at most", 1), CPU: Goal("at most", 1), GATEWAY: None}
    *per_stream, gateway = comparison.rows("open", measurements, goals)
    yield from per_stream
    most = gateway[comparison.streams(COUNTS[0])].most
    yield gateway | {"Measure": f"{GATEWAY}, to be under {GATEWAY_MIB}", "Met": most < GATEWAY_MIB}


def _run_round(count: int, _: int) -> comparison.Measurement:
    with servers.omnistage(noop_engines.manifest()) as server:
        return uvloop.run(_hold_open(server, count))


async def _hold_open(server: servers.Server, count: int) -> comparison.Measurement:
    url = f"{server.url}/audio/speech"
    processes = server.command.family()
    await clients.send_all(url, [noop_engines.request(2)], 0)
    idle = await _watch(processes, 2)
    length = round((OPENING_SECONDS + WATCHED_SECONDS + 2) / INTERVAL)
    requests = [noop_engines.request(length, INTERVAL)] * count
    sending = asyncio.create_task(clients.send_all(url, requests, OPENING_SECONDS))
    await asyncio.sleep(OPENING_SECONDS + 1)
    began = time.monotonic()
    busy = await _watch(processes, WATCHED_SECONDS)
    gateway = psutil.Process(server.command.process.pid).memory_info().rss
    for response in await sending:
        noop_engines.timings(response, length)
        if not response.pieces[0][0] < began < response.pieces[-1][0] - WATCHED_SECONDS:
            raise RuntimeError("A stream was not open for all of the time that was watched")
    return {
        MEMORY: (busy.resident - idle.resident) / count / 2**10,
        CPU: 1000 * (busy.cores - idle.cores) / count,
        GATEWAY: gateway / 2**20,
    }


async def _watch(processes: list[Any], seconds: float) -> Usage:
    def spent() -> float:
        return sum(servers.cpu_seconds(process) for process in processes)

    before = spent()
    await asyncio.sleep(seconds)
    return Usage(sum(process.memory_info().rss for process in processes), (spent() - before) / seconds)
