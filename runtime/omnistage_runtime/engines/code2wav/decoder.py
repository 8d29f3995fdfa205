"""The streaming decoder: it reads the requests' input, and runs the scheduler's batches on one thread.

The end of one forward pass starts the next. So there is no background task that outlives the requests,
and the decoder never waits for a client.
"""

import asyncio
import collections
import functools
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from omnistage_runtime import current_request, warmup
from omnistage_runtime.chunks import Chunk, Mark
from omnistage_runtime.engines.code2wav import forward_pass, fragments, metrics, scheduler
from omnistage_runtime.engines.code2wav.codec import Codec, Excerpt
from omnistage_runtime.engines.code2wav.forward_pass import RowResult
from omnistage_runtime.engines.code2wav.resumption import InputTracker, LocatedFragment
from omnistage_runtime.engines.code2wav.scheduler import WindowBatch
from omnistage_runtime.engines.code2wav.streams import DecodedChunk, DecodeStream, ExpectedSeconds
from omnistage_runtime.engines.code2wav.windows import DecodeWindow, WindowConfig
from omnistage_runtime.engines.meters import Meter
from omnistage_runtime.errors import BusyError, RequestError, UnavailableError

logger = logging.getLogger(__name__)

RETRY_SECONDS = 5
# How often the scheduler runs again while streams wait for their start and nothing is being decoded.
_RESCHEDULE_SECONDS = 0.05


@dataclass
class _Request:
    """One request's stream, with the state that its input task and its output task wait on."""

    stream: DecodeStream
    is_warmup: bool
    error: Exception | None = None
    started: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.changed.clear()
            await self.changed.wait()


class StreamingDecoder:
    """Decodes the requests of one stage, one forward pass at a time.

    With `rejects_starved`, a stream that has waited too long for its start is rejected and not started.
    `on_pass` is called after each forward pass.
    """

    def __init__(
        self,
        stage: str,
        codec: Codec,
        config: WindowConfig,
        clock: Callable[[], float],
        rejects_starved: bool,
        on_pass: Callable[[], None],
    ) -> None:
        self._stage = stage
        self._codec = codec
        self._config = config
        self._clock = clock
        self._rejects_starved = rejects_starved
        self._on_pass = on_pass
        self._scheduler = scheduler.DeadlineScheduler(codec.layout, config)
        self._thread = ThreadPoolExecutor(1, "code2wav")
        self._requests: dict[DecodeStream, _Request] = {}
        self._waiting_since: dict[DecodeStream, float] = {}
        """The streams that have their first frames and have not started, with when their wait began."""
        self._pass_in_progress = False
        """Whether a forward pass is running, or is about to start."""
        self._reschedule_timer: asyncio.TimerHandle | None = None
        self.meter = Meter(stage, clock)
        self.fatal_error: Exception | None = None
        """Set while the codec cannot decode anything."""
        codec.prepare(self._scheduler.shapes.combinations())

    def predict_start_delay(self, admitted: Iterable[ExpectedSeconds], new: ExpectedSeconds) -> float:
        """Return how long the `new` stream would wait for its start.

        `admitted` has the expected length of every admitted request, also of those with no input yet.
        """
        open_streams = collections.Counter(stream.expected_seconds for stream in self._requests)
        not_yet_open = collections.Counter(admitted) - open_streams
        upcoming = [*not_yet_open.elements(), new]
        return self._scheduler.predict_start_delay(self._requests, upcoming, self._clock())

    async def decode(
        self, inputs: AsyncIterator[Chunk], expected_seconds: ExpectedSeconds, resume_from: Mark | None
    ) -> AsyncGenerator[DecodedChunk, None]:
        """Yield the audio of one request. `resume_from` is the mark of a chunk from an earlier attempt."""
        resumed = resume_from is not None
        stream = DecodeStream(
            self._codec.layout,
            self._config,
            now=self._clock(),
            expected_seconds=expected_seconds,
            resumed=resumed,
        )
        request = _Request(stream, is_warmup=warmup.is_running())
        self._requests[stream] = request
        reader = asyncio.create_task(self._read_input(request, inputs, resume_from))
        try:
            while True:
                await request.wait_until(lambda: request.error or stream.output or stream.finished)
                if request.error:
                    raise request.error
                if not stream.output:
                    break
                chunk = stream.take(self._clock())
                self._on_stream_changed(request)
                yield chunk
            if not request.is_warmup:
                self._scheduler.record_end(stream)
        finally:
            self._remove(stream)
            reader.cancel()
            await asyncio.wait([reader])

    def close(self) -> None:
        self._requests.clear()
        self._waiting_since.clear()
        self._thread.shutdown(cancel_futures=True)

    async def _read_input(
        self, request: _Request, inputs: AsyncIterator[Chunk], resume_from: Mark | None
    ) -> None:
        """Read ahead of the decoder. The read-ahead is bounded, so a slow client causes backpressure."""
        stream = request.stream
        tracker = InputTracker(self._stage, self._codec.layout, resume_from)
        has_utterances = False
        try:
            async for chunk in inputs:
                for located in tracker.split(chunk):
                    self._add_fragment(request, tracker, located)
                    has_utterances = True
                await request.wait_until(lambda: stream.needs_input)
            if has_utterances and not stream.received_frames and not resume_from:
                raise fragments.CodesError("it has no frames")
            last = tracker.end()
            stream.input_ended = True
            self._add_fragment(request, tracker, last)
        except UnavailableError as error:
            # The upstream stage's replica is lost. Decode the frames that have arrived, so that the next
            # replica need not generate them again.
            await request.wait_until(lambda: not stream.has_pending_audio)
            self._fail(request, error)
        except Exception as error:
            self._fail(request, error)

    def _add_fragment(self, request: _Request, tracker: InputTracker, located: LocatedFragment) -> None:
        utterance = request.stream.add(located.fragment, self._clock())
        utterance.offset = located.offset
        utterance.next_offset = located.next_offset
        request.stream.exclude_frames(tracker.skip_decoded_frames(utterance))
        context = max(self._config.codec_left_context_frames, self._config.codec_right_context_frames)
        if utterance.ended and 0 < utterance.frames < context and not request.is_warmup:
            message = "Request %s: the context of %d frames is longer than an utterance of %d"
            logger.warning(message, current_request.get_id(), context, utterance.frames)
        self._on_stream_changed(request)

    def _fail(self, request: _Request, error: Exception) -> None:
        self._remove(request.stream)
        request.error = error
        request.changed.set()

    def _remove(self, stream: DecodeStream) -> None:
        self._requests.pop(stream, None)
        self._waiting_since.pop(stream, None)
        self.meter.set(self.meter.busy, len(self._waiting_since))

    def _on_stream_changed(self, request: _Request) -> None:
        """Wake the request's tasks, and run the scheduler if the stream has a window to decode."""
        request.changed.set()
        stream = request.stream
        now = self._clock()
        is_new = stream.underrun_at is None and not request.started and stream in self._requests
        if self._pass_in_progress and not is_new:
            return
        if stream.next_window(now, self._scheduler.frame_cost) is None:
            return
        if is_new:
            self._waiting_since.setdefault(stream, now)
            self.meter.set(self.meter.busy, len(self._waiting_since))
        self._schedule_pass()

    def _schedule_pass(self) -> None:
        if not self._pass_in_progress:
            # Other input that arrives in this iteration of the event loop can join the batch.
            self._pass_in_progress = True
            asyncio.get_running_loop().call_soon(self._start_pass)

    def _reject_starved(self, now: float) -> None:
        """Reject the streams that have waited `STARVED_SECONDS` for their first forward pass."""
        for stream in list(self._waiting_since):
            request = self._requests[stream]
            if now - stream.input_ready_at >= scheduler.STARVED_SECONDS and not request.is_warmup:
                message = f"The stage {self._stage} has no capacity for this stream: all would stutter."
                self._fail(request, BusyError(message, RETRY_SECONDS))

    def _choose_batch(self) -> WindowBatch | None:
        now = self._clock()
        if self._rejects_starved:
            self._reject_starved(now)
        batch = self._scheduler.next_batch(self._requests, now)
        for stream in batch.windows if batch else ():
            if stream in self._waiting_since:
                waited = now - self._waiting_since.pop(stream)
                request = self._requests[stream]
                request.started = True
                if not request.is_warmup:
                    self.meter.waited(waited)
        self.meter.set(1 if batch else 0, len(self._waiting_since))
        return batch

    def _start_pass(self) -> None:
        loop = asyncio.get_running_loop()
        batch = self._choose_batch()
        self._pass_in_progress = batch is not None
        if self._reschedule_timer:
            self._reschedule_timer.cancel()
        if batch:
            excerpts = [window.excerpt() for window in batch.windows.values()]
            on_done = functools.partial(self._end_pass, batch, self._clock())
            running = loop.run_in_executor(self._thread, self._run_pass, excerpts, batch.rows)
            running.add_done_callback(on_done)
        elif self._waiting_since:
            self._reschedule_timer = loop.call_later(_RESCHEDULE_SECONDS, self._schedule_pass)

    def _run_pass(self, excerpts: list[Excerpt], rows: int) -> list[RowResult]:
        """Run a forward pass, on the decoder's thread.

        If every row failed, check that the codec still works.
        """
        results = forward_pass.run(self._codec, excerpts, rows)
        if all(isinstance(result, Exception) and not isinstance(result, RequestError) for result in results):
            self.fatal_error = forward_pass.probe(self._codec, self._config.first_chunk_frames)
        return results

    def _end_pass(self, batch: WindowBatch, started_at: float, done: asyncio.Future[list[RowResult]]) -> None:
        if done.cancelled():
            return
        now = self._clock()
        results = done.result()
        self._on_pass()
        if not any(isinstance(result, Exception) for result in results):
            self._scheduler.record_pass(batch, now - started_at)
        # A request that was aborted during the pass is None here.
        requests = [self._requests.get(stream) for stream in batch.windows]
        if any(request and not request.is_warmup for request in requests):
            metrics.BATCH_SIZE.labels(self._stage).observe(len(requests))
        for request, window, result in zip(requests, batch.windows.values(), results, strict=True):
            if request:
                self._deliver(request, window, result, now)
        self._start_pass()

    def _deliver(self, request: _Request, window: DecodeWindow, result: RowResult, now: float) -> None:
        if isinstance(result, Exception):
            self._fail(request, result)
            return
        if not (request.is_warmup or request.stream.is_resuming):
            metrics.record_chunk(self._stage, self.meter, request.stream, now)
        request.stream.deliver(window, result, now)
        request.changed.set()
