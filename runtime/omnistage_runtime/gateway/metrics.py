"""The gateway's Prometheus metrics."""

from prometheus_client import Counter, Gauge, Histogram

_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

ACTIVE = Gauge("omnistage_requests_active", "Requests that stages are working on.", ["route"])
ENDED = Counter(
    "omnistage_requests", "Requests that reached a stage, by how they ended.", ["route", "outcome"]
)
SECONDS = Histogram("omnistage_request_seconds", "Time to a request's end.", ["route"], buckets=_BUCKETS)
FIRST_OUTPUT = Histogram(
    "omnistage_first_output_seconds",
    "Time to a request's first text and first audio.",
    ["route", "modality"],
    buckets=_BUCKETS,
)
REPLICAS = Gauge("omnistage_stage_replicas", "Replicas that can take a request.", ["stage"])
