"""Carries out the scheduler's decisions, one forward pass at a time, on a thread of its own.

The end of one pass starts the next, so no task outlives the requests, and none waits for a listener.
"""

import asyncio
import functools
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from omnistage_runtime import warmup
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.code2wav import metrics, passes, pieces, schedule
from omnistage_runtime.engines.code2wav.codec import Codec, Excerpt
from omnistage_runtime.engines.code2wav.streams import Stream
from omnistage_runtime.engines.code2wav.utterances import Window
from omnistage_runtime.engines.code2wav.windows import Windowing
from omnistage_runtime.errors import RequestError

logger = logging.getLogger(__name__)


@dataclass
class _Request:
    stream: Stream
    synthetic: bool
    error: Exception | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.changed.clear()
            await self.changed.wait()


class Decoder:
    def __init__(self, stage: str, codec: Codec, windowing: Windowing, clock: Callable[[], float]) -> None:
        self._stage, self._codec, self._windowing, self._clock = stage, codec, windowing, clock
        self._scheduler = schedule.Scheduler(codec.layout, windowing)
        self._requests: dict[Stream, _Request] = {}
        self._thread = ThreadPoolExecutor(1, "code2wav")
        self._busy = False
        self.breakdown: Exception | None = None
        """Why the codec can no longer decode anything."""
        codec.prepare(self._scheduler.shapes.each())

    def wait(self, admitted: int) -> float:
        """How long one more stream would wait for its start. Some admitted ones may have no input yet."""
        expected = max(0, admitted - len(self._requests))
        return self._scheduler.wait(self._requests, expected, self._clock())

    async def sounds(self, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[NDArray[Any], None]:
        stream = Stream(self._codec.layout, self._windowing, self._clock())
        request = self._requests[stream] = _Request(stream, warmup.is_running())
        reader = asyncio.create_task(self._read(request, inputs))
        try:
            while True:
                await request.until(lambda: request.error or stream.sounds or stream.finished)
                if request.error:
                    raise request.error
                if not stream.sounds:
                    break
                sound = stream.take(self._clock())
                self._notice(request)
                yield sound
            if not request.synthetic:
                self._scheduler.note_end(stream)
        finally:
            self._requests.pop(stream, None)
            reader.cancel()
            await asyncio.wait([reader])

    def close(self) -> None:
        self._requests.clear()
        self._thread.shutdown(cancel_futures=True)

    async def _read(self, request: _Request, inputs: AsyncIterator[Chunk]) -> None:
        """Read ahead of the decoder, but not far, so that a slow listener still holds back its feeder."""
        stream, layout, spoken = request.stream, self._codec.layout, False
        try:
            async for chunk in inputs:
                for piece in pieces.split(chunk, layout):
                    self._add(request, piece)
                    spoken = True
                await request.until(lambda: stream.hungry)
            if spoken and not stream.received:
                raise pieces.CodesError("it has no frames")
            stream.ended = True
            self._add(request, pieces.Piece(pieces.blank(0, layout), ends=True))
        except Exception as error:
            self._fail(request, error)

    def _add(self, request: _Request, piece: pieces.Piece) -> None:
        frames = request.stream.add(piece, self._clock()).frames
        context = max(self._windowing.codec_left_context_frames, self._windowing.codec_right_context_frames)
        if piece.ends and 0 < frames < context and not request.synthetic:
            text = "Request %s: the context of %d frames is longer than an utterance of %d"
            logger.warning(text, warmup.current(), context, frames)
        self._notice(request)

    def _fail(self, request: _Request, error: Exception) -> None:
        self._requests.pop(request.stream, None)
        request.error = error
        request.changed.set()

    def _notice(self, request: _Request) -> None:
        request.changed.set()
        if not self._busy and request.stream.window(self._clock(), self._scheduler.frame_cost):
            # What else arrives in this turn of the loop can join the batch.
            self._busy = True
            asyncio.get_running_loop().call_soon(self._start_pass)

    def _start_pass(self) -> None:
        batch = self._scheduler.batch(self._requests, self._clock())
        self._busy = batch is not None
        if batch:
            excerpts = [window.excerpt() for window in batch.windows.values()]
            ended = functools.partial(self._end_pass, batch, self._clock())
            running = asyncio.get_running_loop().run_in_executor(
                self._thread, self._run, excerpts, batch.rows
            )
            running.add_done_callback(ended)

    def _run(self, excerpts: list[Excerpt], rows: int) -> list[passes.Outcome]:
        outcomes = passes.run(self._codec, excerpts, rows)
        if all(isinstance(each, Exception) and not isinstance(each, RequestError) for each in outcomes):
            self.breakdown = passes.probe(self._codec, self._windowing.first)
        return outcomes

    def _end_pass(
        self, batch: schedule.Batch, began: float, done: asyncio.Future[list[passes.Outcome]]
    ) -> None:
        if done.cancelled():
            return
        now, outcomes = self._clock(), done.result()
        if not any(isinstance(outcome, Exception) for outcome in outcomes):
            self._scheduler.note_pass(batch, now - began)
        requests = [self._requests.get(stream) for stream in batch.windows]
        if any(request and not request.synthetic for request in requests):
            metrics.BATCH.labels(self._stage).observe(len(requests))
        for request, window, outcome in zip(requests, batch.windows.values(), outcomes, strict=True):
            if request:
                self._settle(request, window, outcome, now)
        self._start_pass()

    def _settle(self, request: _Request, window: Window, outcome: passes.Outcome, now: float) -> None:
        if isinstance(outcome, Exception):
            self._fail(request, outcome)
            return
        if not request.synthetic:
            metrics.note_chunk(self._stage, request.stream, now)
        request.stream.deliver(window, outcome, now)
        request.changed.set()
