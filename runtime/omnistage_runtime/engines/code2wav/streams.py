"""The state of one request: its buffered frames, its next window, and its client's playback deadline.

The client is assumed to start playing at the first audio, and to buffer only what it has been sent.
"""

import collections
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from omnistage_runtime.chunks import Mark
from omnistage_runtime.engines.code2wav import resumption
from omnistage_runtime.engines.code2wav.codec import Layout
from omnistage_runtime.engines.code2wav.fragments import Fragment
from omnistage_runtime.engines.code2wav.utterances import Utterance
from omnistage_runtime.engines.code2wav.windows import DecodeWindow, WindowConfig

ExpectedSeconds: TypeAlias = float | None
"""About how many seconds of audio a request will have, or None if that is not known in advance."""

READ_AHEAD_SECONDS = 10.0

_MAX_QUEUED_CHUNKS = 2
# No client is assumed to have more audio than this. Otherwise a stream that is minutes ahead would not be
# scheduled for minutes, and its input stage and the gateway would abort the request as stalled.
_MAX_BUFFERED_SECONDS = 60.0
# A chunk is sized so that decoding it takes no more than this share of the time until an underrun.
_SHARE_OF_SLACK = 0.8


class DecodedChunk(NamedTuple):
    """The audio of one chunk, and the mark from which the audio after it can be decoded again."""

    audio: NDArray[Any]
    mark: Mark


class DecodeStream:
    """One request, as the scheduler sees it. It has no clock: callers pass the time in."""

    def __init__(
        self,
        layout: Layout,
        config: WindowConfig,
        now: float,
        expected_seconds: ExpectedSeconds = None,
        resumed: bool = False,
    ) -> None:
        self._layout = layout
        self._config = config
        self._utterances: collections.deque[Utterance] = collections.deque()
        self._decoded_chunks = 0
        self.expected_seconds = expected_seconds
        self.received_frames = 0
        self.decoded_frames = 0
        self.input_ended = False
        self.output: collections.deque[DecodedChunk] = collections.deque()
        """The chunks that are decoded and not yet sent."""
        self.is_resuming = resumed
        """Whether the client has audio from an earlier replica, and none from this replica yet."""
        self.input_ready_at = now
        """When the stream's last wait for input ended."""
        self.underrun_at = now if resumed else None
        """When the client will run out of audio. None before the first audio."""

    @property
    def needs_input(self) -> bool:
        """Whether the stream has buffered fewer frames than it may read ahead."""
        read_ahead = max(READ_AHEAD_SECONDS / self._layout.frame_seconds, self._config.max_window_frames)
        return self.received_frames - self.decoded_frames < read_ahead

    @property
    def is_backpressured(self) -> bool:
        """Whether the client is reading too slowly to take more audio."""
        return len(self.output) >= _MAX_QUEUED_CHUNKS

    @property
    def finished(self) -> bool:
        """Whether all input has arrived and is decoded."""
        return self.input_ended and not self._utterances

    @property
    def has_pending_audio(self) -> bool:
        """Whether the stream can send more audio even if no more input arrives."""
        if self.output:
            return True
        if not self._utterances:
            return False
        utterance = self._utterances[0]
        return utterance.ended or utterance.frames - utterance.decoded >= self._config.max_window_frames

    def add(self, fragment: Fragment, now: float) -> Utterance:
        """Buffer a fragment, and return the utterance that it belongs to."""
        if self._next_chunk_frames(now, 0) == 0:
            self.input_ready_at = now
        if self._utterances and not self._utterances[-1].ended:
            self._utterances[-1].extend(fragment.codes, history=self._config.max_window_frames)
        else:
            self._utterances.append(Utterance(fragment.codes))
        utterance = self._utterances[-1]
        utterance.ended = fragment.ends_utterance
        self.received_frames += len(fragment.codes)
        self._drop_finished()
        return utterance

    def exclude_frames(self, frames: int) -> None:
        """Subtract frames that were just added from the count, because an earlier attempt decoded them."""
        self.received_frames -= frames
        self._drop_finished()

    def next_window(self, now: float, frame_cost: float) -> DecodeWindow | None:
        """Return the window to decode now, if any. `frame_cost` is the time to decode one frame."""
        if self.is_backpressured:
            return None
        frames = self._next_chunk_frames(now, frame_cost)
        if not frames:
            return None
        utterance = self._utterances[0]
        chunk = range(utterance.decoded, utterance.decoded + frames)
        return DecodeWindow(utterance, chunk, self._config.with_context(chunk, utterance.frames))

    def deliver(self, window: DecodeWindow, audio: NDArray[Any], now: float) -> None:
        """Queue the audio of a decoded window, and extend the playback deadline by its length."""
        frames = len(window.keep)
        window.utterance.advance(frames)
        self.output.append(DecodedChunk(window.trim(audio), resumption.mark(window.utterance)))
        self.is_resuming = False
        self.decoded_frames += frames
        self._decoded_chunks += 1
        self._drop_finished()
        plays_from = min(max(now, self.underrun_at or now), now + _MAX_BUFFERED_SECONDS)
        self.underrun_at = plays_from + frames * self._layout.frame_seconds

    def take(self, now: float) -> DecodedChunk:
        """Dequeue a chunk to send.

        A chunk that is taken late is also played late, so the deadline moves back. A client that reads slowly
        therefore gains no priority.
        """
        queued_seconds = sum(len(chunk.audio) for chunk in self.output) / self._layout.sample_rate
        self.underrun_at = max(now + queued_seconds, self.underrun_at or now)
        return self.output.popleft()

    def _drop_finished(self) -> None:
        while self._utterances and self._utterances[0].is_fully_decoded:
            self._utterances.popleft()

    def _next_chunk_frames(self, now: float, frame_cost: float) -> int:
        """Return the size of the next chunk, or 0 if it must wait for more input."""
        if not self._utterances:
            return 0
        utterance = self._utterances[0]
        # The last frames of an open utterance cannot be decoded before their right context has arrived.
        held_back = 0 if utterance.ended else self._config.codec_right_context_frames
        decodable = utterance.frames - utterance.decoded - held_back
        size = self._config.next_chunk_frames(self._decoded_chunks, self.decoded_frames)
        if self.underrun_at is not None and not self._config.codec_chunk_ramp:
            size = self._shorten(size, decodable, self.underrun_at - now, frame_cost)
        if decodable < size and not utterance.ended:
            return 0
        return min(size, decodable)

    def _shorten(self, size: int, decodable: int, slack: float, frame_cost: float) -> int:
        """Return a chunk size for which both the input and the decoding are ready before an underrun.

        The result is never below the size of a stream's first chunk.
        """
        min_size = self._config.first_chunk_frames
        context = self._config.context_frames
        if 0 < (min_size + context) * frame_cost < slack:
            size = min(size, int(_SHARE_OF_SLACK * slack / frame_cost) - context)
        # Stop waiting for a full chunk once the frames that have arrived would play for as long as the slack
        # that is left. At that moment, half of the client's buffer is used up. Decoding then makes the buffer
        # grow, if the input arrives faster than real time.
        if decodable * self._layout.frame_seconds >= slack - (decodable + context) * frame_cost:
            size = min(size, decodable)
        return max(size, min_size)
