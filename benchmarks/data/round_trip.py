"""A 2 KB tensor, to another process and back"""

from collections.abc import Iterator

from benchmarks.data import contest
from omnistage_api import Json


def measure() -> Iterator[Json]:
    seconds = contest.run("round_trip")
    fastest = min(each for (maker, _), each in seconds.items() if maker == contest.UPSTREAM)
    for (maker, name), each in seconds.items():
        yield {
            "whose": maker,
            "what": name,
            "median ms": round(each * 1000, 3),
            "times faster than vLLM-Omni's fastest": round(fastest / each, 2),
        }
