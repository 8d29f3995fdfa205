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
        monitor = self._monitor
        yield self._counter(
            "omnistage_stage_busy_seconds",
            "Time spent working, weighted by the share of capacity in use.",
            monitor.meter.busy_seconds,
        )
        yield self._counter(
            "omnistage_stage_refusals", "Requests that were rejected for lack of capacity.", monitor.rejected
        )
        yield self._gauge(
            "omnistage_stage_requests_waiting",
            "Requests that have input and are waiting for the engine.",
            monitor.meter.waiting,
        )
        yield self._gauge(
            "omnistage_stage_stalled_seconds",
            "Time spent working since the last progress.",
            monitor.stalled_seconds,
        )

    def _counter(self, name: str, help_text: str, value: float) -> Metric:
        family = CounterMetricFamily(name, help_text, labels=["stage"])
        family.add_metric([self._stage], value)
        return family

    def _gauge(self, name: str, help_text: str, value: float) -> Metric:
        family = GaugeMetricFamily(name, help_text, labels=["stage"])
        family.add_metric([self._stage], value)
        return family
