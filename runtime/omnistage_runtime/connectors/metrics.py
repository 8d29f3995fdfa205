"""The connectors' Prometheus metrics. With no request in flight, only idle segments are above zero."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import REGISTRY, Gauge
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

STREAMS = Gauge("omnistage_connector_streams", "Streams that this process is sending.")
TRANSFERS = Gauge("omnistage_connector_transfers", "Frames that are queued behind a large tensor.")
SEGMENTS = Gauge("omnistage_connector_segments", "Memory segments for large tensors.", ["memory", "state"])
SEGMENT_BYTES = Gauge("omnistage_connector_segment_bytes", "The size of those segments.", ["memory", "state"])


@dataclass(slots=True)
class EdgeCounters:
    """What has been sent on one edge.

    These are plain numbers that are read at a scrape. Prometheus counters would take a lock for every chunk.
    """

    bytes: int = 0
    chunks: int = 0
    send_seconds: float = 0
    blocked_seconds: float = 0


_edges: dict[tuple[int, int, str], EdgeCounters] = {}


def edge(source: int, target: int, connector: str) -> EdgeCounters:
    """Return the counters of the edge from stage `source` to stage `target`."""
    return _edges.setdefault((source, target, connector), EdgeCounters())


# Each field of EdgeCounters, with the name and the help text of its metric.
_EDGE_METRICS = {
    "bytes": (
        "omnistage_edge_bytes",
        "Bytes of tensors and characters of text sent. The gateway is stage -1.",
    ),
    "chunks": ("omnistage_edge_chunks", "Chunks sent."),
    "send_seconds": ("omnistage_edge_send_seconds", "Time spent packing and sending chunks."),
    "blocked_seconds": ("omnistage_edge_blocked_seconds", "Time that streams waited for a slow receiver."),
}


class _EdgeCollector(Collector):
    def collect(self) -> Iterator[CounterMetricFamily]:
        for field, (name, help_text) in _EDGE_METRICS.items():
            family = CounterMetricFamily(name, help_text, labels=["source", "target", "connector"])
            for (source, target, connector), counters in _edges.copy().items():
                family.add_metric([str(source), str(target), connector], getattr(counters, field))
            yield family


REGISTRY.register(_EdgeCollector())
