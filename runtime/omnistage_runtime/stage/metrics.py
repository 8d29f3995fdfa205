"""A stage's Prometheus metrics. vLLM adds its own to the same registry."""

from prometheus_client import Counter, Gauge, Histogram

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
