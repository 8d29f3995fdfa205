"""Watches upstream's API server, on the head: when it serves, and when it has failed."""

import asyncio
import time
from http import HTTPStatus
from typing import NoReturn

import aiohttp

from omnistage_runtime.vllm_omni.launcher.cell_state import CellState
from omnistage_runtime.vllm_omni.launcher.serve_process import ServeProcess

POLL_SECONDS = 0.5
BUSY_SECONDS = 60.0
"""A slower answer turns the cell unready. Upstream decodes and transcodes uploads on its event loop."""
SILENCE_SECONDS = 600.0


async def watch(url: str, server: ServeProcess, roster: CellState) -> NoReturn:
    """Keep the head's `serves` true to its /health. Raises StageExitError once that has failed for good."""
    answered_at, refused = None, False
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=BUSY_SECONDS)) as http:
        while True:
            status = await _health(http, url)
            if status == HTTPStatus.OK:
                answered_at = time.monotonic()
            elif answered_at and status and refused:
                # Upstream never takes a replica back. The first refusal left time for a better reason.
                raise server.failure(f"vLLM-Omni's /health answers {status}: an engine has died.")
            elif answered_at and time.monotonic() - answered_at > SILENCE_SECONDS:
                raise server.failure(f"vLLM-Omni's API has not answered for {SILENCE_SECONDS:g} s.")
            refused = status not in (HTTPStatus.OK, None)
            if roster.own.serves != (status == HTTPStatus.OK):
                roster.update(serves=status == HTTPStatus.OK)
            await asyncio.sleep(POLL_SECONDS)


async def _health(http: aiohttp.ClientSession, url: str) -> int | None:
    try:
        async with http.get(f"{url}/health") as response:
            await response.read()
            return response.status
    except (aiohttp.ClientError, TimeoutError):
        return None
