"""The decoder as a stage's engine: its settings, its warm-up, and whom it lets in."""

import contextlib
import dataclasses
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator

from pydantic import BaseModel, ConfigDict, Field

from omnistage_api import Json
from omnistage_runtime import chunks, resuming
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import arguments
from omnistage_runtime.engines.base import Context, Engine
from omnistage_runtime.engines.code2wav import fragments, scheduler
from omnistage_runtime.engines.code2wav.codec import Codec
from omnistage_runtime.engines.code2wav.decoder import RETRY_SECONDS, StreamingDecoder
from omnistage_runtime.engines.code2wav.streams import ExpectedSeconds
from omnistage_runtime.engines.code2wav.windows import WindowConfig
from omnistage_runtime.errors import BusyError

_REHEARSAL_SECONDS = 5.0
_MOST_REHEARSALS = 8


class Arguments(BaseModel):
    """The engine arguments of every Code2Wav stage. A codec with more of them extends this."""

    model_config = ConfigDict(extra="forbid")

    admission: bool = True
    max_start_delay_seconds: float = Field(5, ge=0, le=scheduler.STARVED_SECONDS)


class Code2Wav(Engine):
    """Takes chunks with the tensor `codes`, and gives audio. A subclass loads the codec."""

    def __init__(
        self,
        context: Context,
        codec: Codec,
        settings: Arguments | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(context)
        self.codec = codec
        self._settings = settings or arguments.parse(Arguments, context.settings.engine_args)
        self._windowing = WindowConfig.of(codec.layout, context.stage.edge)
        self._patience = min(self._settings.max_start_delay_seconds, context.timeouts.queue_seconds)
        name, refuses = context.stage.model_stage, self._settings.admission
        self._decoder = StreamingDecoder(name, codec, self._windowing, clock, refuses, self._step)
        self.meter = self._decoder.meter
        self._admitted: list[ExpectedSeconds] = []

    def rehearsals(self) -> list[tuple[Json, list[Chunk]]]:
        """A batch of streams through every size of chunk. Their passes are admission's first measurements."""
        layout, windowing = self.codec.layout, self._windowing
        longest = math.ceil(_REHEARSAL_SECONDS / layout.frame_seconds)
        frames = min(sum(windowing.opening()) + windowing.codec_right_context_frames, longest)
        count = min(windowing.decode_batch_max_size or _MOST_REHEARSALS, _MOST_REHEARSALS)
        return [({}, [Chunk(tensors={"codes": fragments.blank(frames, layout)})]) for _ in range(count)]

    def admit(self, params: Json) -> None:
        if not (self._settings.admission and self._admitted):
            return
        excess = self._decoder.wait(self._admitted, _hint(params)) - self._patience
        if excess > 0:
            stage, count = self.context.stage.model_stage, len(self._admitted)
            message = f"The stage {stage} has {count} streams, and one more would make them stutter."
            raise BusyError(message, retry_after=math.ceil(min(excess, RETRY_SECONDS)))

    @contextlib.contextmanager
    def hold(self, params: Json) -> Iterator[None]:
        self._admitted.append(hint := _hint(params))
        try:
            yield
        finally:
            self._admitted.remove(hint)

    def resumption(self, params: Json) -> resuming.Way:
        return resuming.Way.SEEK

    def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        return self.take_up(params, inputs, None)

    async def take_up(
        self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past | None
    ) -> AsyncGenerator[Chunk, None]:
        sounds = self._decoder.sounds(inputs, _hint(params), past.mark if past else None)
        async with contextlib.aclosing(sounds):
            async for sound, mark in sounds:
                yield dataclasses.replace(chunks.audio(sound, self.codec.layout.sample_rate), mark=mark)

    def check(self) -> None:
        if self._decoder.breakdown:
            raise self._decoder.breakdown

    def close(self) -> None:
        self._decoder.close()

    def _step(self) -> None:
        self.steps += 1


def _hint(params: Json) -> ExpectedSeconds:
    return params.get("expected_seconds")
