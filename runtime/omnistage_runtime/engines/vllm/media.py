"""Passes a conversation's files to vLLM as decoded pixels and samples.

vLLM's chat code takes media only by URL, and loads each URL with a plugin that vLLM calls a `MediaConnector`.
(That has nothing to do with the connectors between stages.) So each attached file gets a placeholder URL, and
this module's plugin decodes the file that the placeholder names. Nothing is fetched over the network.
"""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from PIL import Image
from vllm.multimodal.media.connector import MEDIA_CONNECTOR_REGISTRY
from vllm.v1.engine.async_llm import AsyncLLM

from omnistage_api import Json
from omnistage_runtime import abilities, bulk
from omnistage_runtime.chunks import INPUT_SAMPLE_RATE, Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import decode

_PLUGIN_NAME = "omnistage"
_LOW_DETAIL_SIZE = (512, 512)
_DEFAULT_VIDEO_FRAMES = 32

_attached: ContextVar["MediaAttachments"] = ContextVar("attachments")


def install() -> None:
    """Register `_AttachedFileDecoder` as vLLM's media loader. Call this before vLLM starts."""
    MEDIA_CONNECTOR_REGISTRY.register(_PLUGIN_NAME)(_AttachedFileDecoder)
    os.environ["VLLM_MEDIA_CONNECTOR"] = _PLUGIN_NAME


def supported_kinds(llm: AsyncLLM) -> frozenset[str]:
    """Return the kinds of media that the model takes and that `limit_mm_per_prompt` allows."""
    processor = llm.renderer.mm_processor
    limits = processor.info.allowed_mm_limits if processor else {}
    return frozenset(kind for kind in abilities.MEDIA if limits.get(kind))


class MediaAttachments:
    """A conversation's files, each under a placeholder URL that only `_AttachedFileDecoder` resolves."""

    def __init__(self, llm: AsyncLLM, messages: list[Json]) -> None:
        self.files: dict[str, Chunk] = {}
        self.messages = [self._message(message) for message in messages]
        """The messages in OpenAI's form, with those URLs in place of the files."""
        self._llm = llm

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        """Make these files available to `_AttachedFileDecoder` inside the `with` block."""
        token = _attached.set(self)
        try:
            yield
        finally:
            _attached.reset(token)

    def sample_rate(self) -> int:
        """Return the sample rate of the model's audio input."""
        parser = self._llm.renderer.get_mm_processor().info.data_parser
        return int(parser.audio_resampler.target_sr or INPUT_SAMPLE_RATE)

    def _message(self, message: Json) -> Json:
        content = message.get("content")
        if not isinstance(content, list):
            return message
        return message | {"content": [self._part(part) for part in content]}

    def _part(self, part: str | Json | Chunk) -> Json:
        if not isinstance(part, Chunk):
            return {"type": "text", "text": part} if isinstance(part, str) else part
        url = f"{_PLUGIN_NAME}:{len(self.files)}"
        key = f"{part.meta['kind']}_url"
        self.files[url] = part
        return {"type": key, key: {"url": url}}


class _AttachedFileDecoder:
    """Decodes the files that are attached to the current request. It never fetches a URL.

    It implements vLLM's `MediaConnector` interface, which is why its methods are named `fetch_...`. vLLM
    creates the instance.
    """

    def __init__(self, media_io_kwargs: dict[str, Json] | None = None, **_: Any) -> None:
        self._max_video_frames = (
            (media_io_kwargs or {}).get("video", {}).get("num_frames", _DEFAULT_VIDEO_FRAMES)
        )

    async def fetch_image_async(self, url: str) -> Image.Image:
        file = _file(url)
        return await bulk.run(_image, file, size=_decoded_bytes(file))

    async def fetch_video_async(self, url: str, **_: Any) -> tuple[Any, Json]:
        file = _file(url)
        return await bulk.run(_video, file, self._max_video_frames, size=_decoded_bytes(file))

    async def fetch_audio_async(self, url: str) -> tuple[Any, int]:
        file = _file(url)
        rate = _attached.get().sample_rate()
        (mono,) = await bulk.run(decode.sound, file, rate, 1, size=_decoded_bytes(file))
        return mono, rate


def _file(url: str) -> Chunk:
    attachments = _attached.get(None)
    if attachments is None or url not in attachments.files:
        raise RequestError("A prompt holds a media URL, and a stage fetches none.", 500)
    return attachments.files[url]


def _decoded_bytes(file: Chunk) -> int:
    """Estimate a file's decoded size. Every frame of a video is decoded, even if it is not kept."""
    if file.meta["kind"] == "audio":
        return int(file.meta["seconds"] * INPUT_SAMPLE_RATE * 4)
    return int(file.meta["width"] * file.meta["height"] * 3 * file.meta.get("frames", 1))


def _image(file: Chunk) -> Image.Image:
    image = Image.fromarray(decode.image(file))
    if file.meta.get("detail") == "low":
        image.thumbnail(_LOW_DETAIL_SIZE)
    return image


def _video(file: Chunk, max_frames: int) -> tuple[Any, Json]:
    """Return evenly spaced frames, and the metadata from which some models compute each frame's time."""
    total = file.meta["frames"]
    seconds = file.meta["seconds"]
    count = min(max_frames, total) if max_frames > 0 else total
    frames = decode.video(file, fps=count / seconds, max_frames=count).frames
    return frames, {
        "total_num_frames": total,
        "fps": file.meta["fps"],
        "duration": seconds,
        "video_backend": "pyav",
        "frames_indices": [index * total // count for index in range(len(frames))],
        "do_sample_frames": len(frames) == total,
    }
