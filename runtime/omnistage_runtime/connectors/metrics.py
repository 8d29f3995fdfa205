"""The connectors' Prometheus metrics.

With no request in flight, every gauge is zero, except for idle segments.
"""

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


class _EdgeCollector(Collector):
    def collect(self) -> Iterator[CounterMetricFamily]:
        labels = ["source", "target", "connector"]
        sent_bytes = CounterMetricFamily(
            "omnistage_edge_bytes",
            "Bytes of tensors and characters of text sent. The gateway is stage -1.",
            labels=labels,
        )
        chunks = CounterMetricFamily("omnistage_edge_chunks", "Chunks sent.", labels=labels)
        send_seconds = CounterMetricFamily(
            "omnistage_edge_send_seconds", "Time spent packing and sending chunks.", labels=labels
        )
        blocked_seconds = CounterMetricFamily(
            "omnistage_edge_blocked_seconds", "Time that streams waited for a slow receiver.", labels=labels
        )
        for (source, target, connector), counters in _edges.copy().items():
            values = [str(source), str(target), connector]
            sent_bytes.add_metric(values, counters.bytes)
            chunks.add_metric(values, counters.chunks)
            send_seconds.add_metric(values, counters.send_seconds)
            blocked_seconds.add_metric(values, counters.blocked_seconds)
        yield from (sent_bytes, chunks, send_seconds, blocked_seconds)


REGISTRY.register(_EdgeCollector())
