"""Polls the /health of the head's API server, to learn when it serves and when it has failed."""

import asyncio
import time
from http import HTTPStatus
from typing import NoReturn

import aiohttp

from omnistage_runtime.vllm_omni.launcher.cell_state import CellState
from omnistage_runtime.vllm_omni.launcher.serve_process import ServeProcess

POLL_SECONDS = 0.5
UNREADY_AFTER_SECONDS = 60.0
"""The cell becomes unready if /health takes longer than this to respond.

The timeout is long, because vLLM-Omni decodes and transcodes uploads on its event loop.
"""
FAILED_AFTER_SECONDS = 600.0
"""The cell fails if a server that was once healthy has not been healthy for this long."""


async def watch(url: str, server: ServeProcess, cell: CellState) -> NoReturn:
    """Keep the head's `is_api_healthy` up to date. Raise StageExitError if the server cannot recover."""
    healthy_at = None
    had_error_status = False
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=UNREADY_AFTER_SECONDS)) as http:
        while True:
            status = await _health_status(http, url)
            is_healthy = status == HTTPStatus.OK
            if is_healthy:
                healthy_at = time.monotonic()
            elif healthy_at and status and had_error_status:
                # vLLM-Omni never recovers from a dead engine. This waits for a second error in a row only so
                # that a more exact cause has time to be reported.
                raise server.failure(f"vLLM-Omni's /health returns {status}: an engine has died.")
            elif healthy_at and time.monotonic() - healthy_at > FAILED_AFTER_SECONDS:
                raise server.failure(f"vLLM-Omni's API has not responded for {FAILED_AFTER_SECONDS:g} s.")
            had_error_status = status not in (HTTPStatus.OK, None)
            if cell.own.is_api_healthy != is_healthy:
                cell.update(is_api_healthy=is_healthy)
            await asyncio.sleep(POLL_SECONDS)


async def _health_status(http: aiohttp.ClientSession, url: str) -> int | None:
    """Return the HTTP status of /health, or None if there is no response."""
    try:
        async with http.get(f"{url}/health") as response:
            await response.read()
            return response.status
    except (aiohttp.ClientError, TimeoutError):
        return None
