"""One pipeline of doubles that serves every route and takes every field, and little files to send it."""

import base64
import io

import numpy as np
from PIL import Image

from omnistage_runtime import abilities
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.gateway import app
from omnistage_runtime.gateway.common.admission import AdmissionController
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.native.backend import NativeBackend
from omnistage_runtime.media import encode
from omnistage_runtime.processors import transcripts
from tests.doubles import engines, pictures
from tests.support.audio import doubles
from tests.support.runtime import fake_pipelines, payloads

AUDIO = payloads.silence(0.5)
ANSWER = '{"city": "Oslo"}'


class Thinker(engines.Double):
    """Gives each choice ANSWER, as its text or as the arguments of a call to the first tool."""

    abilities = frozenset(
        {"n", "tools", "logprobs", "response_format", "prompts", "echo", "sampling"}
        | {"reasoning_effort", "chat_template_kwargs", "add_generation_prompt", "continue_final_message"}
        | {*abilities.MEDIA, *abilities.SAMPLING}
    )

    async def generate(self, params, inputs):
        await transcripts.fill(params.get("messages", []), inputs)
        token = {"token": ANSWER, "logprob": -0.5}
        meta = {"logprobs": [token | {"top_logprobs": [token]}], "finish_reason": "stop"}
        meta["usage"] = {"prompt_tokens": 1, "completion_tokens": 1}
        if tools := params.get("tools"):
            function = {"name": tools[0]["function"]["name"], "arguments": ANSWER}
            call = {"index": 0, "id": "call_1", "type": "function", "function": function}
            meta |= {"tool_calls": [call], "finish_reason": "tool_calls"}
        for index in range(params.get("n", 1) * len(params.get("prompts", [""]))):
            yield Chunk("" if tools else ANSWER, meta=meta | {"index": index})


class Ear(doubles.Scribe):
    def generate(self, params, inputs):
        return super().generate(params | {"prompt": "Hello."}, inputs)


class Relay(engines.Relay):
    abilities = doubles.Choir.abilities


class Small:
    """Keeps what is large, but within the limits, from taking long."""

    def results(self, params, size, revised):
        few = {"num_frames": min(params.get("num_frames", 2), 3)}
        return super().results(params | few, [side % 64 or 64 for side in size], revised)


class SmallPainter(Small, pictures.Painter):
    pass


class SmallFilmer(Small, pictures.Filmer):
    pass


def manifest(**others):
    """Keywords are a stage's name, with another engine for it."""
    made = fake_pipelines.manifest()
    stages = made["spec"]["topology"]["stages"]
    for gives in pictures.LAST:
        reader, last = pictures.manifest(gives)["spec"]["topology"]["stages"]
        # Every stage but the first needs a source, even if no request comes that way.
        stages += [reader | {"input_sources": [2]}] if gives == "image" else []
        stages.append(last | {"input_sources": [4]})
    chosen = {"ear": Ear, "thinker": Thinker, "relay": Relay, "voice": doubles.Choir} | others
    for number, stage in enumerate(stages):
        stage["stage_id"] = number
        if engine := chosen.get(stage["model_stage"]):
            stage["engine"] = f"{engine.__module__}.{engine.__name__}"
    return made


def routes(pipeline):
    """The app's own, but for the playground."""
    return app.create(
        NativeBackend(pipeline.replicas), GatewayOptions(), AdmissionController(GatewayOptions())
    ).routes


def image():
    Image.new("RGBA", (64, 48), (0, 128, 128, 0)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def video(folder):
    with encode.Mp4Writer(folder / "video.mp4", 8) as mp4:
        mp4.add_frames(np.stack([pictures.picture(seed) for seed in range(4)]))
        mp4.finish()
    return (folder / "video.mp4").read_bytes()


def url(data):
    return f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
