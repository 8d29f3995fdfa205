"""The report of a run. The names of its fields are the keys of `-o json`."""

import dataclasses

from omnistage.bench import summary
from omnistage.bench.load_generator import BenchPhase
from omnistage_api import Json


@dataclasses.dataclass(frozen=True)
class LevelReport(summary.LoadSummary):
    """The results at one concurrency level."""

    streams: int
    requests: int
    """The number of requests that were to be measured. An interrupted run has measured fewer."""
    warmup: int
    warmup_failures: dict[str, int]
    client_cpu: float


@dataclasses.dataclass(frozen=True)
class BenchReport:
    """What a run measured, and its results at each concurrency level."""

    url: str
    model: str
    task: str
    prompts: str | None
    """The file of prompts, or None for the built-in prompts."""
    settings: Json
    buffer_seconds: float
    interrupted: bool
    levels: list[LevelReport]


def level(warmup: BenchPhase, measured: BenchPhase, buffer_seconds: float) -> LevelReport:
    return LevelReport(
        **vars(summary.summarise(measured.samples, buffer_seconds)),
        streams=measured.streams,
        requests=measured.requests,
        warmup=warmup.requests,
        warmup_failures=summary.count_causes(warmup.samples, rejected=False),
        client_cpu=measured.client_cpu,
    )
