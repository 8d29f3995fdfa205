"""The Code2Wav engine: the streaming decoder with its settings, warm-up and admission control."""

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

_MAX_WARMUP_SECONDS = 5.0
_MAX_WARMUP_REQUESTS = 8


class Arguments(BaseModel):
    """The engine arguments of every Code2Wav stage. A codec that has more of them extends this class."""

    model_config = ConfigDict(extra="forbid")

    admission: bool = True
    max_start_delay_seconds: float = Field(5, ge=0, le=scheduler.STARVED_SECONDS)


class Code2Wav(Engine):
    """An engine that decodes chunks with the tensor `codes` into audio. A subclass loads the codec."""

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
        self._window_config = WindowConfig.parse(codec.layout, context.stage.edge)
        self._max_start_delay = min(self._settings.max_start_delay_seconds, context.timeouts.queue_seconds)
        self._decoder = StreamingDecoder(
            context.stage.model_stage,
            codec,
            self._window_config,
            clock,
            rejects_starved=self._settings.admission,
            on_pass=self._count_step,
        )
        self.meter = self._decoder.meter
        self._admitted_lengths: list[ExpectedSeconds] = []

    def rehearsals(self) -> list[tuple[Json, list[Chunk]]]:
        """Return the warm-up requests: a batch of streams that use every chunk size.

        They give admission control its first measurements of the decoder's speed.
        """
        layout = self.codec.layout
        config = self._window_config
        max_frames = math.ceil(_MAX_WARMUP_SECONDS / layout.frame_seconds)
        frames = min(sum(config.ramp_sizes()) + config.codec_right_context_frames, max_frames)
        count = min(config.decode_batch_max_size or _MAX_WARMUP_REQUESTS, _MAX_WARMUP_REQUESTS)
        return [({}, [Chunk(tensors={"codes": fragments.blank(frames, layout)})]) for _ in range(count)]

    def admit(self, params: Json) -> None:
        if not self._settings.admission or not self._admitted_lengths:
            return
        delay = self._decoder.predict_start_delay(self._admitted_lengths, _expected_seconds(params))
        excess = delay - self._max_start_delay
        if excess > 0:
            stage = self.context.stage.model_stage
            count = len(self._admitted_lengths)
            message = f"The stage {stage} has {count} streams, and one more would make them stutter."
            raise BusyError(message, retry_after=math.ceil(min(excess, RETRY_SECONDS)))

    @contextlib.contextmanager
    def hold(self, params: Json) -> Iterator[None]:
        expected_seconds = _expected_seconds(params)
        self._admitted_lengths.append(expected_seconds)
        try:
            yield
        finally:
            self._admitted_lengths.remove(expected_seconds)

    def resumption(self, params: Json) -> resuming.Way:
        return resuming.Way.SEEK

    def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        return self.take_up(params, inputs, None)

    async def take_up(
        self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past | None
    ) -> AsyncGenerator[Chunk, None]:
        decoded = self._decoder.decode(inputs, _expected_seconds(params), past.mark if past else None)
        async with contextlib.aclosing(decoded):
            async for audio, mark in decoded:
                yield dataclasses.replace(chunks.audio(audio, self.codec.layout.sample_rate), mark=mark)

    def check(self) -> None:
        if self._decoder.fatal_error:
            raise self._decoder.fatal_error

    def close(self) -> None:
        self._decoder.close()

    def _count_step(self) -> None:
        self.steps += 1


def _expected_seconds(params: Json) -> ExpectedSeconds:
    return params.get("expected_seconds")
