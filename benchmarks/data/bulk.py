"""A 64 MiB tensor, until the other process acknowledges it"""

from collections.abc import Iterator

from benchmarks.data import transfers
from benchmarks.figures import Spread
from omnistage_api import Json
from omnistage_api.contract import native_connectors


def measure() -> Iterator[Json]:
    seconds = transfers.run("bulk")
    upstream = seconds[transfers.UPSTREAM, native_connectors.SHARED_MEMORY]
    for (system, name), by_round in seconds.items():
        yield {
            "Whose": system,
            "What": name,
            "MiB/s": Spread.of(transfers.SCENARIOS["bulk"].size / 2**20 / duration for duration in by_round),
            "Times vLLM-Omni's shared memory": Spread.of_ratios(upstream, by_round),
            "Times a raw socket": Spread.of_ratios(seconds[transfers.BASELINE, "raw socket"], by_round),
        }
