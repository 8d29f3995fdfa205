"""What a stage spends on one request, for the clients that ask."""

import time
from collections import Counter

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.telemetry import tracing

_TOKENS = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens"}


class RequestStats:
    def __init__(self) -> None:
        self._announced = self._begun = time.monotonic()
        self._first_output: float | None = None
        self.chunks = 0
        self._tokens: Counter[str] = Counter()

    def begin(self) -> None:
        self._begun = time.monotonic()

    def count(self, chunk: Chunk) -> None:
        if not self.chunks:
            tracing.current().event("first output")
            self._first_output = round(time.monotonic() - self._begun, 4)
        self.chunks += 1
        if isinstance(usage := chunk.meta.get("usage"), dict):
            self._tokens.update(
                {ours: usage[key] for ours, key in _TOKENS.items() if usage.get(key) is not None}
            )

    def report(self) -> Json:
        return {
            "wait_seconds": round(self._begun - self._announced, 4),
            "first_output_seconds": self._first_output,
            "seconds": round(time.monotonic() - self._begun, 4),
            "chunks": self.chunks,
        } | {name: self._tokens.get(name) for name in _TOKENS}
