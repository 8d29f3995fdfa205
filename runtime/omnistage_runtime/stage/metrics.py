"""A stage's Prometheus metrics. vLLM adds its own to the same registry."""

import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from omnistage_runtime.process import dev_shm

if TYPE_CHECKING:
    from omnistage_runtime.stage.load_monitor import LoadMonitor

ACTIVE = Gauge("omnistage_stage_requests_active", "Requests that the stage is working on.", ["stage"])
ENDED = Counter("omnistage_stage_requests", "Requests by how they ended here.", ["stage", "outcome"])
CHUNKS = Counter("omnistage_stage_chunks", "Chunks that the stage has produced.", ["stage"])
VIDEO_BYTES = Gauge("omnistage_stage_video_bytes", "Disk that finished videos take.", ["stage"])
SECONDS = Histogram(
    "omnistage_stage_request_seconds",
    "Time from a request's announcement to its end here, waiting for input included.",
    ["stage"],
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)


def export(stage: str, vitals: "LoadMonitor") -> None:
    """Once in a process, when its stage begins to serve. Every series then exists, if only at zero."""
    for family in (ACTIVE, CHUNKS, SECONDS):
        family.labels(stage)
    for outcome in ("finished", "failed", "aborted"):
        ENDED.labels(stage, outcome)
    if dev_shm.FOLDER.is_dir():
        used = Gauge("omnistage_shared_memory_bytes", "What this pod's /dev/shm holds.")
        used.set_function(lambda: shutil.disk_usage(dev_shm.FOLDER).used)
    REGISTRY.register(_Figures(stage, vitals))


class _Figures(Collector):
    """Read from where `/load` reads, so that the two agree."""

    def __init__(self, stage: str, vitals: "LoadMonitor") -> None:
        self._stage, self._vitals = stage, vitals

    def collect(self) -> Iterator[Metric]:
        vitals, meter = self._vitals, self._vitals.meter
        counters = (
            (
                "omnistage_stage_busy_seconds",
                "Time at work, by the share of capacity used.",
                meter.busy_seconds,
            ),
            ("omnistage_stage_refusals", "Requests that were refused for want of capacity.", vitals.refused),
        )
        gauges = (
            ("omnistage_stage_requests_waiting", "Requests that have input and no turn.", meter.waiting),
            ("omnistage_stage_stalled_seconds", "Time at work since any progress.", vitals.stalled_seconds),
        )
        for kind, rows in ((CounterMetricFamily, counters), (GaugeMetricFamily, gauges)):
            for name, meaning, value in rows:
                family = kind(name, meaning, labels=["stage"])
                family.add_metric([self._stage], value)
                yield family
