"""A 64 MiB tensor, until the other process says that it has it"""

from collections.abc import Iterator

from benchmarks.data import transfers
from benchmarks.figures import Spread
from omnistage_api import Json
from omnistage_api.contract import native_connectors


def measure() -> Iterator[Json]:
    seconds = transfers.run("bulk")
    upstream = seconds[transfers.UPSTREAM, native_connectors.SHARED_MEMORY]
    for (maker, name), each in seconds.items():
        yield {
            "Whose": maker,
            "What": name,
            "MiB/s": Spread.of(transfers.EVENTS["bulk"].size / 2**20 / trip for trip in each),
            "Times vLLM-Omni's shared memory": Spread.of_ratios(upstream, each),
            "Times a raw socket": Spread.of_ratios(seconds[transfers.LIMIT, "raw socket"], each),
        }
