"""Speech from deploy/voice.yaml, beside twelve 10-minute uploads and alone"""

import asyncio
import functools
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator

import aiohttp
import numpy as np
import uvloop

from benchmarks import comparison
from benchmarks.figures import Goal
from benchmarks.serving import clients, servers
from hack.demo import conversation
from omnistage_api import Json
from omnistage_runtime import chunks
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import Engine
from omnistage_runtime.gateway.native import audio
from omnistage_runtime.gateway.observability import playback
from omnistage_runtime.media import audio as media_audio

UPLOADS = 12
UPLOAD_SECONDS = 600
UPLOAD_RATE = 16_000
ROUNDS = 4
# The uploads begin with the first phase, in which the gateway decodes them.
PHASES = ("first 10 s", "next 10 s")
PHASE_SECONDS = 10
STREAMS_PER_PHASE = 8
GOALS = {f"first audio in the {phase}, ms": Goal("at most", 2) for phase in PHASES}
GAPS = "gaps"
TEXT = "Hi. The moon is a long way off, and it has no air. Twelve people have walked on it."

_SPEECH = {"input": TEXT, "response_format": "mp3"}
_MP3_BYTES_PER_SECOND = (audio.FORMATS["mp3"].bit_rate or 0) / 8
_SETTLING_SECONDS = 8


class IdleTranscriber(Engine):
    """A transcriber that holds a long recording and computes nothing, so only its delivery is measured."""

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        async for clip in inputs:
            yield Chunk("Received.")
            if len(clip.tensors["audio"]) > chunks.INPUT_SAMPLE_RATE * UPLOAD_SECONDS / 2:
                await asyncio.Event().wait()


def measure() -> Iterator[Json]:
    for work, manifest in {"No transcriber's work": _idle_manifest(), "Whisper": _whisper_manifest()}.items():
        with servers.omnistage(manifest, OMP_NUM_THREADS=None, VLLM_CPU_OMP_THREADS_BIND=None) as server:
            sides = {"Beside uploads": _recording(server.url), "Alone": None}
            measurements = comparison.alternate(sides, ROUNDS, functools.partial(_run_round, server.url))
        yield from comparison.rows(work, measurements, GOALS)
        gaps = {
            side: sum(measurement[GAPS] for measurement in rounds) for side, rounds in measurements.items()
        }
        streams = ROUNDS * len(PHASES) * STREAMS_PER_PHASE
        verdict = {"Ratio": "", "Goal": Goal("at most", 0), "Met": not gaps["Beside uploads"]}
        yield {"Work": work, "Measure": f"gaps in {streams} streams"} | gaps | verdict


def gaps(response: clients.TimedResponse) -> int:
    """Return how often a player that starts on the first byte of this MP3 stream runs out of audio."""
    tracker = playback.PlaybackTracker(response.sent_at)
    for at, piece in response.pieces:
        tracker.add_audio(len(piece) / _MP3_BYTES_PER_SECOND, at, playing=True)
    return tracker.underruns


def _whisper_manifest() -> Json:
    manifest = servers.example("voice")
    manifest["metadata"]["name"] = "uploads"
    # Otherwise a CPU's transcriber rejects the last uploads, once it has learnt how long one takes.
    manifest["spec"]["timeouts"] = {"queueSeconds": 3600}
    return manifest


def _idle_manifest() -> Json:
    """Return the manifest with `IdleTranscriber` in place of both of its vLLM stages."""
    manifest = _whisper_manifest()
    spec = manifest["spec"]
    transcriber, _, acoustic, code2wav = spec["topology"]["stages"]
    transcriber |= {"execution_type": "llm_generation", "engine": f"{__name__}.{IdleTranscriber.__name__}"}
    acoustic |= {"stage_id": 1, "input_sources": [0]}
    code2wav |= {"stage_id": 2, "input_sources": [1]}
    spec["topology"]["stages"] = [transcriber, acoustic, code2wav]
    del spec["deploy"], spec["stages"]
    return manifest


def _recording(url: str) -> bytes:
    """Return ten minutes of the pipeline's own speech, as an MP3."""
    spoken = conversation.speak(conversation.connect(url), TEXT)
    (samples,) = media_audio.decode(spoken, "speech", UPLOAD_RATE, channels=1, seconds=None)
    encoder = audio.AudioEncoder("mp3", whole=True, rate=UPLOAD_RATE)
    for second in np.resize(samples, (UPLOAD_SECONDS, UPLOAD_RATE)):
        encoder.add(chunks.audio(second, UPLOAD_RATE))
    return encoder.finish()


def _run_round(url: str, recording: bytes | None, _: int) -> comparison.Measurement:
    responses = uvloop.run(_speak_beside(url, recording))
    if recording:
        time.sleep(_SETTLING_SECONDS)  # The transcriber finishes the step that it has begun.
    waits = np.reshape(
        [response.pieces[0][0] - response.sent_at for response in responses], (len(PHASES), -1)
    )
    measurement = dict(zip(GOALS, (1000 * waits.mean(axis=1)).tolist(), strict=True))
    return measurement | {GAPS: sum(map(gaps, responses))}


async def _speak_beside(url: str, recording: bytes | None) -> list[clients.TimedResponse]:
    """Send speech requests on a fixed schedule, so that a stall delays every request that is sent in it."""
    requests = [_SPEECH] * len(PHASES) * STREAMS_PER_PHASE
    async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as tasks:
        uploads = []
        if recording:
            uploads = [tasks.create_task(_upload(session, url, recording)) for _ in range(UPLOADS)]
        responses = await clients.send_all(f"{url}/audio/speech", requests, len(PHASES) * PHASE_SECONDS)
        for upload in uploads:
            upload.cancel()
    return responses


async def _upload(session: aiohttp.ClientSession, url: str, recording: bytes) -> None:
    """Upload the recording. Raise if the request ends, since the load would then be less than is stated."""
    form = aiohttp.FormData({"model": conversation.MODEL})
    form.add_field("file", recording, filename="talk.mp3")
    async with session.post(f"{url}/audio/transcriptions", data=form) as response:
        raise RuntimeError(f"An upload ended early, with {response.status}: {(await response.text())[:200]}")
