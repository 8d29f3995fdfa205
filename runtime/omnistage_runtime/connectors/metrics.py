"""The connectors' Prometheus metrics. With no request under way, only idle segments are above zero."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import REGISTRY, Gauge
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

STREAMS = Gauge("omnistage_connector_streams", "Streams that this process is sending.")
TRANSFERS = Gauge("omnistage_connector_transfers", "Frames that a large tensor keeps waiting to be sent.")
SEGMENTS = Gauge("omnistage_connector_segments", "Memory segments for large tensors.", ["memory", "state"])
SEGMENT_BYTES = Gauge("omnistage_connector_segment_bytes", "The size of those segments.", ["memory", "state"])


@dataclass(slots=True)
class EdgeCounters:
    """Plain numbers, read at a scrape. Counters would take a lock for each, with every chunk."""

    bytes: int = 0
    chunks: int = 0
    send_seconds: float = 0
    blocked_seconds: float = 0


_edges: dict[tuple[int, int, str], EdgeCounters] = {}


def edge(source: int, target: int, connector: str) -> EdgeCounters:
    return _edges.setdefault((source, target, connector), EdgeCounters())


class _Edges(Collector):
    def collect(self) -> Iterator[CounterMetricFamily]:
        counters = (
            (
                "omnistage_edge_bytes",
                "Bytes of tensors and characters of text sent. The gateway is stage -1.",
            ),
            ("omnistage_edge_chunks", "Chunks sent."),
            ("omnistage_edge_send_seconds", "Time spent packing chunks and handing them over."),
            ("omnistage_edge_blocked_seconds", "Time that streams waited for a slow receiver."),
        )
        for name, meaning in counters:
            family = CounterMetricFamily(name, meaning, labels=["source", "target", "connector"])
            for labels, counts in _edges.copy().items():
                family.add_metric([*map(str, labels)], getattr(counts, name.partition("_edge_")[2]))
            yield family


REGISTRY.register(_Edges())
