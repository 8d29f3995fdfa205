"""Streams served with no gap: Piper's vocoder on one thread, when all ask at once for 6 s of audio"""

import asyncio
import contextlib
from collections.abc import Collection, Iterator
from unittest import mock

from benchmarks.data import decoders
from benchmarks.figures import Spread
from omnistage_api import Json
from omnistage_runtime.engines import code2wav
from omnistage_runtime.engines.code2wav import scheduler
from omnistage_runtime.engines.code2wav.streams import DecodeStream
from omnistage_runtime.errors import BusyError

SECONDS = 6
BURSTS = (4, 8, 12)
OVERLOAD_BURST = 40


def _by_window(
    _: scheduler.DeadlineScheduler, ready: Collection[DecodeStream], *__: object
) -> list[DecodeStream]:
    """Order round-robin: a stream's next window joins the back of the queue."""
    return sorted(ready, key=lambda stream: stream.decoded_frames)


def _by_request(
    _: scheduler.DeadlineScheduler, ready: Collection[DecodeStream], *__: object
) -> list[DecodeStream]:
    return sorted(ready, key=lambda stream: stream.input_ready_at)


ORDERS = {
    "deadline": scheduler.DeadlineScheduler.order,
    "first come, by window": _by_window,
    "first come, by request": _by_request,
}


def measure() -> Iterator[Json]:
    with decoders.load("piper_code2wav", decoders.piper_voice(), {}) as engine:
        for count in BURSTS:
            for name, order in ORDERS.items():
                with mock.patch.object(scheduler.DeadlineScheduler, "order", order):
                    yield _row(name, count, asyncio.run(_burst(engine, count, admission=False)))
        yield _row(
            "deadline, with admission",
            OVERLOAD_BURST,
            asyncio.run(_burst(engine, OVERLOAD_BURST, admission=True)),
        )


async def _burst(engine: code2wav.Code2Wav, count: int, admission: bool) -> list[decoders.Playback]:
    async def request() -> decoders.Playback | None:
        with contextlib.suppress(BusyError):
            if admission:
                engine.admit({})
            with engine.hold({}):
                return await decoders.play(engine, round(SECONDS / engine.codec.layout.frame_seconds))
        return None

    results = await asyncio.gather(*(request() for _ in range(count)))
    return [result for result in results if result]


def _row(order: str, requested: int, served: list[decoders.Playback]) -> Json:
    return {
        "Streams": f"{requested} streams",
        "Order": order,
        "Served": len(served),
        "With no gap": sum(not result.gaps for result in served),
        "First audio, s": Spread.of(result.first_audio for result in served),
    }
