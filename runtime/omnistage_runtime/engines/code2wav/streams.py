"""One request's progress: the frames that it has, the window that it needs next, and its listener's buffer.

The listener is taken to start playing at the first sound, and to have no buffer but what it has been sent.
"""

import collections
from typing import Any, TypeAlias

from numpy.typing import NDArray

from omnistage_runtime.chunks import Mark
from omnistage_runtime.engines.code2wav import resumption
from omnistage_runtime.engines.code2wav.codec import Layout
from omnistage_runtime.engines.code2wav.fragments import Fragment
from omnistage_runtime.engines.code2wav.utterances import Utterance
from omnistage_runtime.engines.code2wav.windows import DecodeWindow, WindowConfig

ExpectedSeconds: TypeAlias = float | None
"""Roughly how many seconds of sound a request will have, if that is known beforehand."""

READ_AHEAD_SECONDS = 10.0

_UNTAKEN_SOUNDS = 2
# No listener is taken to have more sound than this. Otherwise one that is minutes ahead would be passed over
# for minutes, and its feeder and its gateway would give the request up as stalled.
_MOST_LEAD_SECONDS = 60.0
# A chunk is sized so that decoding it takes no more than this share of the time until playback runs dry.
_SHARE_OF_SLACK = 0.8


class DecodeStream:
    def __init__(
        self,
        layout: Layout,
        windowing: WindowConfig,
        now: float,
        hint: ExpectedSeconds = None,
        resumed: bool = False,
    ) -> None:
        self._layout, self._windowing, self.hint = layout, windowing, hint
        self._utterances: collections.deque[Utterance] = collections.deque()
        self._chunks = 0
        self.received = self.decoded = 0
        self.ended = False
        self.output: collections.deque[NDArray[Any]] = collections.deque()
        self.marks: collections.deque[Mark] = collections.deque()
        """One for each sound, which whoever takes that must take too."""
        self.rejoining = resumed
        """Its listener has been playing what another replica sent, and has had nothing from this one."""
        self.input_ready_at = now
        """When it last had to wait for input."""
        self.underrun_at = now if resumed else None
        """When its listener runs out of sound; None until it has had some."""

    @property
    def hungry(self) -> bool:
        enough = max(READ_AHEAD_SECONDS / self._layout.frame_seconds, self._windowing.widest)
        return self.received - self.decoded < enough

    @property
    def blocked(self) -> bool:
        """Its listener is behind, so it can use no more sound."""
        return len(self.output) >= _UNTAKEN_SOUNDS

    @property
    def finished(self) -> bool:
        return self.ended and not self._utterances

    @property
    def stocked(self) -> bool:
        """Whether it has more to give, even if no more input comes."""
        if self.output or not self._utterances:
            return bool(self.output)
        first = self._utterances[0]
        return first.ended or first.frames - first.decoded >= self._windowing.widest

    def add(self, piece: Fragment, now: float) -> Utterance:
        if self._next_size(now, 0) == 0:
            self.input_ready_at = now
        if self._utterances and not self._utterances[-1].ended:
            self._utterances[-1].extend(piece.codes, history=self._windowing.widest)
        else:
            self._utterances.append(Utterance(piece.codes))
        utterance = self._utterances[-1]
        utterance.ended = piece.ends
        self.received += len(piece.codes)
        self._drop_finished()
        return utterance

    def discount(self, frames: int) -> None:
        """So many of those just added needed no decoding."""
        self.received -= frames
        self._drop_finished()

    def window(self, now: float, frame_cost: float) -> DecodeWindow | None:
        """The window that it wants decoded now, when reading a frame takes `frame_cost` seconds."""
        if self.blocked or not (size := self._next_size(now, frame_cost)):
            return None
        utterance = self._utterances[0]
        keep = range(utterance.decoded, utterance.decoded + size)
        return DecodeWindow(utterance, keep, self._windowing.read(keep, utterance.frames))

    def deliver(self, window: DecodeWindow, sound: NDArray[Any], now: float) -> None:
        window.utterance.advance(len(window.keep))
        self.marks.append(resumption.mark(window.utterance))
        self.rejoining = False
        self.decoded += len(window.keep)
        self._chunks += 1
        self._drop_finished()
        self.output.append(window.trim(sound))
        plays_from = min(max(now, self.underrun_at or now), now + _MOST_LEAD_SECONDS)
        self.underrun_at = plays_from + len(window.keep) * self._layout.frame_seconds

    def take(self, now: float) -> NDArray[Any]:
        """The next sound. One that is taken late is played late, so a slow listener gains no priority."""
        untaken = sum(map(len, self.output)) / self._layout.sample_rate
        self.underrun_at = max(now + untaken, self.underrun_at or now)
        return self.output.popleft()

    def _drop_finished(self) -> None:
        while self._utterances and (first := self._utterances[0]).ended and first.decoded == first.frames:
            self._utterances.popleft()

    def _next_size(self, now: float, frame_cost: float) -> int:
        if not self._utterances:
            return 0
        utterance, windowing = self._utterances[0], self._windowing
        unsettled = 0 if utterance.ended else windowing.codec_right_context_frames
        on_hand = utterance.frames - utterance.decoded - unsettled
        size = windowing.size(self._chunks, self.decoded)
        if self.underrun_at is not None and not windowing.codec_chunk_ramp:
            size = self._shorten(size, on_hand, self.underrun_at - now, frame_cost)
        return min(size, on_hand) if on_hand >= size or utterance.ended else 0

    def _shorten(self, size: int, on_hand: int, slack: float, frame_cost: float) -> int:
        """Grow no faster than the decoder and the input allow, and never fall below the first chunk."""
        least, context = self._windowing.first, self._windowing.context
        if 0 < (least + context) * frame_cost < slack:
            size = min(size, int(_SHARE_OF_SLACK * slack / frame_cost) - context)
        # Once the frames on hand would play for as long as the time left, half the buffer is gone. Going then
        # grows the buffer whenever the input is faster than real time, by however little.
        if on_hand * self._layout.frame_seconds >= slack - (on_hand + context) * frame_cost:
            size = min(size, on_hand)
        return max(size, least)
