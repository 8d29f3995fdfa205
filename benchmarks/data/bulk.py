"""A 64 MiB tensor, until the other process says that it has it"""

from collections.abc import Iterator

from benchmarks.data import contest
from omnistage_api import Json, transports


def measure() -> Iterator[Json]:
    seconds = contest.run("bulk")
    for (maker, name), each in seconds.items():
        yield {
            "whose": maker,
            "what": name,
            "median MiB/s": round(contest.EVENTS["bulk"].size / 2**20 / each),
            "times vLLM-Omni's shared memory": round(
                seconds[contest.UPSTREAM, transports.SHARED_MEMORY] / each, 1
            ),
            "share of a raw socket": f"{seconds[contest.LIMIT, 'raw socket'] / each:.0%}",
        }
