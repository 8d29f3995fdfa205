"""What shows whether a Code2Wav stage keeps up with its listeners."""

from prometheus_client import Counter, Histogram

from omnistage_runtime.engines.code2wav.streams import DecodeStream
from omnistage_runtime.engines.meters import Meter

# A chunk with less slack than this is late, unless its frames came with less than twice as much.
_LITTLE_SECONDS = 0.05

BATCH = Histogram(
    "omnistage_code2wav_batch_size", "Requests in a forward pass.", ["stage"], buckets=(1, 2, 4, 8, 16, 32)
)
SLACK = Histogram(
    "omnistage_code2wav_playback_slack_seconds",
    "The sound that a listener had left when its next chunk was ready.",
    ["stage"],
    buckets=(0, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
UNDERRUNS = Counter(
    "omnistage_code2wav_underruns",
    "Chunks that were ready only after their listener had run dry, by what was late.",
    ["stage", "cause"],
)


def note_chunk(stage: str, meter: Meter, stream: DecodeStream, now: float) -> None:
    """Call it before the chunk is delivered. A stream's first chunk has no deadline."""
    if stream.underrun_at is None:
        return
    SLACK.labels(stage).observe(max(0, stream.underrun_at - now))
    meter.chunks += 1
    meter.late_chunks += stream.input_ready_at + _LITTLE_SECONDS < stream.underrun_at - _LITTLE_SECONDS < now
    if now > stream.underrun_at:
        UNDERRUNS.labels(stage, "input" if stream.input_ready_at > stream.underrun_at else "decoder").inc()
