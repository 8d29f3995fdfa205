"""Exports a stage's load to Prometheus. It reads the same figures as `/load`, so that the two agree."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from omnistage_runtime.stage.load_monitor import LoadMonitor


class LoadCollector(Collector):
    """A Prometheus collector that reads a `LoadMonitor` at each scrape."""

    def __init__(self, stage: str, monitor: LoadMonitor) -> None:
        self._stage = stage
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        busy = CounterMetricFamily(
            "omnistage_stage_busy_seconds",
            "Time spent working, weighted by the share of capacity in use.",
            labels=["stage"],
        )
        rejected = CounterMetricFamily(
            "omnistage_stage_refusals", "Requests that were rejected for lack of capacity.", labels=["stage"]
        )
        waiting = GaugeMetricFamily(
            "omnistage_stage_requests_waiting",
            "Requests that have input and are waiting for the engine.",
            labels=["stage"],
        )
        stalled = GaugeMetricFamily(
            "omnistage_stage_stalled_seconds", "Time spent working since the last progress.", labels=["stage"]
        )
        busy.add_metric([self._stage], self._monitor.meter.busy_seconds)
        rejected.add_metric([self._stage], self._monitor.rejected)
        waiting.add_metric([self._stage], self._monitor.meter.waiting)
        stalled.add_metric([self._stage], self._monitor.stalled_seconds)
        yield from (busy, rejected, waiting, stalled)
