"""One request's times and token counts in a stage, for the clients that ask for `stage_metrics`."""

import time
from collections import Counter

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.telemetry import tracing

# Each token count's name in the report, and its name in a chunk's `usage`.
_TOKENS = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}


class RequestStats:
    """Measures one request in one stage, from its announcement."""

    def __init__(self) -> None:
        self._announced_at = self._began_at = time.monotonic()
        self._first_output_seconds: float | None = None
        self.chunks = 0
        self._tokens: Counter[str] = Counter()

    def begin(self) -> None:
        """Record that the request's first input has arrived."""
        self._began_at = time.monotonic()

    def count(self, chunk: Chunk) -> None:
        """Record an output chunk."""
        if not self.chunks:
            tracing.current().event("first output")
            self._first_output_seconds = round(time.monotonic() - self._began_at, 4)
        self.chunks += 1
        usage = chunk.meta.get("usage")
        if isinstance(usage, dict):
            for name, key in _TOKENS.items():
                if usage.get(key) is not None:
                    self._tokens[name] += usage[key]

    def report(self) -> Json:
        return {
            "wait_seconds": round(self._began_at - self._announced_at, 4),
            "first_output_seconds": self._first_output_seconds,
            "seconds": round(time.monotonic() - self._began_at, 4),
            "chunks": self.chunks,
        } | {name: self._tokens.get(name) for name in _TOKENS}
