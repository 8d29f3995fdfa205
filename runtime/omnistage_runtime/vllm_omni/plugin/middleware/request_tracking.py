"""The middleware that tags and counts the head's requests, and rejects new ones during a drain."""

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
from omnistage_runtime.vllm_omni.plugin.middleware.api_counters import ApiCounters
from omnistage_runtime.vllm_omni.request_tags import WARM_UP, RequestTag

_PROBE_PATHS = ("/health", "/metrics")
# These act on work that has already been admitted, so a drain does not reject them.
_FOLLOW_UP_PATH = re.compile(r"/v1/realtime/sessions/.+|/v1/responses/.+/cancel")
_VIDEO_JOB_PATH = re.compile(r"/v1/videos/([^/]+)(/content)?")
_AUDIO_STREAMING_MODULES = ("serving_speech", "serving_chat")
_STOPPING = {"message": "The cell is stopping. Try again.", "type": "server_error", "code": "cell_stopping"}

_tag: ContextVar[RequestTag] = ContextVar("tag", default=RequestTag())  # noqa: B039  It is immutable.


class RequestTracking:
    """ASGI middleware that tracks requests. It also serves the model's outputs to the launcher."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._counters = _start_counting()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in _PROBE_PATHS:
            await self._app(scope, receive, send)
        elif scope["path"] == model_outputs.OUTPUTS_PATH:
            outputs = _model_outputs(scope["app"].state.engine_client)
            await JSONResponse(outputs.model_dump())(scope, receive, send)
        else:
            # Each request has its own task, and so its own context. A video job inherits the context of the
            # request that created it.
            _tag.set(RequestTag.from_headers(Headers(scope=scope)))
            with (
                _counted(self._counters, "http_in_flight"),
                _counted(self._counters, "websockets", applies=scope["type"] == "websocket"),
            ):
                await self._serve(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        method = scope.get("method")  # A WebSocket has none.
        video_job = _VIDEO_JOB_PATH.fullmatch(path)
        if method == "GET" and video_job:
            send = self._recording_delivery(video_job, Request(scope, receive), send)
            await self._app(scope, receive, send)
        elif method not in ("POST", None) or _FOLLOW_UP_PATH.fullmatch(path):
            await self._app(scope, receive, send)
        elif self._counters.is_admission_closed:
            response = JSONResponse(
                {"error": _STOPPING}, HTTPStatus.SERVICE_UNAVAILABLE, {"Retry-After": "1"}
            )
            await response(scope, receive, send)
        else:
            with (
                _counted(self._counters, "working_requests"),
                _counted(self._counters, "sync_videos", applies=path == "/v1/videos/sync"),
            ):
                await self._app(scope, receive, send)

    def _recording_delivery(self, path: re.Match[str], request: Request, send: Send) -> Send:
        """Return a `send` that records when the client has received a job's whole video, or its failure."""
        job_id, content = path.groups()
        jobs = api_counters.video_jobs()
        has_failed = job_id in jobs and jobs[job_id].status.value == "failed"
        is_result = False

        async def record_and_send(message: Message) -> None:
            nonlocal is_result
            if message["type"] == "http.response.start":
                is_result = has_failed or (bool(content) and message["status"] == HTTPStatus.OK)
            elif is_result and not message.get("more_body") and not await request.is_disconnected():
                self._counters.delivered_jobs.add(job_id)
            await send(message)

        return record_and_send


def _model_outputs(client: Any) -> model_outputs.ModelOutputs:
    stages = [client.engine.get_stage_metadata(number) for number in range(client.engine.num_stages)]
    return model_outputs.ModelOutputs(
        modalities=[stage.final_output_type for stage in stages if stage.final_output_type],
        has_diffusion=any(stage.stage_type == "diffusion" for stage in stages),
    )


@functools.cache
def _start_counting() -> ApiCounters:
    """Patch vLLM-Omni and start the reports, once in a process. Return the counters."""
    counters = ApiCounters()
    _hook_generation(counters)
    for name in _AUDIO_STREAMING_MODULES:
        if module := sys.modules.get(f"vllm_omni.entrypoints.openai.{name}"):
            _hook_playback(module, counters)
    ipc.report_periodically(counters.report)
    return counters


def _hook_generation(counters: ApiCounters) -> None:
    """Count the requests that go to the engines, and append the tag to their ids."""
    from vllm_omni.entrypoints.async_omni import AsyncOmni

    generate = AsyncOmni.generate
    unique_id = AsyncOmni._get_unique_request_id

    @functools.wraps(generate)
    async def generate_and_count(engine: Any, prompt: Any, *rest: Any, **options: Any) -> AsyncGenerator[Any]:
        if _tag.get().request_id != WARM_UP:
            counters.admitted += 1
        # The stall watchdog expects progress only while a request awaits output. The engines may be idle
        # while a client has not read the last output, or may still send more input.
        has_all_input = not isinstance(prompt, AsyncGenerator)
        async with contextlib.aclosing(generate(engine, prompt, *rest, **options)) as outputs:
            while True:
                with _counted(counters, "awaiting_output", applies=has_all_input):
                    output = await anext(outputs, None)
                if output is None:
                    return
                yield output

    AsyncOmni.generate = generate_and_count
    AsyncOmni._get_unique_request_id = staticmethod(lambda given: _tag.get().append_to(unique_id(given)))


def _hook_playback(module: Any, counters: ApiCounters) -> None:
    """Patch one of vLLM-Omni's serving modules, to count the chunks of each audio stream that it finishes."""
    observe = module.observe_audio_streaming_finalize

    def observe_and_record(*arguments: Any, **stream: Any) -> None:
        observe(*arguments, **stream)
        if _tag.get().request_id == WARM_UP:
            return
        rate = stream["sample_rate"] * stream.get("channels", 1)
        counters.record_playback(stream["chunk_arrival_times_s"], stream["chunk_bytes"], rate)

    module.observe_audio_streaming_finalize = observe_and_record


@contextlib.contextmanager
def _counted(counters: ApiCounters, name: str, applies: bool = True) -> Iterator[None]:
    """Add one to the named counter for the duration of the block, if `applies`."""
    setattr(counters, name, getattr(counters, name) + applies)
    try:
        yield
    finally:
        setattr(counters, name, getattr(counters, name) - applies)
