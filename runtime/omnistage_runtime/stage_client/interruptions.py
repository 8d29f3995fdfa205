"""Counts and logs each time that a request loses a stage, once the outcome is known."""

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
    """One interruption of a request, from the loss of a stage until the request's next output.

    If more stages are lost in that time, they belong to the same interruption.
    """

    def __init__(self, route: str, stage: str, has_sent_output: bool) -> None:
        self._route = route
        self._stage = stage
        self._has_sent_output = has_sent_output
        self._started = time.monotonic()

    def record_recovery(self) -> None:
        self._record("resumed" if self._has_sent_output else "restarted", logging.INFO)

    def fail(self, error: RequestError) -> None:
        self._record("failed", logging.WARNING, f" ({error.code or error.status})")

    def _record(self, outcome: str, level: int, cause: str = "") -> None:
        RESUMPTIONS.labels(self._route, outcome).inc()
        seconds = time.monotonic() - self._started
        logger.log(level, "Lost the stage %s; %s%s after %.3f s", self._stage, outcome, cause, seconds)
