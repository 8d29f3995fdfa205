"""Counts and logs each time that a request loses a stage, once it is known what came of that."""

import logging
import time

from prometheus_client import Counter

from omnistage_runtime.errors import RequestError

logger = logging.getLogger(__name__)

RESUMPTIONS = Counter(
    "omnistage_resumptions",
    "Requests that lost a stage: resumed in mid-stream, restarted before the client had anything, or failed.",
    ["route", "outcome"],
)
for _route in ("chat", "completions", "speech", "transcriptions", "images"):
    for _outcome in ("resumed", "restarted", "failed"):
        RESUMPTIONS.labels(_route, _outcome)


class Interruption:
    """From a loss until the next output. Further losses in between are part of it."""

    def __init__(self, route: str, stage: str, under_way: bool) -> None:
        self._route, self._stage, self._under_way = route, stage, under_way
        self._since = time.monotonic()

    def record_recovery(self) -> None:
        self._end("resumed" if self._under_way else "restarted", logging.INFO)

    def fail(self, error: RequestError) -> None:
        self._end("failed", logging.WARNING, f" ({error.code or error.status})")

    def _end(self, outcome: str, level: int, cause: str = "") -> None:
        RESUMPTIONS.labels(self._route, outcome).inc()
        seconds = time.monotonic() - self._since
        logger.log(level, "Lost the stage %s; %s%s after %.3f s", self._stage, outcome, cause, seconds)
