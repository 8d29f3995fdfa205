"""The Prometheus metrics of a stage's requests. vLLM adds its own metrics to the same registry."""

from prometheus_client import Counter, Gauge, Histogram

ACTIVE = Gauge("omnistage_stage_requests_active", "Requests that the stage is working on.", ["stage"])
ENDED = Counter("omnistage_stage_requests", "Requests by how they ended in this stage.", ["stage", "outcome"])
CHUNKS = Counter("omnistage_stage_chunks", "Chunks that the stage has produced.", ["stage"])
VIDEO_BYTES = Gauge("omnistage_stage_video_bytes", "Disk space used by finished videos.", ["stage"])
SECONDS = Histogram(
    "omnistage_stage_request_seconds",
    "Time from a request's announcement to its end in this stage, including the wait for input.",
    ["stage"],
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)


def initialize(stage: str) -> None:
    """Create the stage's series, so that they are exported as zero before its first request."""
    for family in (ACTIVE, CHUNKS, SECONDS):
        family.labels(stage)
    for outcome in ("finished", "failed", "aborted"):
        ENDED.labels(stage, outcome)
