"""Sends a cell its first request before it turns ready, so that a rollout never trusts one that cannot serve.

The request is the plainest one for what the model puts out. Some models need more, such as a recording to
clone or a picture to edit. They reject it, which says nothing against the cell.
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
SETTLE_SECONDS = 2.0
"""After an error, the time that a dying engine gets to be noticed."""

_TEXT = "Hello there."
_PICTURE = {"prompt": "A red ball on a table.", "size": "256x256", "num_inference_steps": 2}
_QUOTED_CHARACTERS = 500


class WarmUpRequest(NamedTuple):
    """A POST to the head's API."""

    path: str
    json: Json | None = None
    form: Json | None = None


class WarmUpError(Exception):
    """The cell could not serve the warm-up request."""


def request_for(modalities: list[str], voice: str | None) -> WarmUpRequest | None:
    """Return a request that reaches the last stage, or None for a model such as a robot's policy."""
    if "video" in modalities:
        return WarmUpRequest("/v1/videos/sync", form=_PICTURE | {"aspect_ratio": "1:1"})
    if "image" in modalities:
        return WarmUpRequest("/v1/images/generations", _PICTURE)
    if "text" in modalities:
        messages = [{"role": "user", "content": _TEXT}]
        return WarmUpRequest("/v1/chat/completions", {"messages": messages, "max_tokens": 16})
    if "audio" in modalities:
        return WarmUpRequest("/v1/audio/speech", {"input": _TEXT} | ({"voice": voice} if voice else {}))
    return None


async def run(site: LaunchEnv, say: Callable[[str], None]) -> None:
    """Return once the request is served or rejected. Raises WarmUpError if it fails."""
    headers = credentials.admin_headers(site.admin_header_file) | {
        "X-Omnistage-Request-Id": request_tags.WARM_UP
    }
    timeout = aiohttp.ClientTimeout(total=None)
    try:
        async with aiohttp.ClientSession(site.url(site.api_port), headers=headers, timeout=timeout) as http:
            await _warm_up(http, say)
    except aiohttp.ClientError as error:
        await asyncio.sleep(SETTLE_SECONDS)
        raise WarmUpError(f"The warm-up request broke off: {error}") from None


async def _warm_up(http: aiohttp.ClientSession, say: Callable[[str], None]) -> None:
    async with http.get(OUTPUTS_PATH, raise_for_status=True) as response:
        outputs = ModelOutputs.model_validate_json(await response.read())
    voice = await _built_in_voice(http) if "audio" in outputs.modalities else None
    request = request_for(outputs.modalities, voice)
    if request is None:
        say("No warm-up request can be made for this kind of model")
        return
    say(f"Warming up with {request.path}")
    async with http.post(request.path, json=request.json, data=request.form) as response:
        body = await response.read()
    if not response.ok:
        outcome = (
            f"The warm-up request got {response.status}: {body[:_QUOTED_CHARACTERS].decode(errors='replace')}"
        )
        await asyncio.sleep(SETTLE_SECONDS)
        # A diffusion pipeline checks a request in its worker, and upstream reports that as its own error.
        if _is_server_error(response.status) and not outputs.has_diffusion:
            raise WarmUpError(outcome)
        say(outcome)
    async with http.get("/health") as health:
        if not health.ok:
            raise WarmUpError("An engine died on the warm-up request.")


def _is_server_error(status: int) -> bool:
    """vLLM answers 501 to a request of a kind that the model does not take."""
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.NOT_IMPLEMENTED


async def _built_in_voice(http: aiohttp.ClientSession) -> str | None:
    """An uploaded voice will not do: a client's bad upload would keep every new cell from starting."""
    async with http.get("/v1/audio/voices") as response:
        listing = await response.json() if response.ok else {}
    uploaded = {voice["name"].lower() for voice in listing.get("uploaded_voices", [])}
    return next((voice for voice in listing.get("voices", []) if voice.lower() not in uploaded), None)
