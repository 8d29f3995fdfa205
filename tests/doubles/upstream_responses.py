"""An ASGI app with the requests and responses of vLLM-Omni 0.30 that differ from the native gateway's.

A chat repeats the last message's text, and speech has a tenth of a second for each word. The tests marked
`upstream` drive the real server through the same page.
"""

import base64
import io
import json

import numpy as np
from PIL import Image
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from tests.doubles import pictures
from tests.support.runtime import payloads

SAMPLE_RATE = 44_100
"""Not the native gateway's rate, so that audio played at that one has the wrong length."""
WORD_PCM = np.full(SAMPLE_RATE // 10, 8192, "<i2").tobytes()
CONTEXT_WORDS = 20
VOICES = ["default", "ryan", "vivian"]


def _base64(data):
    return base64.b64encode(data).decode()


def _stream(events):
    lines = (f"data: {json.dumps(event)}\n\n" for event in events)
    return StreamingResponse(payloads.stream(lines), media_type="text/event-stream")


def _metrics(*names):
    times = {"stage_gen_time_ms": 1500, "serving_time_to_first_output_ms": 250, "num_tokens_out": 3}
    return {"stage_metrics": {n: times | {"stage_id": n, "stage_name": name} for n, name in enumerate(names)}}


def _text(message):
    content = message["content"]
    return content if isinstance(content, str) else " ".join(part.get("text", "audio") for part in content)


def _chunk(modality, content, finish_reason=None):
    choice = {"index": 0, "delta": {"content": content}, "finish_reason": finish_reason}
    return {"choices": [choice], "modality": modality, "metrics": {}}


class Server:
    """The app. `requests` has the fields of each POST that it has served."""

    def __init__(self):
        self.requests = []
        self.app = Starlette(
            routes=[
                Route("/v1/audio/voices", self._voices),
                Route("/v1/audio/speech", self._speech, methods=["POST"]),
                Route("/v1/chat/completions", self._chat, methods=["POST"]),
                Route("/v1/images/generations", self._generate_image, methods=["POST"]),
                Route("/v1/images/edits", self._edit_image, methods=["POST"]),
            ]
        )

    async def _voices(self, request):
        return JSONResponse({"voices": VOICES, "uploaded_voices": []})

    async def _speech(self, request):
        self.requests.append(body := await request.json())
        header = payloads.wav(b"", SAMPLE_RATE)[:-4] + b"\xff" * 4
        chunks = [header] if body["response_format"] == "wav" else []
        chunks += [WORD_PCM for _ in body["input"].split()]
        deltas = [{"type": "speech.audio.delta", "audio": _base64(chunk)} for chunk in chunks]
        return _stream([*deltas, {"type": "speech.audio.done"}])

    async def _chat(self, request):
        body = await request.json()
        texts = [_text(message) for message in body["messages"]]
        if len(" ".join(texts).split()) > CONTEXT_WORDS:
            message = f"This model's maximum context length is {CONTEXT_WORDS} tokens."
            return JSONResponse({"error": {"message": message, "param": None, "code": 500}}, 500)
        self.requests.append(body)
        events, stages = [_chunk("text", texts[-1])], ["thinker"]
        if "audio" in body.get("modalities", ["audio"]):
            events += [_chunk("audio", _base64(payloads.wav(WORD_PCM, SAMPLE_RATE)))] * len(texts[-1].split())
            stages += ["talker", "code2wav"]
        events.append(_chunk(events[-1]["modality"], "", "stop"))
        if body.get("stream_options", {}).get("include_usage"):
            events.append({"choices": [], "metrics": _metrics(*stages)})
        return _stream(events)

    async def _generate_image(self, request):
        self.requests.append(fields := await request.json())
        return self._image(fields)

    async def _edit_image(self, request):
        async with request.form() as form:
            self.requests.append({**form, "image": [file.filename for file in form.getlist("image")]})
            return self._image(form)

    def _image(self, fields):
        width, height = map(int, fields.get("size", "64x48").split("x"))
        if width % 16:
            return JSONResponse({"detail": "The width must be a multiple of 16."}, 400)
        Image.fromarray(pictures.picture(0, width, height)).save(file := io.BytesIO(), "png")
        return JSONResponse(
            {"data": [{"b64_json": _base64(file.getvalue())}], "metrics": _metrics("AR", "dit")}
        )
