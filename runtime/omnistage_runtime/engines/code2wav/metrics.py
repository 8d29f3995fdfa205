"""The metrics that show whether a Code2Wav stage keeps up with playback."""

from prometheus_client import Counter, Histogram

from omnistage_runtime.engines.code2wav.streams import DecodeStream
from omnistage_runtime.engines.meters import Meter

# A chunk that is ready with less slack than this counts as late. It does not count if its input was late,
# which means that its frames arrived with less than twice this slack.
_MIN_SLACK_SECONDS = 0.05

BATCH_SIZE = Histogram(
    "omnistage_code2wav_batch_size", "Requests in a forward pass.", ["stage"], buckets=(1, 2, 4, 8, 16, 32)
)
SLACK = Histogram(
    "omnistage_code2wav_playback_slack_seconds",
    "The audio that a client had left to play when its next chunk was ready.",
    ["stage"],
    buckets=(0, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
UNDERRUNS = Counter(
    "omnistage_code2wav_underruns",
    "Chunks that were ready only after their client had run out of audio, by what was late.",
    ["stage", "cause"],
)


def record_chunk(stage: str, meter: Meter, stream: DecodeStream, now: float) -> None:
    """Record a chunk's slack. Call it before the chunk is delivered. A first chunk has no deadline."""
    if stream.underrun_at is None:
        return
    SLACK.labels(stage).observe(max(0, stream.underrun_at - now))
    meter.chunks += 1
    due_at = stream.underrun_at - _MIN_SLACK_SECONDS
    input_was_in_time = stream.input_ready_at + _MIN_SLACK_SECONDS < due_at
    if input_was_in_time and now > due_at:
        meter.late_chunks += 1
    if now > stream.underrun_at:
        cause = "input" if stream.input_ready_at > stream.underrun_at else "decoder"
        UNDERRUNS.labels(stage, cause).inc()
