"""Loads a conversation's media: clips for a transcriber, and files for the model itself."""

import asyncio
from typing import NamedTuple

from omnistage_runtime import bulk
from omnistage_runtime.chunks import INPUT_SAMPLE_RATE, Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.native import audio, media_urls, probing
from omnistage_runtime.gateway.native.routes.chat import conversation
from omnistage_runtime.gateway.native.routes.chat.protocol import ChatRequest
from omnistage_runtime.media import files

# For all of a request's parts together. Each has limits of its own besides.
MAX_BYTES = 256 << 20
MAX_PIXELS = 1 << 30
MAX_LOADING_SECONDS = 120

# How many of a video's frames a vLLM stage decodes, unless it is told otherwise.
_FRAMES_SEEN = 32


class ChatMedia(NamedTuple):
    """A conversation's media, in the order of its parts."""

    clips: list[Chunk]
    files: list[Chunk]


async def load(request: ChatRequest, options: GatewayOptions, transcribed: bool) -> ChatMedia:
    media, budget = ChatMedia([], []), _Budget()
    deadline = asyncio.get_running_loop().time() + MAX_LOADING_SECONDS
    for param, part in request.media():
        data, kind = await _bytes(part, param, options, deadline), conversation.MEDIA_KINDS[part.type]
        budget.spend("bytes", len(data), param)
        if kind == "audio" and transcribed:
            clip = await audio.load(data, param, budget.left["seconds of sound"])
            budget.left["seconds of sound"] -= len(clip.tensors["audio"]) / INPUT_SAMPLE_RATE
            media.clips.append(clip)
            continue
        files.check_count(len(media.files) + 1, param)
        file = await probing.attach(data, kind, param)
        if kind == "audio":
            budget.spend("seconds of sound", file.meta["seconds"], param)
        else:
            frames = min(file.meta.get("frames", 1), _FRAMES_SEEN)
            budget.spend("pixels", file.meta["width"] * file.meta["height"] * frames, param)
        if part.image_url:
            file.meta["detail"] = part.image_url.detail
        media.files.append(file)
    return media


class _Budget:
    def __init__(self) -> None:
        self._whole = {"bytes": MAX_BYTES, "pixels": MAX_PIXELS, "seconds of sound": audio.MAX_SECONDS}
        self.left: dict[str, float] = dict(self._whole)

    def spend(self, what: str, amount: float, param: str) -> None:
        self.left[what] -= amount
        if self.left[what] < 0:
            raise RequestError(
                f"The request's media have more than {self._whole[what]:,} {what}.", 413, param
            )


async def _bytes(
    part: conversation.ContentPart, param: str, options: GatewayOptions, deadline: float
) -> bytes:
    if part.input_audio:
        text = part.input_audio.data
        try:
            return await bulk.run(media_urls.from_base64, text, size=len(text))
        except ValueError:
            raise RequestError("The audio is not valid base64.", param=param) from None
    try:
        async with asyncio.timeout_at(deadline):
            return await media_urls.load(part.value.url, param, options)
    except TimeoutError:
        raise RequestError(f"The media took over {MAX_LOADING_SECONDS} s to load.", param=param) from None
