"""The way into the head's server: it tags and counts requests, and refuses new work in a drain.

The head's command names `RequestTracking` in vLLM's `--middleware`.
"""

import contextlib
import functools
import re
import sys
from collections.abc import AsyncGenerator, Iterator
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omnistage_runtime.vllm_omni import ipc, model_outputs
from omnistage_runtime.vllm_omni.plugin.middleware import api_counters
from omnistage_runtime.vllm_omni.request_tags import WARM_UP, RequestTag

_PROBES = ("/health", "/metrics")
_FOLLOW_UP = re.compile(r"/v1/realtime/sessions/.+|/v1/responses/.+/cancel")
_JOB = re.compile(r"/v1/videos/([^/]+)(/content)?")
_STREAMS_SOUND = ("serving_speech", "serving_chat")
_STOPPING = {"message": "The cell is stopping. Try again.", "type": "server_error", "code": "cell_stopping"}

_tag: ContextVar[RequestTag] = ContextVar("tag", default=RequestTag())  # noqa: B039  It cannot change.


class RequestTracking:
    """ASGI middleware. It also tells the launcher what the model puts out."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._desk = app, _open_desk()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in _PROBES:
            await self._app(scope, receive, send)
            return
        if scope["path"] == model_outputs.OUTPUTS_PATH:
            await JSONResponse(_outputs(scope["app"].state.engine_client).model_dump())(scope, receive, send)
            return
        # Each request has a task of its own. A video job's is a copy of its request's.
        _tag.set(RequestTag.of(Headers(scope=scope)))
        path, method = scope["path"], scope.get("method")
        with _counted(self._desk, "exchanges"):
            if method == "GET" and (job := _JOB.fullmatch(path)):
                await self._app(scope, receive, self._noting_delivery(job, Request(scope, receive), send))
            elif method not in ("POST", None) or _FOLLOW_UP.fullmatch(path):
                await self._app(scope, receive, send)
            elif self._desk.closed:
                refusal = JSONResponse(
                    {"error": _STOPPING}, HTTPStatus.SERVICE_UNAVAILABLE, {"Retry-After": "1"}
                )
                await refusal(scope, receive, send)
            else:
                with (
                    _counted(self._desk, "working"),
                    _counted(self._desk, "filming", path == "/v1/videos/sync"),
                ):
                    await self._app(scope, receive, send)

    def _noting_delivery(self, path: re.Match[str], request: Request, send: Send) -> Send:
        key, content = path.groups()
        failed = key in (jobs := api_counters.jobs()) and jobs[key].status.value == "failed"
        is_result = False

        async def note_and_send(message: Message) -> None:
            nonlocal is_result
            if message["type"] == "http.response.start":
                is_result = failed or (bool(content) and message["status"] == HTTPStatus.OK)
            elif is_result and not message.get("more_body") and not await request.is_disconnected():
                self._desk.taken.add(key)
            await send(message)

        return note_and_send


def _outputs(client: Any) -> model_outputs.ModelOutputs:
    stages = [client.engine.get_stage_metadata(number) for number in range(client.engine.num_stages)]
    return model_outputs.ModelOutputs(
        modalities=[stage.final_output_type for stage in stages if stage.final_output_type],
        has_diffusion=any(stage.stage_type == "diffusion" for stage in stages),
    )


@functools.cache
def _open_desk() -> api_counters.ApiCounters:
    opened = api_counters.ApiCounters()
    _watch_generation(opened)
    for name in _STREAMS_SOUND:
        if module := sys.modules.get(f"vllm_omni.entrypoints.openai.{name}"):
            _watch_playback(module, opened)
    ipc.keep_calling(opened.report)
    return opened


def _watch_generation(counts: api_counters.ApiCounters) -> None:
    from vllm_omni.entrypoints.async_omni import AsyncOmni

    generate, unique = AsyncOmni.generate, AsyncOmni._get_unique_request_id

    @functools.wraps(generate)
    async def generate_and_count(engine: Any, prompt: Any, *rest: Any, **options: Any) -> AsyncGenerator[Any]:
        counts.admitted += _tag.get().request != WARM_UP
        # The engines owe nothing to a client that has not read the last output, or may send more input.
        has_input = not isinstance(prompt, AsyncGenerator)
        async with contextlib.aclosing(generate(engine, prompt, *rest, **options)) as outputs:
            while True:
                with _counted(counts, "awaited", has_input):
                    output = await anext(outputs, None)
                if output is None:
                    return
                yield output

    AsyncOmni.generate = generate_and_count
    AsyncOmni._get_unique_request_id = staticmethod(lambda given: _tag.get().on(unique(given)))


def _watch_playback(module: Any, counts: api_counters.ApiCounters) -> None:
    observe = module.observe_audio_streaming_finalize

    def observe_and_note(*arguments: Any, **stream: Any) -> None:
        observe(*arguments, **stream)
        if _tag.get().request == WARM_UP:
            return
        rate = stream["sample_rate"] * stream.get("channels", 1)
        counts.note_playback(stream["chunk_arrival_times_s"], stream["chunk_bytes"], rate)

    module.observe_audio_streaming_finalize = observe_and_note


@contextlib.contextmanager
def _counted(counts: api_counters.ApiCounters, name: str, applies: bool = True) -> Iterator[None]:
    setattr(counts, name, getattr(counts, name) + applies)
    try:
        yield
    finally:
        setattr(counts, name, getattr(counts, name) - applies)
