"""The metrics of a request that reaches a stage or a cell: its first outputs, its audio and its outcome."""

import contextlib
import time
from collections.abc import Callable, Iterator

from omnistage_api.v1alpha1.topology import OutputType
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.gateway.observability import metrics, playback, request_context
from omnistage_runtime.telemetry import tracing

# Sending a chunk takes this long only if the client is not reading.
_CLIENT_PAUSE_SECONDS = 1


class RequestMetrics:
    """Measures the outputs of one request: the time to the first of each modality, and audio playback."""

    def __init__(self, route: str, arrival: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._route = route
        self._arrival = arrival
        self._clock = clock
        self._modalities: set[OutputType | None] = set()
        self._playback = playback.PlaybackTracker(arrival)
        self._last_output_at = arrival

    def record_output(self, modality: OutputType | None, chunk: Chunk) -> None:
        """Record a chunk that is about to be sent to the client."""
        self._last_output_at = self._clock()
        if modality != "audio":
            self.record_first_output(modality)
            return
        sample_count = len(chunk.tensors.get("audio", ()))
        sample_rate = chunk.meta.get("sample_rate")
        if sample_count and sample_rate:
            self.record_audio(sample_count / sample_rate)

    def record_first_output(self, modality: OutputType | None) -> None:
        """Record the time to the first output of this modality. Later calls for it do nothing."""
        if modality not in self._modalities:
            self._modalities.add(modality)
            metrics.FIRST_OUTPUT.labels(self._route, modality).observe(self._clock() - self._arrival)
            tracing.current().event(f"first {modality}")

    def record_audio(self, seconds: float) -> None:
        """Record audio of this duration that is about to be sent to the client."""
        self.record_first_output("audio")
        self._last_output_at = self._clock()
        self._playback.add_audio(seconds, self._last_output_at, request_context.has_response_started())

    def record_sent(self) -> None:
        """Record that the last output has been sent."""
        now = self._clock()
        if now - self._last_output_at > _CLIENT_PAUSE_SECONDS:
            self._playback.ignore_client_pause(now)

    def close(self, finished: bool) -> None:
        """Record the totals. `finished` says whether the response was complete."""
        self._playback.close(finished, request_context.has_response_started())
        if "audio" in self._modalities:
            tracing.current().set_attributes({"omnistage.underruns": self._playback.underruns})


@contextlib.contextmanager
def counting(route: str, get_outcome: Callable[[], str]) -> Iterator[None]:
    """Count a request as active while the block runs, and then record its duration and its outcome.

    `get_outcome` returns an empty string if the request was cancelled.
    """
    try:
        with metrics.ACTIVE.labels(route).track_inprogress(), metrics.SECONDS.labels(route).time():
            yield
    finally:
        metrics.ENDED.labels(route, get_outcome() or request_context.cancellation_outcome()).inc()


@contextlib.contextmanager
def measuring(route: str) -> Iterator[RequestMetrics]:
    """Count a request, and yield the metrics of its outputs. The request has failed if the block raises."""
    outcome = ""
    output_metrics = RequestMetrics(route, request_context.arrival_time())
    with counting(route, lambda: outcome):
        try:
            yield output_metrics
            outcome = "finished"
        except Exception:
            outcome = "failed"
            raise
        finally:
            output_metrics.close(finished=outcome == "finished")
