"""The middleware that gives all cells of a pipeline the same uploaded voices, through a shared folder.

vLLM-Omni 0.30 reads that folder only once, as it starts. Here the folder is the source of truth. A head lists
it before each audio request, and changes it only under a lock that all heads take. So an upload is one write
in one cell, with no fan-out that could fail halfway or miss a cell that is starting. 0.32 does this itself.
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
_LAST_UPLOAD_FILE = ".last-upload"
_LOCK_SECONDS = 60
_LISTING_SECONDS = 2


def _accept_openai_voices() -> None:
    """Make vLLM-Omni treat OpenAI's voice names as `default`.

    Some clients, such as Pipecat, send only those.
    """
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
        self._is_shared = "SPEAKER_SAMPLES_DIR" in os.environ
        self._folder: _VoiceFolder | None = None
        _accept_openai_voices()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_audio = scope.get("path", "").startswith("/v1/audio/")
        folder = self._folder_for(scope) if self._is_shared and is_audio else None
        if folder is None:
            await self._app(scope, receive, send)
            return

        async def receive_and_refresh() -> Message:
            message = await receive()
            await folder.refresh()
            return message

        await folder.refresh()
        await self._app(scope, receive_and_refresh if scope["type"] == "websocket" else receive, send)

    def _folder_for(self, scope: Scope) -> "_VoiceFolder | None":
        """Return the shared folder, or None if this middleware has nothing to do.

        That is so if the server has no speech handler, or if the handler rereads the folder by itself.
        """
        speech = getattr(scope["app"].state, "openai_serving_speech", None)
        if self._folder is None and speech is not None and not hasattr(speech, "_refresh_uploaded_speakers"):
            self._folder = _VoiceFolder(speech)
        return self._folder


class _VoiceFolder:
    """The shared folder. It keeps vLLM-Omni's registry of voices up to date, and replaces its upload lock."""

    def __init__(self, speech: Any) -> None:
        self._speech = speech
        self._path: Path = speech.uploaded_speakers_dir
        self._voices_by_file: dict[str, Json] = {}
        self._listing: set[str] | None = None
        self._unreadable: set[str] = set()
        # The folder is listed on its own thread, so that a volume that hangs blocks none of vLLM-Omni's
        # threads.
        self._listing_thread = ThreadPoolExecutor(1, "omnistage-voices")
        self._held_locks = contextlib.AsyncExitStack()
        self._local_lock = asyncio.Lock()
        self._file_lock = filelock.AsyncFileLock(self._path / _LOCK_FILE, timeout=_LOCK_SECONDS)
        speech._upload_lock = self
        # vLLM-Omni would delete the old file before it has checked the new audio, and so lose the voice.
        speech._evict_existing_upload = self._forget

    async def refresh(self) -> None:
        """Reload the voices if the folder has changed.

        A volume that fails or hangs is only logged, because it must not stop speech that does not need it.
        """
        listing = asyncio.wrap_future(self._listing_thread.submit(self._list))
        await asyncio.wait([listing], timeout=_LISTING_SECONDS)
        try:
            if listing.cancel():
                raise TimeoutError("The volume does not respond.")
            # This listing may be older than an upload to this head, so `_reload` lists the folder again.
            if listing.result() != self._listing:
                self._reload()
        except OSError as error:
            logger.warning("Cannot list the voices in %s, so the known ones stay: %r", self._path, error)

    def _list(self) -> set[str]:
        return {name for name in os.listdir(self._path) if name.endswith(".safetensors")}  # noqa: PTH208

    def _reload(self) -> None:
        listing = self._list()
        if listing == self._listing:
            return
        read = {name: self._voices_by_file.get(name) or self._read(name) for name in listing}
        self._voices_by_file = {name: voice for name, voice in read.items() if voice}
        # Unreadable files are left out, so that one that is still being written is read again.
        self._listing = set(self._voices_by_file)
        self._register(self._newest())

    async def __aenter__(self) -> None:
        async with contextlib.AsyncExitStack() as locks:
            await locks.enter_async_context(self._local_lock)
            await locks.enter_async_context(self._file_lock)
            self._clean_up()
            locks.callback(self._clean_up)
            self._held_locks = locks.pop_all()

    async def __aexit__(self, *_: object) -> None:
        await self._held_locks.aclose()

    def _clean_up(self) -> None:
        """Remove replaced files, and record the latest upload time. It runs before and after each change.

        If a replaced file stayed, deleting its voice would bring the older recording back.
        """
        self._listing = None
        self._reload()
        newest = self._newest()
        for name, voice in self._voices_by_file.items():
            if newest[voice["voice_name_lower"]] is not voice:
                (self._path / name).unlink(missing_ok=True)
        # Engines cache a voice by its name and upload time. So no cell may reuse the upload time of a deleted
        # voice.
        stamp = self._path / _LAST_UPLOAD_FILE
        recorded = int(stamp.read_text() or 0) if stamp.exists() else 0
        times = [recorded, self._speech._last_upload_ts, *(voice["created_at"] for voice in newest.values())]
        latest = max(times)
        self._speech._last_upload_ts = latest
        stamp.write_text(str(latest))

    def _read(self, name: str) -> Json | None:
        """Return vLLM-Omni's registry entry for the voice in this file, or None if the file is unreadable."""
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
        """Return the latest upload of each voice, by its lower-case name."""
        by_age = sorted(
            self._voices_by_file.values(), key=lambda voice: (voice["created_at"], voice["file_path"])
        )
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
