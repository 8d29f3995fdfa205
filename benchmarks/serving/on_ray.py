"""Runs a manifest's engines as Ray Serve deployments: `python -m benchmarks.serving.on_ray FILE PORT`.

A streaming response cannot be passed to another handle, so each stage calls its upstream stage. The last
one takes the HTTP request, which saves Ray a hop. It only sends audio: it validates, counts and resumes
nothing.
"""

import asyncio
import base64
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import StreamingResponse

from omnistage_api import Json, loader, wiring
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_runtime import chunks
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.gateway.http import media_types, responses
from omnistage_runtime.gateway.native import audio
from omnistage_runtime.media import audio as media_audio
from omnistage_runtime.stage import loading as stages

# No stream waits for a request slot, and no deployment reserves a core.
_OPTIONS = {"max_ongoing_requests": 1024, "ray_actor_options": {"num_cpus": 0}}
# Quicker than the default, cloudpickle.
_PICKLE = {"request_serialization": "pickle", "response_serialization": "pickle"}


class Stage:
    """The deployment of one engine."""

    async def __init__(self, graph: wiring.Graph, settings: wiring.StageSettings, upstream: Any) -> None:  # type: ignore[misc]
        self._engine = (await asyncio.to_thread(stages.load, graph, settings, print)).engine
        self._upstream = upstream and upstream.options(stream=True, **_PICKLE)
        await stages.warm_up(self._engine)

    async def run(self, params: Json, prompt: Chunk) -> AsyncIterator[Chunk]:
        """Yield this stage's output. `prompt` goes to the first stage, and `params` to the chat stage."""
        inputs = self._upstream.run.remote(params, prompt) if self._upstream else _only(prompt)
        own_params = params if self._engine.context.stage.input_type == "messages" else {}
        async for chunk in self._engine.generate(own_params, inputs):
            yield chunk

    async def __call__(self, request: Request) -> StreamingResponse:
        body = await request.json()
        if request.url.path.endswith("/speech"):
            return StreamingResponse(self._audio({}, Chunk(body["input"])), media_type="audio/pcm")
        return StreamingResponse(self._events(body), media_type=media_types.EVENT_STREAM)

    async def _audio(self, params: Json, prompt: Chunk) -> AsyncIterator[bytes]:
        """Yield PCM from the gateway's own encoder, so that encoding costs both sides the same."""
        encoder = audio.AudioEncoder("pcm")
        async for chunk in self.run(params, prompt):
            yield await encoder.encode(chunk)
        yield await encoder.end()

    async def _events(self, body: Json) -> AsyncIterator[bytes]:
        file = base64.b64decode(body["messages"][0]["content"][0]["input_audio"]["data"])
        (samples,) = await asyncio.to_thread(
            media_audio.decode, file, "audio", chunks.INPUT_SAMPLE_RATE, channels=1, seconds=None
        )
        params = {
            "messages": [{"role": "user", "content": [None]}],
            "sampling": {"max_tokens": body["max_tokens"]},
        }
        async for pcm in self._audio(params, chunks.audio(samples, chunks.INPUT_SAMPLE_RATE)):
            yield responses.sse_event(
                {"choices": [{"delta": {"audio": {"data": base64.b64encode(pcm).decode()}}}]}
            )


async def _only(chunk: Chunk) -> AsyncIterator[Chunk]:
    yield chunk


def main(file: str, port: str) -> None:
    (pipeline,) = loader.load(Path(file).read_bytes())
    resolved = resolve(pipeline.spec)
    graph = resolved.graph
    application = None
    for group in resolved.groups(Accelerator(platform="cpu")):
        for settings in group.unit.stages:
            name = graph.stages[settings.stage_id].model_stage
            application = serve.deployment(Stage, name=name, **_OPTIONS).bind(graph, settings, application)
    ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=512 << 20)
    serve.start(http_options={"host": "127.0.0.1", "port": int(port)})
    serve.run(application, logging_config={"enable_access_log": False})
    print("Deployed every stage", flush=True)
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
