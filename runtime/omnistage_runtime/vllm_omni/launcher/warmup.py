"""The request that a cell must survive before it becomes ready, so that a rollout never trusts a broken cell.

It is the simplest request for the model's output. Some models need more input, such as a recording to clone
or an image to edit. They reject the request, and that does not count as a failure.
"""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

import aiohttp

from omnistage_api import Json
from omnistage_runtime.vllm_omni import credentials, request_tags
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.model_outputs import OUTPUTS_PATH, ModelOutputs

SWITCH_VARIABLE = "OMNISTAGE_WARM_UP"
"""The environment variable that turns the warm-up off, if it is set to 0."""
SETTLE_SECONDS = 2.0
"""How long to wait after an error, so that an engine's death is noticed and reported as the cause."""

_TEXT = "Hello there."
_IMAGE_REQUEST = {"prompt": "A red ball on a table.", "size": "256x256", "num_inference_steps": 2}
_QUOTED_CHARACTERS = 500


class WarmUpRequest(NamedTuple):
    """A POST to the head's API."""

    path: str
    json: Json | None = None
    form: Json | None = None


class WarmUpError(Exception):
    """The cell could not serve the warm-up request."""


def request_for(modalities: list[str], voice: str | None) -> WarmUpRequest | None:
    """Return a request that reaches the last stage, or None for other models, such as a robot policy."""
    if "video" in modalities:
        return WarmUpRequest("/v1/videos/sync", form=_IMAGE_REQUEST | {"aspect_ratio": "1:1"})
    if "image" in modalities:
        return WarmUpRequest("/v1/images/generations", _IMAGE_REQUEST)
    if "text" in modalities:
        messages = [{"role": "user", "content": _TEXT}]
        return WarmUpRequest("/v1/chat/completions", {"messages": messages, "max_tokens": 16})
    if "audio" in modalities:
        body = {"input": _TEXT}
        if voice:
            body["voice"] = voice
        return WarmUpRequest("/v1/audio/speech", body)
    return None


async def run(env: LaunchEnv, report: Callable[[str], None]) -> None:
    """Return once the request is served or rejected. Raise WarmUpError if it fails."""
    headers = credentials.admin_headers(env.admin_header_file)
    headers["X-Omnistage-Request-Id"] = request_tags.WARM_UP
    timeout = aiohttp.ClientTimeout(total=None)
    try:
        async with aiohttp.ClientSession(env.api_url, headers=headers, timeout=timeout) as http:
            await _warm_up(http, report)
    except aiohttp.ClientError as error:
        await asyncio.sleep(SETTLE_SECONDS)
        raise WarmUpError(f"The warm-up request was interrupted: {error}") from None


async def _warm_up(http: aiohttp.ClientSession, report: Callable[[str], None]) -> None:
    async with http.get(OUTPUTS_PATH, raise_for_status=True) as response:
        outputs = ModelOutputs.model_validate_json(await response.read())
    voice = await _built_in_voice(http) if "audio" in outputs.modalities else None
    request = request_for(outputs.modalities, voice)
    if request is None:
        report("No warm-up request can be made for this kind of model")
        return
    report(f"Warming up with {request.path}")
    async with http.post(request.path, json=request.json, data=request.form) as response:
        body = await response.read()
    if not response.ok:
        quoted = body[:_QUOTED_CHARACTERS].decode(errors="replace")
        outcome = f"The warm-up request got {response.status}: {quoted}"
        await asyncio.sleep(SETTLE_SECONDS)
        # A diffusion pipeline validates a request in its worker, and vLLM-Omni reports a rejection there as a
        # server error. So with diffusion, a 5xx does not show that the cell is broken.
        if _is_server_error(response.status) and not outputs.has_diffusion:
            raise WarmUpError(outcome)
        report(outcome)
    async with http.get("/health") as health:
        if not health.ok:
            raise WarmUpError("An engine died on the warm-up request.")


def _is_server_error(status: int) -> bool:
    # vLLM returns 501 for a kind of request that the model does not support.
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.NOT_IMPLEMENTED


async def _built_in_voice(http: aiohttp.ClientSession) -> str | None:
    """Return one of the model's own voices, or None.

    An uploaded voice is never used, because one bad upload would then stop every new cell from starting.
    """
    async with http.get("/v1/audio/voices") as response:
        listing = await response.json() if response.ok else {}
    uploaded = {voice["name"].lower() for voice in listing.get("uploaded_voices", [])}
    return next((voice for voice in listing.get("voices", []) if voice.lower() not in uploaded), None)
