"""A run's results. Their fields are the keys of `-o json`."""

import dataclasses

from omnistage.bench import summary
from omnistage.bench.load import Round
from omnistage_api import Json


@dataclasses.dataclass(frozen=True)
class Level(summary.Figures):
    streams: int
    requests: int
    """How many were to be counted."""
    warmup: int
    warmup_failures: dict[str, int]
    client_cpu: float


@dataclasses.dataclass(frozen=True)
class Report:
    url: str
    model: str
    task: str
    prompts: str | None
    """Their file, unless they are the built-in ones."""
    settings: Json
    buffer_seconds: float
    interrupted: bool
    levels: list[Level]


def level(warmup: Round, counted: Round, buffer: float) -> Level:
    return Level(
        **vars(summary.summarise(counted.attempts, buffer)),
        streams=counted.streams,
        requests=counted.requests,
        warmup=warmup.requests,
        warmup_failures=summary.causes(warmup.attempts, refused=False),
        client_cpu=counted.client_cpu,
    )
