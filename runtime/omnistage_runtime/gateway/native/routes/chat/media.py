"""Loads the media in a conversation: audio clips for a transcriber, and files for the model itself."""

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

# These limits are for all of a request's parts together. Each part also has its own limits.
MAX_BYTES = 256 << 20
MAX_PIXELS = 1 << 30
MAX_LOADING_SECONDS = 120

# The number of a video's frames that a vLLM stage decodes by default.
_DECODED_FRAMES = 32


class ChatMedia(NamedTuple):
    """A conversation's media, in the order of its parts."""

    clips: list[Chunk]
    files: list[Chunk]


async def load(request: ChatRequest, options: GatewayOptions, transcribed: bool) -> ChatMedia:
    """Load every media part. With `transcribed`, audio is decoded for a transcriber, and not attached."""
    media = ChatMedia([], [])
    limits = _MediaLimits()
    deadline = asyncio.get_running_loop().time() + MAX_LOADING_SECONDS
    for param, part in request.media():
        data = await _read_part(part, param, options, deadline)
        kind = conversation.MEDIA_KINDS[part.type]
        limits.spend("bytes", len(data), param)
        if kind == "audio" and transcribed:
            clip = await audio.load(data, param, limits.remaining["seconds of audio"])
            limits.remaining["seconds of audio"] -= len(clip.tensors["audio"]) / INPUT_SAMPLE_RATE
            media.clips.append(clip)
            continue
        files.check_count(len(media.files) + 1, param)
        file = await probing.attach(data, kind, param)
        if kind == "audio":
            limits.spend("seconds of audio", file.meta["seconds"], param)
        else:
            frames = min(file.meta.get("frames", 1), _DECODED_FRAMES)
            limits.spend("pixels", file.meta["width"] * file.meta["height"] * frames, param)
        if part.image_url:
            file.meta["detail"] = part.image_url.detail
        media.files.append(file)
    return media


class _MediaLimits:
    """How many more bytes, pixels and seconds of audio a request's media may have."""

    def __init__(self) -> None:
        self._maximums = {"bytes": MAX_BYTES, "pixels": MAX_PIXELS, "seconds of audio": audio.MAX_SECONDS}
        self.remaining: dict[str, float] = dict(self._maximums)

    def spend(self, unit: str, amount: float, param: str) -> None:
        self.remaining[unit] -= amount
        if self.remaining[unit] < 0:
            raise RequestError(
                f"The request's media have more than {self._maximums[unit]:,} {unit}.", 413, param
            )


async def _read_part(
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
