"""The connectors' Prometheus metrics. With no request under way, only idle segments are above zero."""

from prometheus_client import Counter, Gauge

BYTES = Counter(
    "omnistage_edge_bytes",
    "Bytes of tensors and characters of text sent, by stage id. The gateway is -1.",
    ["source", "target", "connector"],
)
STREAMS = Gauge("omnistage_connector_streams", "Streams that this process is sending.")
TRANSFERS = Gauge("omnistage_connector_transfers", "Frames that a large tensor keeps waiting to be sent.")
SEGMENTS = Gauge("omnistage_connector_segments", "Memory segments for large tensors.", ["memory", "state"])
SEGMENT_BYTES = Gauge("omnistage_connector_segment_bytes", "The size of those segments.", ["memory", "state"])
