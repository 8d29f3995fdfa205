"""Counts one request that goes to the stages: its outputs as they pass, and how it ended."""

import contextlib
import time
from collections.abc import Callable, Iterator

from omnistage_api.v1alpha1.topology import OutputType
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.gateway.observability import metrics, playback, request_context
from omnistage_runtime.telemetry import tracing

# Passing a chunk on takes this long only if the client is not reading.
_PAUSE_SECONDS = 1


class RequestMetrics:
    def __init__(self, route: str, arrival: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._route, self._arrival, self._clock = route, arrival, clock
        self._seen: set[OutputType | None] = set()
        self._listener, self._output_at = playback.PlaybackTracker(arrival), arrival

    def record_output(self, modality: OutputType | None, chunk: Chunk) -> None:
        self._output_at = self._clock()
        if modality != "audio":
            self.record_first_output(modality)
        elif len(samples := chunk.tensors.get("audio", ())) and (rate := chunk.meta.get("sample_rate")):
            self.record_audio(len(samples) / rate)

    def record_first_output(self, modality: OutputType | None) -> None:
        if modality not in self._seen:
            self._seen.add(modality)
            metrics.FIRST_OUTPUT.labels(self._route, modality).observe(self._clock() - self._arrival)
            tracing.current().event(f"first {modality}")

    def record_audio(self, seconds: float) -> None:
        self.record_first_output("audio")
        self._output_at = self._clock()
        self._listener.add_audio(seconds, self._output_at, request_context.has_response_started())

    def record_sent(self) -> None:
        """The last output has been passed on."""
        if (now := self._clock()) - self._output_at > _PAUSE_SECONDS:
            self._listener.ignore_client_pause(now)

    def close(self, finished: bool) -> None:
        self._listener.close(finished, request_context.has_response_started())
        if "audio" in self._seen:
            tracing.current().set_attributes({"omnistage.underruns": self._listener.underruns})


@contextlib.contextmanager
def measuring(route: str) -> Iterator[RequestMetrics]:
    outcome, counts = "", RequestMetrics(route, request_context.arrival_time())
    try:
        with metrics.ACTIVE.labels(route).track_inprogress(), metrics.SECONDS.labels(route).time():
            yield counts
        outcome = "finished"
    except Exception:
        outcome = "failed"
        raise
    finally:
        metrics.ENDED.labels(route, outcome or request_context.cancellation_outcome()).inc()
        counts.close(outcome == "finished")
