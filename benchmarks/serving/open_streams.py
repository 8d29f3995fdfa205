"""What an open stream costs, at two chunks a second through three stages that do no work

Python seldom returns memory, so each reading has a pipeline of its own. It is taken once every stream is
open, over the gateway and all of the stages, and less what they used with none.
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
INTERVAL, OPENING_SECONDS, WATCHED_SECONDS = 0.5, 4, 5
GATEWAY_MIB = 200
MEMORY, CPU, GATEWAY = "KiB for each stream", "CPU for each stream, ms/s", "gateway, MiB"


class Use(NamedTuple):
    resident: int
    cores: float


def measure() -> Iterator[Json]:
    readings = comparison.alternate({comparison.streams(count): count for count in COUNTS}, ROUNDS, _turn)
    goals = {MEMORY: Goal("at most", 1), CPU: Goal("at most", 1), GATEWAY: None}
    *each_stream, gateway = comparison.rows("open", readings, goals)
    yield from each_stream
    most = gateway[comparison.streams(COUNTS[0])].most
    yield gateway | {"Measure": f"{GATEWAY}, to be under {GATEWAY_MIB}", "Met": most < GATEWAY_MIB}


def _turn(count: int, _: int) -> comparison.Measurement:
    with servers.omnistage(noop_engines.manifest()) as server:
        return uvloop.run(_hold_open(server, count))


async def _hold_open(server: servers.Server, count: int) -> comparison.Measurement:
    url, processes = f"{server.url}/audio/speech", server.command.family()
    await clients.ask_all(url, [noop_engines.request(2)], 0)
    idle = await _watch(processes, 2)
    length = round((OPENING_SECONDS + WATCHED_SECONDS + 2) / INTERVAL)
    requests = [noop_engines.request(length, INTERVAL)] * count
    asking = asyncio.create_task(clients.ask_all(url, requests, OPENING_SECONDS))
    await asyncio.sleep(OPENING_SECONDS + 1)
    began, busy = time.monotonic(), await _watch(processes, WATCHED_SECONDS)
    gateway = psutil.Process(server.command.process.pid).memory_info().rss
    for answer in await asking:
        noop_engines.timings(answer, length)
        if not answer.pieces[0][0] < began < answer.pieces[-1][0] - WATCHED_SECONDS:
            raise RuntimeError("A stream was not open for all of the time that was watched")
    return {
        MEMORY: (busy.resident - idle.resident) / count / 2**10,
        CPU: 1000 * (busy.cores - idle.cores) / count,
        GATEWAY: gateway / 2**20,
    }


async def _watch(processes: list[Any], seconds: float) -> Use:
    def spent() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in processes)

    before = spent()
    await asyncio.sleep(seconds)
    return Use(sum(each.memory_info().rss for each in processes), (spent() - before) / seconds)
