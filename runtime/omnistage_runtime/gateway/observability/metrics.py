"""The gateway's Prometheus metrics. No label takes a value that a client chose."""

from prometheus_client import Counter, Gauge, Histogram

_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
# The statuses that have their own label. A cell may respond with any status, so the others are grouped by
# their first digit.
_STATUSES = (200, 400, 401, 404, 413, 429, 499, 500, 502, 503, 504)

ACTIVE = Gauge("omnistage_requests_active", "Requests that stages are working on.", ["route"])
ENDED = Counter(
    "omnistage_requests", "Requests that reached a stage, by how they ended.", ["route", "outcome"]
)
SECONDS = Histogram("omnistage_request_seconds", "Time to a request's end.", ["route"], buckets=_BUCKETS)
FIRST_OUTPUT = Histogram(
    "omnistage_first_output_seconds",
    "Time from a request's arrival to its first output of each kind.",
    ["route", "modality"],
    buckets=_BUCKETS,
)
REPLICAS = Gauge("omnistage_stage_replicas", "Replicas that can take a request.", ["stage"])

RESPONSES = Counter("omnistage_responses", "Responses by HTTP status, including rejections.", ["status"])
CUT = Counter("omnistage_responses_cut", "Responses that started, and then ended with an error.")

AUDIO_SECONDS = Counter("omnistage_audio_seconds", "Audio that was sent to clients.")
AUDIO_STREAMS = Counter(
    "omnistage_audio_streams",
    "Streamed audio responses, by whether playback would have had gaps.",
    ["playback"],
)
UNDERRUNS = Counter("omnistage_audio_underruns", "Times that a client's playback buffer ran empty.")
UNDERRUN_SECONDS = Counter("omnistage_audio_underrun_seconds", "Total duration of the gaps in playback.")
REAL_TIME_FACTOR = Histogram(
    "omnistage_audio_real_time_factor",
    "Time taken by a finished response, divided by the duration of its audio.",
    buckets=(0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 5),
)


def status_label(status: int) -> str:
    """Return the `status` label for an HTTP status: the status itself, or its class, such as `4xx`."""
    return str(status) if status in _STATUSES else f"{min(status // 100, 5)}xx"


# `rate` misses the first increase of a series that did not exist before it.
for _status in (*_STATUSES, 599):
    RESPONSES.labels(status_label(_status))
for _playback in ("smooth", "gaps"):
    AUDIO_STREAMS.labels(_playback)
