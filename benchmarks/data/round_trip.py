"""A 2 KB tensor, to another process and back"""

from collections.abc import Iterator

from benchmarks.data import transfers
from benchmarks.figures import Spread
from omnistage_api import Json


def measure() -> Iterator[Json]:
    seconds = transfers.run("round_trip")
    upstream = [by_round for (system, _), by_round in seconds.items() if system == transfers.UPSTREAM]
    fastest = min(upstream, key=sum)
    for (system, name), by_round in seconds.items():
        yield {
            "Whose": system,
            "What": name,
            "ms": Spread.of(1000 * duration for duration in by_round),
            "Times as fast as vLLM-Omni's fastest": Spread.of_ratios(fastest, by_round),
        }
