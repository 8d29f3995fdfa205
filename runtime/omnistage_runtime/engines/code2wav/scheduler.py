"""Decides what the decoder does next, and whether it can take one more stream. It has no clock and no I/O.

A late start is a small harm, and a gap a large one. So streams that are playing go in the order in which
they would run dry, and a new one goes before them only when they can all spare the time. A stream whose
end is not in sight may go on for ever, so no more of those play at once than the decoder can keep up with.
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

# After this long, a new stream that has not been refused starts whatever it costs the others.
STARVED_SECONDS = 30.0

# The usual length of a request until some have ended: a sentence.
_FIRST_GUESS_SECONDS = 3.0
# A stream that has outgrown its expected length is taken to go on for half as long again.
_GROWTH = 1.5
# A stream that waits for input cannot use the decoder yet, however soon it runs dry.
_INPUT_SECONDS = 1.0
# The share of the decoder that streams with no end in sight may need. Passes may then take half as long
# again, as on a machine that has become busy.
_LASTING_SHARE = 2 / 3
_LEAST_LOAD = 1e-4


class WindowBatch(NamedTuple):
    windows: dict[DecodeStream, DecodeWindow]
    """All read the same number of frames."""
    rows: int
    """The size of the forward pass, which may be larger."""


class DeadlineScheduler:
    def __init__(self, layout: Layout, windowing: WindowConfig) -> None:
        self._layout, self._windowing = layout, windowing
        self.shapes = GraphShapes.fixed(windowing) if layout.accelerated else GraphShapes()
        self.frame_cost = 0.0
        """The seconds that a pass has lately taken for each frame that it read."""
        self._costs: collections.deque[float] = collections.deque(maxlen=15)
        self._lengths = collections.deque([_FIRST_GUESS_SECONDS], maxlen=32)

    def record_pass(self, batch: WindowBatch, seconds: float) -> None:
        self._costs.append(seconds / sum(len(window.read) for window in batch.windows.values()))
        self.frame_cost = statistics.median_low(self._costs)

    def record_end(self, stream: DecodeStream) -> None:
        self._lengths.append(stream.decoded * self._layout.frame_seconds)

    def batch(self, streams: Collection[DecodeStream], now: float) -> WindowBatch | None:
        """The most urgent window, with the next most urgent of those that can take its width."""
        ready = {stream: window for stream in streams if (window := stream.window(now, self.frame_cost))}
        if not ready or not (queue := self.order(ready, streams, now)):
            return None
        leader = ready[queue[0]]
        frames = self.shapes.fit_frames(len(leader.read), len(leader.utterance.codes))
        chosen = [stream for stream in queue if ready[stream].fits(frames)]
        chosen = chosen[: self._windowing.decode_batch_max_size or None]
        windows = {stream: ready[stream].widen(frames) for stream in chosen}
        return WindowBatch(windows, self.shapes.fit_rows(len(windows)))

    def order(
        self, ready: Collection[DecodeStream], streams: Collection[DecodeStream], now: float
    ) -> list[DecodeStream]:
        new = sorted(
            (stream for stream in ready if stream.underrun_at is None),
            key=lambda stream: stream.input_ready_at,
        )
        playing = [stream for stream in ready if stream.underrun_at is not None]
        playing.sort(key=lambda stream: stream.underrun_at or 0)
        if new and now - new[0].input_ready_at >= STARVED_SECONDS:
            return new + playing
        if new:
            crowded = self.without_slot(new, streams, now)
            new = [stream for stream in new if stream not in crowded]
        if not new or not playing:
            return new + playing
        first = self._sound(new[0], statistics.fmean(self._lengths))
        return new + playing if self._wait_for_time(streams, [first], now) == 0 else playing

    def without_slot(
        self, new: list[DecodeStream], streams: Collection[DecodeStream], now: float
    ) -> list[DecodeStream]:
        """Those of a queue of new streams that cannot start until the end of some other is in sight."""
        room = max(0, self._seats() - len(self._seated(streams, now)))
        return [stream for stream in new if self._lasts(stream)][room:]

    def wait(self, streams: Collection[DecodeStream], coming: Sequence[ExpectedSeconds], now: float) -> float:
        """How long the last of the streams that are `coming` would wait for its start."""
        heard = [self._received(stream) for stream in streams if stream.decoded]
        usual = statistics.fmean([*self._lengths, *heard])
        queue = [self._sound(stream, usual) for stream in streams if stream.underrun_at is None]
        queue += [usual if hint is None else hint for hint in coming]
        return max(self._wait_for_time(streams, queue, now), self._wait_for_seat(streams, queue, usual, now))

    def _wait_for_time(self, streams: Collection[DecodeStream], queue: list[float], now: float) -> float:
        usual = statistics.fmean(self._lengths)
        playing = [
            start_delay.PlaybackDemand(self._due(stream, stream.underrun_at, now), self._sound(stream, usual))
            for stream in streams
            if stream.underrun_at is not None and not (stream.blocked and stream.underrun_at < now)
        ]
        return start_delay.wait(self._pace(), playing, queue)

    def _wait_for_seat(
        self, streams: Collection[DecodeStream], queue: list[float], usual: float, now: float
    ) -> float:
        """A stream needs one until the decoder, which reads ahead, has come within sight of its end."""
        if queue[-1] <= READ_AHEAD_SECONDS:
            return 0
        taken = [self._sound(stream, usual) - READ_AHEAD_SECONDS for stream in self._seated(streams, now)]
        wanted = [sound - READ_AHEAD_SECONDS for sound in queue if sound > READ_AHEAD_SECONDS]
        return start_delay.wait_for_seat(self._seats(), taken, wanted)

    def _seats(self) -> int:
        """For streams that last. There is always one."""
        return max(1, int(_LASTING_SHARE / max(self._pace().load, _LEAST_LOAD)))

    def _seated(self, streams: Collection[DecodeStream], now: float) -> list[DecodeStream]:
        return [stream for stream in streams if self._plays(stream, now) and self._lasts(stream)]

    def _lasts(self, stream: DecodeStream) -> bool:
        if stream.ended:
            return (
                stream.received - stream.decoded
            ) * self._layout.frame_seconds > start_delay.HORIZON_SECONDS
        return stream.hint is None or max(stream.hint, self._received(stream)) >= READ_AHEAD_SECONDS

    def _plays(self, stream: DecodeStream, now: float) -> bool:
        """It has started, and has not been left to run dry by its feeder or its listener."""
        return stream.underrun_at is not None and bool(
            stream.underrun_at >= now or stream.window(now, self.frame_cost)
        )

    def _due(self, stream: DecodeStream, dry_at: float, now: float) -> float:
        return max(dry_at - now, 0 if stream.window(now, self.frame_cost) else _INPUT_SECONDS)

    def _sound(self, stream: DecodeStream, usual: float) -> float:
        """The seconds that are still to be decoded."""
        received = self._received(stream)
        total = received if stream.ended else max(stream.hint or usual, _GROWTH * received)
        return total - stream.decoded * self._layout.frame_seconds

    def _received(self, stream: DecodeStream) -> float:
        return stream.received * self._layout.frame_seconds

    def _pace(self) -> start_delay.DecodeCost:
        windowing, frame_seconds = self._windowing, self._layout.frame_seconds
        chunk = windowing.codec_chunk_frames * frame_seconds
        return start_delay.DecodeCost(
            load=(windowing.codec_chunk_frames + windowing.context) * self.frame_cost / chunk,
            chunk=chunk,
            first_chunk=windowing.first * frame_seconds,
            first_cost=(windowing.first + windowing.codec_right_context_frames) * self.frame_cost,
        )
