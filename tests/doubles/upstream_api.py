"""The HTTP server of the double in upstream.py: speech and video jobs, with one chunk for each character."""

import asyncio
import base64
import contextlib
import enum
import json
import os
import random
import struct
import time
import uuid
from types import SimpleNamespace

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

SAMPLE_RATE = 24000
CHUNK_SAMPLES = 2400

VIDEO_STORE = SimpleNamespace(_items={})
JobStatus = enum.Enum("JobStatus", {name: name for name in ("in_progress", "completed")})


def sound(text):
    """The PCM that it answers with: for each character, 100 ms at the level of its code."""
    return b"".join(ord(each).to_bytes(2, "little") * CHUNK_SAMPLES for each in text)


async def _wav_events(pieces):
    """As upstream streams WAV: a header with no length, in an event of its own once there is sound."""
    shape = 16, 1, 1, SAMPLE_RATE, 2 * SAMPLE_RATE, 2, 16
    header = [struct.pack("<4si8sIHHIIHH4si", b"RIFF", -1, b"WAVEfmt ", *shape, b"data", -1)]
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            for data in (*header, piece):
                yield _event("speech.audio.delta", audio=base64.b64encode(data).decode())
            header = []
    yield _event("speech.audio.done")


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n"


def observe_audio_streaming_finalize(**stream):
    pass


class AsyncOmni:
    def __init__(self, replicas, folder):
        """`replicas` has the addresses of each stage's engines."""
        self._replicas, self._blocked = replicas, folder / "blocked"
        stage = SimpleNamespace(
            final_output_type="audio", stage_type=os.environ.get("DOUBLE_STAGE_TYPE", "llm")
        )
        self.engine = SimpleNamespace(num_stages=1, get_stage_metadata=lambda number: stage)

    @staticmethod
    def _get_unique_request_id(given):
        return f"{given}-{uuid.uuid4().hex:.8}"

    async def generate(self, prompt, request_id):
        engine_id = self._get_unique_request_id(request_id)
        request = {"request_id": engine_id, "length": len(prompt), "arrival_time": time.time()}
        with contextlib.ExitStack() as stack:
            feeder = None
            for _, addresses in sorted(self._replicas.items()):
                reader, writer = await asyncio.open_connection(*random.choice(addresses))
                stack.callback(writer.close)
                writer.write(f"{json.dumps(request)}\n".encode())
                if feeder:
                    stack.callback(asyncio.create_task(self._carry(feeder, writer)).cancel)
                else:
                    writer.write("".join(f"{ord(each)}\n" for each in prompt).encode())
                feeder = reader
            for _ in prompt:
                yield chr(int(await feeder.readuntil()))

    async def _carry(self, reader, writer):
        with contextlib.suppress(OSError):
            async for line in reader:
                if not self._blocked.exists():
                    writer.write(line)


def application(engine, folder):
    films, tasks = {}, set()

    async def speech(request):
        async def chunks(text):
            arrivals = []
            async with contextlib.aclosing(engine.generate(text, request_id="speech")) as outputs:
                async for character in outputs:
                    arrivals.append(time.monotonic())
                    yield sound(character)
            sizes = [2 * CHUNK_SAMPLES] * len(text)
            observe_audio_streaming_finalize(
                chunk_arrival_times_s=arrivals, chunk_bytes=sizes, sample_rate=SAMPLE_RATE
            )

        if (folder / "status").exists():
            return JSONResponse({"error": "It needs ref_audio."}, int((folder / "status").read_text()))
        body = await request.json()
        if (body.get("response_format"), body.get("stream_format")) == ("wav", "sse"):
            return StreamingResponse(_wav_events(chunks(body["input"])), media_type="text/event-stream")
        return StreamingResponse(chunks(body["input"]), media_type="audio/pcm")

    async def film(key, prompt):
        films[key] = "".join([each async for each in engine.generate(prompt, request_id=key)])
        VIDEO_STORE._items[key] = SimpleNamespace(status=JobStatus.completed, completed_at=time.time())

    async def create_job(request):
        key, prompt = f"video_gen_{uuid.uuid4().hex}", (await request.form())["prompt"]
        VIDEO_STORE._items[key] = SimpleNamespace(status=JobStatus.in_progress, completed_at=None)
        tasks.add(task := asyncio.create_task(film(key, prompt)))
        task.add_done_callback(tasks.discard)
        return JSONResponse({"id": key, "status": "in_progress"})

    async def job(request):
        key = request.path_params["key"]
        return JSONResponse({"id": key, "status": VIDEO_STORE._items[key].status.value})

    async def content(request):
        key = request.path_params["key"]
        return Response(films[key], media_type="video/mp4") if key in films else Response(status_code=404)

    async def other(request):
        path = request.url.path
        while (path == "/work" and (folder / "busy").exists()) or (folder / "hang").exists():
            (folder / "working").touch()
            await asyncio.sleep(0.02)
        if path == "/metrics":
            return Response("vllm_omni:num_requests_running 0\n")
        return JSONResponse({"path": path}, 503 if path == "/health" and (folder / "sick").exists() else 200)

    app = Starlette(
        routes=[
            Route("/v1/audio/speech", speech, methods=["POST"]),
            Route("/v1/videos", create_job, methods=["POST"]),
            Route("/v1/videos/{key}", job),
            Route("/v1/videos/{key}/content", content),
            Route("/{path:path}", other, methods=["GET", "POST"]),
        ]
    )
    app.state.engine_client = engine
    return app
