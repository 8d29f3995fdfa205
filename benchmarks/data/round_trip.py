"""A 2 KB tensor, to another process and back"""

from collections.abc import Iterator

from benchmarks.data import transfers
from benchmarks.figures import Spread
from omnistage_api import Json


def measure() -> Iterator[Json]:
    seconds = transfers.run("round_trip")
    fastest = min((each for (maker, _), each in seconds.items() if maker == transfers.UPSTREAM), key=sum)
    for (maker, name), each in seconds.items():
        yield {
            "Whose": maker,
            "What": name,
            "ms": Spread.of(1000 * trip for trip in each),
            "Times as fast as vLLM-Omni's fastest": Spread.of_ratios(fastest, each),
        }
