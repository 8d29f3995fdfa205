"""Makes the heads of several cells agree on their uploaded voices, through the folder that they share.

vLLM-Omni 0.30 reads that folder once, as it starts. Here the folder is the truth: a head looks at it before
each audio request, and changes it under a lock that all heads take. So an upload is one write in one cell,
with no fan-out that could fail halfway or miss a cell that is starting. 0.32 does this by itself.

The head's command names `SharedVoices` in vLLM's `--middleware`.
"""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock
import safetensors
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from omnistage_api import Json
from omnistage_runtime import openai_voices

logger = logging.getLogger(__name__)

# The name that 0.32 locks, so that the two versions can share a folder during a rollout.
_LOCK_FILE = ".voices.lock"
_STAMP_FILE = ".last-upload"
_LOCK_SECONDS = 60
_GLANCE_SECONDS = 2


def _accept_openai_voices() -> None:
    """Make upstream read OpenAI's voice names as it reads `default`. Pipecat, for one, sends no others."""
    speech: Any = sys.modules.get("vllm_omni.entrypoints.openai.serving_speech")
    is_default = getattr(speech, "_is_default_voice", None)
    if is_default is None:
        return

    def is_default_or_openai(voice: str, speakers: Container[str]) -> bool:
        return is_default(voice, speakers) or (voice in openai_voices.NAMES and voice not in speakers)

    speech._is_default_voice = is_default_or_openai


class SharedVoices:
    """ASGI middleware that reads the shared folder before each audio request."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._shared = "SPEAKER_SAMPLES_DIR" in os.environ
        self._folder: _Folder | None = None
        _accept_openai_voices()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (
            self._shared and scope.get("path", "").startswith("/v1/audio/") and (folder := self._of(scope))
        ):
            await self._app(scope, receive, send)
            return

        async def receive_and_follow() -> Message:
            message = await receive()
            await folder.glance()
            return message

        await folder.glance()
        await self._app(scope, receive_and_follow if scope["type"] == "websocket" else receive, send)

    def _of(self, scope: Scope) -> "_Folder | None":
        speech = getattr(scope["app"].state, "openai_serving_speech", None)
        if self._folder is None and speech is not None and not hasattr(speech, "_refresh_uploaded_speakers"):
            self._folder = _Folder(speech)
        return self._folder


class _Folder:
    """Keeps upstream's registry of voices equal to the folder, and stands in for its upload lock."""

    def __init__(self, speech: Any) -> None:
        self._speech = speech
        self._path: Path = speech.uploaded_speakers_dir
        self._files: dict[str, Json] = {}
        self._listing: set[str] | None = None
        self._unreadable: set[str] = set()
        # A volume that hangs then holds one thread, and none of upstream's.
        self._lister = ThreadPoolExecutor(1, "omnistage-voices")
        self._turn, self._held = asyncio.Lock(), contextlib.AsyncExitStack()
        self._lock = filelock.AsyncFileLock(self._path / _LOCK_FILE, timeout=_LOCK_SECONDS)
        speech._upload_lock = self
        # Upstream would delete the old file before it has checked the new sound, and so lose the voice.
        speech._evict_existing_upload = self._forget

    async def glance(self) -> None:
        """A volume that fails or hangs must not stop the speech that needs nothing from it."""
        listing = asyncio.wrap_future(self._lister.submit(self._list))
        await asyncio.wait([listing], timeout=_GLANCE_SECONDS)
        try:
            if listing.cancel():
                raise TimeoutError("The volume does not answer.")
            # Only a sign of change: an upload to this head may have overtaken it.
            if listing.result() != self._listing:
                self._follow()
        except OSError as error:
            logger.warning("Cannot list the voices in %s, so the known ones stay: %r", self._path, error)

    def _list(self) -> set[str]:
        return {name for name in os.listdir(self._path) if name.endswith(".safetensors")}  # noqa: PTH208

    def _follow(self) -> None:
        listing = self._list()
        if listing == self._listing:
            return
        read = {name: self._files.get(name) or self._read(name) for name in listing}
        self._files = {name: voice for name, voice in read.items() if voice}
        # A file that is still being written is thus read again.
        self._listing = set(self._files)
        self._register(self._newest())

    async def __aenter__(self) -> None:
        async with contextlib.AsyncExitStack() as held:
            await held.enter_async_context(self._turn)
            await held.enter_async_context(self._lock)
            self._settle()
            held.callback(self._settle)
            self._held = held.pop_all()

    async def __aexit__(self, *_: object) -> None:
        await self._held.aclose()

    def _settle(self) -> None:
        """Before and after a change: remove replaced files, which a deletion would otherwise bring back."""
        self._listing = None
        self._follow()
        newest = self._newest()
        for name, voice in self._files.items():
            if newest[voice["voice_name_lower"]] is not voice:
                (self._path / name).unlink(missing_ok=True)
        # Engines cache a voice by its name and time, so no cell may use the time of a deleted one again.
        stamp = self._path / _STAMP_FILE
        noted = int(stamp.read_text() or 0) if stamp.exists() else 0
        times = [noted, self._speech._last_upload_ts, *(voice["created_at"] for voice in newest.values())]
        self._speech._last_upload_ts = max(times)
        stamp.write_text(str(max(times)))

    def _read(self, name: str) -> Json | None:
        path = str(self._path / name)
        try:
            with safetensors.safe_open(path, framework="np") as file:
                header = file.metadata() or {}
            voice: Json = self._speech._speaker_metadata_from_header(header, path)
            key = header.get("voice_name_lower") or header["name"].lower()
            known = {"voice_name_lower": key, "created_at": int(header.get("created_at", 0))}
            return {"name": key, "file_size": Path(path).stat().st_size} | voice | known
        except (safetensors.SafetensorError, OSError, KeyError, ValueError) as error:
            if name not in self._unreadable:
                self._unreadable.add(name)
                logger.warning("Cannot read the voice in %s: %r", path, error)
            return None

    def _newest(self) -> dict[str, Json]:
        by_age = sorted(self._files.values(), key=lambda voice: (voice["created_at"], voice["file_path"]))
        return {voice["voice_name_lower"]: voice for voice in by_age}

    def _register(self, voices: dict[str, Json]) -> None:
        registry = self._speech.uploaded_speakers
        for key, voice in list(registry.items()):
            if voice["file_path"] != voices.get(key, {}).get("file_path"):
                self._forget(key)
        registry.update({key: dict(voice) for key, voice in voices.items() if key not in registry})
        self._speech._drop_shadowing_uploads()

    def _forget(self, key: str, _name: str = "") -> None:
        self._speech.uploaded_speakers.pop(key, None)
        self._speech._ref_audio_data_url_cache.pop(key, None)
        self._speech._speaker_cache.clear(key)
