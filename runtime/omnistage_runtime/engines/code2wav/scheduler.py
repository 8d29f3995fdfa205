"""Chooses the decoder's next batch, and predicts the start delay of a new stream. It has no clock or I/O.

An underrun is worse than a late start. So playing streams are decoded earliest deadline first, and a new
stream goes before them only if all of them have enough slack.

A stream is *long* if its end is not within the input that the decoder reads ahead. A long stream may go on
indefinitely, so it needs a *slot* to start. The number of slots is the number of streams that the decoder
can keep decoding in real time.
"""

import collections
import statistics
from collections.abc import Collection, Sequence
from typing import NamedTuple

from omnistage_runtime.engines.code2wav import start_delay
from omnistage_runtime.engines.code2wav.codec import Layout
from omnistage_runtime.engines.code2wav.shapes import GraphShapes
from omnistage_runtime.engines.code2wav.streams import READ_AHEAD_SECONDS, DecodeStream, ExpectedSeconds
from omnistage_runtime.engines.code2wav.windows import DecodeWindow, WindowConfig

# After this long, a new stream that has not been rejected starts even if that delays the others.
STARVED_SECONDS = 30.0

# The assumed length of a request's audio, until real lengths have been measured. It is about one sentence.
_INITIAL_LENGTH_SECONDS = 3.0
# A stream that has exceeded its expected length is assumed to reach this multiple of its present length.
_LENGTH_GROWTH = 1.5
# A stream that waits for input cannot use the decoder yet, so its deadline counts as at least this far away.
_INPUT_WAIT_SECONDS = 1.0
# The share of the decoder that long streams may need. Forward passes can then take 50% longer without
# underruns, as they do on a machine that has become busy.
_LONG_STREAM_SHARE = 2 / 3
_MIN_REAL_TIME_FACTOR = 1e-4


class WindowBatch(NamedTuple):
    """The windows of one forward pass."""

    windows: dict[DecodeStream, DecodeWindow]
    """The window of each stream in the batch. All windows have the same number of frames."""
    rows: int
    """The batch size of the forward pass, which may be larger than the number of windows."""


class DeadlineScheduler:
    """The scheduling policy, with the measured costs and stream lengths that its predictions use."""

    def __init__(self, layout: Layout, config: WindowConfig) -> None:
        self._layout = layout
        self._config = config
        self.shapes = GraphShapes.fixed(config) if layout.accelerated else GraphShapes()
        self.frame_cost = 0.0
        """The seconds that recent forward passes took for each frame, context included."""
        self._recent_costs: collections.deque[float] = collections.deque(maxlen=15)
        self._recent_lengths = collections.deque([_INITIAL_LENGTH_SECONDS], maxlen=32)

    def record_pass(self, batch: WindowBatch, seconds: float) -> None:
        frames = sum(len(window.read) for window in batch.windows.values())
        self._recent_costs.append(seconds / frames)
        self.frame_cost = statistics.median_low(self._recent_costs)

    def record_end(self, stream: DecodeStream) -> None:
        self._recent_lengths.append(stream.decoded_frames * self._layout.frame_seconds)

    def next_batch(self, streams: Collection[DecodeStream], now: float) -> WindowBatch | None:
        """Return the most urgent window, with the next most urgent ones that can have the same width."""
        ready = {}
        for stream in streams:
            if window := stream.next_window(now, self.frame_cost):
                ready[stream] = window
        queue = self.order(ready, streams, now) if ready else []
        if not queue:
            return None
        most_urgent = ready[queue[0]]
        width = self.shapes.round_up_frames(len(most_urgent.read), len(most_urgent.utterance.codes))
        chosen = [stream for stream in queue if ready[stream].can_widen_to(width)]
        chosen = chosen[: self._config.decode_batch_max_size or None]
        windows = {stream: ready[stream].widen(width) for stream in chosen}
        return WindowBatch(windows, self.shapes.round_up_rows(len(windows)))

    def order(
        self, ready: Collection[DecodeStream], streams: Collection[DecodeStream], now: float
    ) -> list[DecodeStream]:
        """Return the `ready` streams that may be decoded now, the most urgent first."""
        new = [stream for stream in ready if stream.underrun_at is None]
        new.sort(key=lambda stream: stream.input_ready_at)
        playing = [stream for stream in ready if stream.underrun_at is not None]
        playing.sort(key=lambda stream: stream.underrun_at or 0)
        if new and now - new[0].input_ready_at >= STARVED_SECONDS:
            return new + playing
        if new:
            blocked = self.without_slot(new, streams, now)
            new = [stream for stream in new if stream not in blocked]
        if not new or not playing:
            return new + playing
        audio_seconds = self._remaining_seconds(new[0], statistics.fmean(self._recent_lengths))
        can_start = self._delay_for_decoder_time(streams, [audio_seconds], now) == 0
        return new + playing if can_start else playing

    def without_slot(
        self, new: list[DecodeStream], streams: Collection[DecodeStream], now: float
    ) -> list[DecodeStream]:
        """Return the long streams in the queue `new` for which no slot is free."""
        free_slots = max(0, self._slot_count() - len(self._slot_holders(streams, now)))
        long_streams = [stream for stream in new if self._is_long(stream)]
        return long_streams[free_slots:]

    def predict_start_delay(
        self, streams: Collection[DecodeStream], upcoming: Sequence[ExpectedSeconds], now: float
    ) -> float:
        """Return how long the last of the `upcoming` streams would wait for its start."""
        started_lengths = [self._received_seconds(stream) for stream in streams if stream.decoded_frames]
        mean_length = statistics.fmean([*self._recent_lengths, *started_lengths])
        new = [stream for stream in streams if stream.underrun_at is None]
        queue = [self._remaining_seconds(stream, mean_length) for stream in new]
        queue += [mean_length if seconds is None else seconds for seconds in upcoming]
        return max(
            self._delay_for_decoder_time(streams, queue, now),
            self._delay_for_slot(streams, queue, mean_length, now),
        )

    def _delay_for_decoder_time(
        self, streams: Collection[DecodeStream], queue: list[float], now: float
    ) -> float:
        """Return when the decoder has time for the last stream of `queue`, which lists seconds of audio."""
        mean_length = statistics.fmean(self._recent_lengths)
        demands = []
        for stream in streams:
            if stream.underrun_at is None:
                continue
            if stream.is_backpressured and stream.underrun_at < now:
                continue  # Its client has stopped reading.
            has_input = stream.next_window(now, self.frame_cost) is not None
            deadline = max(stream.underrun_at - now, 0 if has_input else _INPUT_WAIT_SECONDS)
            demands.append(start_delay.PlaybackDemand(deadline, self._remaining_seconds(stream, mean_length)))
        return start_delay.for_decoder_time(self._decode_cost(), demands, queue)

    def _delay_for_slot(
        self, streams: Collection[DecodeStream], queue: list[float], mean_length: float, now: float
    ) -> float:
        """Return when the last stream of `queue` gets a slot. A short stream needs none."""
        # A stream holds its slot until its end is within the decoder's read-ahead.
        if queue[-1] <= READ_AHEAD_SECONDS:
            return 0
        holders = self._slot_holders(streams, now)
        occupied = [self._remaining_seconds(stream, mean_length) - READ_AHEAD_SECONDS for stream in holders]
        wanted = [seconds - READ_AHEAD_SECONDS for seconds in queue if seconds > READ_AHEAD_SECONDS]
        return start_delay.for_slot(self._slot_count(), occupied, wanted)

    def _slot_count(self) -> int:
        real_time_factor = max(self._decode_cost().real_time_factor, _MIN_REAL_TIME_FACTOR)
        return max(1, int(_LONG_STREAM_SHARE / real_time_factor))

    def _slot_holders(self, streams: Collection[DecodeStream], now: float) -> list[DecodeStream]:
        return [stream for stream in streams if self._is_playing(stream, now) and self._is_long(stream)]

    def _is_long(self, stream: DecodeStream) -> bool:
        if stream.input_ended:
            undecoded_frames = stream.received_frames - stream.decoded_frames
            return undecoded_frames * self._layout.frame_seconds > start_delay.HORIZON_SECONDS
        if stream.expected_seconds is None:
            return True
        return max(stream.expected_seconds, self._received_seconds(stream)) >= READ_AHEAD_SECONDS

    def _is_playing(self, stream: DecodeStream, now: float) -> bool:
        """Return whether the stream has started, and is not stalled by its input or by its client."""
        if stream.underrun_at is None:
            return False
        return stream.underrun_at >= now or stream.next_window(now, self.frame_cost) is not None

    def _remaining_seconds(self, stream: DecodeStream, mean_length: float) -> float:
        """Estimate the audio that is still to be decoded."""
        total = self._received_seconds(stream)
        if not stream.input_ended:
            total = max(stream.expected_seconds or mean_length, _LENGTH_GROWTH * total)
        return total - stream.decoded_frames * self._layout.frame_seconds

    def _received_seconds(self, stream: DecodeStream) -> float:
        return stream.received_frames * self._layout.frame_seconds

    def _decode_cost(self) -> start_delay.DecodeCost:
        config = self._config
        chunk_seconds = config.codec_chunk_frames * self._layout.frame_seconds
        window_frames = config.codec_chunk_frames + config.context_frames
        first_window_frames = config.first_chunk_frames + config.codec_right_context_frames
        return start_delay.DecodeCost(
            real_time_factor=window_frames * self.frame_cost / chunk_seconds,
            chunk_seconds=chunk_seconds,
            first_chunk_seconds=config.first_chunk_frames * self._layout.frame_seconds,
            first_chunk_cost=first_window_frames * self.frame_cost,
        )
