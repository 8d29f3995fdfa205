"""Carries out the scheduler's decisions, one forward pass at a time, on a thread of its own.

The end of one pass starts the next, so no task outlives the requests, and none waits for a listener.
"""

import asyncio
import collections
import functools
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from omnistage_runtime import current_request, warmup
from omnistage_runtime.chunks import Chunk, Mark
from omnistage_runtime.engines.code2wav import forward_pass, fragments, metrics, scheduler
from omnistage_runtime.engines.code2wav.codec import Codec, Excerpt
from omnistage_runtime.engines.code2wav.resumption import InputTracker
from omnistage_runtime.engines.code2wav.streams import DecodeStream, ExpectedSeconds
from omnistage_runtime.engines.code2wav.utterances import InputOffset
from omnistage_runtime.engines.code2wav.windows import DecodeWindow, WindowConfig
from omnistage_runtime.engines.meters import Meter
from omnistage_runtime.errors import BusyError, RequestError, UnavailableError

logger = logging.getLogger(__name__)

RETRY_SECONDS = 5
# How often a stream that is kept waiting is looked at again while nothing is being decoded.
_REVIEW_SECONDS = 0.05


@dataclass
class _Request:
    stream: DecodeStream
    synthetic: bool
    error: Exception | None = None
    started: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.changed.clear()
            await self.changed.wait()


class StreamingDecoder:
    def __init__(
        self,
        stage: str,
        codec: Codec,
        windowing: WindowConfig,
        clock: Callable[[], float],
        refuses: bool,
        step: Callable[[], None],
    ) -> None:
        """One that `refuses` ends a starved stream instead of starting it. `step` follows each pass."""
        self._stage, self._codec, self._windowing, self._clock = stage, codec, windowing, clock
        self._scheduler = scheduler.DeadlineScheduler(codec.layout, windowing)
        self._requests: dict[DecodeStream, _Request] = {}
        self._thread = ThreadPoolExecutor(1, "code2wav")
        self._waiting: dict[DecodeStream, float] = {}
        """The streams that have their first frames and have not started, and since when."""
        self._refuses, self._busy = refuses, False
        self._review: asyncio.TimerHandle | None = None
        self.meter, self._step = Meter(stage, clock), step
        self.breakdown: Exception | None = None
        """Why the codec can no longer decode anything."""
        codec.prepare(self._scheduler.shapes.combinations())

    def wait(self, admitted: Iterable[ExpectedSeconds], hint: ExpectedSeconds) -> float:
        """How long one more stream would wait for its start. Some admitted ones may have no input yet."""
        coming = collections.Counter(admitted) - collections.Counter(each.hint for each in self._requests)
        return self._scheduler.wait(self._requests, [*coming.elements(), hint], self._clock())

    async def sounds(
        self, inputs: AsyncIterator[Chunk], hint: ExpectedSeconds, reached: Mark | None
    ) -> AsyncGenerator[tuple[NDArray[Any], Mark], None]:
        """Each with the mark from which those after it can be made, as `reached`."""
        stream = DecodeStream(
            self._codec.layout, self._windowing, self._clock(), hint, resumed=reached is not None
        )
        request = self._requests[stream] = _Request(stream, warmup.is_running())
        reader = asyncio.create_task(self._read(request, inputs, reached))
        try:
            while True:
                await request.until(lambda: request.error or stream.output or stream.finished)
                if request.error:
                    raise request.error
                if not stream.output:
                    break
                sound = stream.take(self._clock())
                self._notice(request)
                yield sound, stream.marks.popleft()
            if not request.synthetic:
                self._scheduler.record_end(stream)
        finally:
            self._forget(stream)
            reader.cancel()
            await asyncio.wait([reader])

    def close(self) -> None:
        self._requests.clear()
        self._waiting.clear()
        self._thread.shutdown(cancel_futures=True)

    async def _read(self, request: _Request, inputs: AsyncIterator[Chunk], reached: Mark | None) -> None:
        """Read ahead of the decoder, but not far, so that a slow listener still holds back its feeder."""
        stream, places, spoken = request.stream, InputTracker(self._stage, self._codec.layout, reached), False
        try:
            async for chunk in inputs:
                for found in places.split(chunk):
                    self._add(request, places, *found)
                    spoken = True
                await request.until(lambda: stream.hungry)
            if spoken and not stream.received and not reached:
                raise fragments.CodesError("it has no frames")
            last = places.end()
            stream.ended = True
            self._add(request, places, *last)
        except UnavailableError as error:
            # What a lost feeder has sent is used up first, so that its successor need not make it again.
            await request.until(lambda: not stream.stocked)
            self._fail(request, error)
        except Exception as error:
            self._fail(request, error)

    def _add(
        self,
        request: _Request,
        places: InputTracker,
        piece: fragments.Fragment,
        own: InputOffset,
        after: InputOffset,
    ) -> None:
        utterance = request.stream.add(piece, self._clock())
        utterance.place, utterance.next, frames = own, after, utterance.frames
        request.stream.discount(places.pass_heard(utterance))
        context = max(self._windowing.codec_left_context_frames, self._windowing.codec_right_context_frames)
        if piece.ends and 0 < frames < context and not request.synthetic:
            text = "Request %s: the context of %d frames is longer than an utterance of %d"
            logger.warning(text, current_request.get_id(), context, frames)
        self._notice(request)

    def _fail(self, request: _Request, error: Exception) -> None:
        self._forget(request.stream)
        request.error = error
        request.changed.set()

    def _forget(self, stream: DecodeStream) -> None:
        self._requests.pop(stream, None)
        self._waiting.pop(stream, None)
        self.meter.set(self.meter.busy, len(self._waiting))

    def _notice(self, request: _Request) -> None:
        request.changed.set()
        stream, now = request.stream, self._clock()
        is_new = stream.underrun_at is None and not request.started and stream in self._requests
        if (is_new or not self._busy) and stream.window(now, self._scheduler.frame_cost):
            if is_new:
                self._waiting.setdefault(stream, now)
                self.meter.set(self.meter.busy, len(self._waiting))
            self._wake()

    def _wake(self) -> None:
        if not self._busy:
            # What else arrives in this turn of the loop can join the batch.
            self._busy = True
            asyncio.get_running_loop().call_soon(self._start_pass)

    def _choose(self) -> scheduler.WindowBatch | None:
        now, waiting = self._clock(), self._waiting
        for stream in [each for each in waiting if now - each.input_ready_at >= scheduler.STARVED_SECONDS]:
            if self._refuses and not self._requests[stream].synthetic:
                message = f"The stage {self._stage} has no room for this stream: all of them would stutter."
                self._fail(self._requests[stream], BusyError(message, RETRY_SECONDS))
        batch = self._scheduler.batch(self._requests, now)
        for stream in waiting.keys() & (batch.windows if batch else ()):
            request, since = self._requests[stream], waiting.pop(stream)
            request.started = True
            if not request.synthetic:
                self.meter.waited(now - since)
        self.meter.set(1 if batch else 0, len(waiting))
        return batch

    def _start_pass(self) -> None:
        batch = self._choose()
        self._busy = batch is not None
        if self._review:
            self._review.cancel()
        if not batch and self._waiting:
            self._review = asyncio.get_running_loop().call_later(_REVIEW_SECONDS, self._wake)
        if batch:
            excerpts = [window.excerpt() for window in batch.windows.values()]
            ended = functools.partial(self._end_pass, batch, self._clock())
            running = asyncio.get_running_loop().run_in_executor(
                self._thread, self._run, excerpts, batch.rows
            )
            running.add_done_callback(ended)

    def _run(self, excerpts: list[Excerpt], rows: int) -> list[forward_pass.Outcome]:
        outcomes = forward_pass.run(self._codec, excerpts, rows)
        if all(isinstance(each, Exception) and not isinstance(each, RequestError) for each in outcomes):
            self.breakdown = forward_pass.probe(self._codec, self._windowing.first)
        return outcomes

    def _end_pass(
        self, batch: scheduler.WindowBatch, began: float, done: asyncio.Future[list[forward_pass.Outcome]]
    ) -> None:
        if done.cancelled():
            return
        now, outcomes = self._clock(), done.result()
        self._step()
        if not any(isinstance(outcome, Exception) for outcome in outcomes):
            self._scheduler.record_pass(batch, now - began)
        requests = [self._requests.get(stream) for stream in batch.windows]
        if any(request and not request.synthetic for request in requests):
            metrics.BATCH.labels(self._stage).observe(len(requests))
        for request, window, outcome in zip(requests, batch.windows.values(), outcomes, strict=True):
            if request:
                self._settle(request, window, outcome, now)
        self._start_pass()

    def _settle(
        self, request: _Request, window: DecodeWindow, outcome: forward_pass.Outcome, now: float
    ) -> None:
        if isinstance(outcome, Exception):
            self._fail(request, outcome)
            return
        if not (request.synthetic or request.stream.rejoining):
            metrics.note_chunk(self._stage, self.meter, request.stream, now)
        request.stream.deliver(window, outcome, now)
        request.changed.set()
