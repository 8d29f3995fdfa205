"""Waits, on the head, until the requests and videos of a stopping cell have finished.

vLLM-Omni would abort them on SIGTERM.
"""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime.vllm_omni.stats import ApiStats

NOTICE_SECONDS = 5.0
"""How long a stopping cell still accepts requests, while its probes fail and the gateways notice that."""
POLL_SECONDS = 0.1
# The shortest wait for the API server to report that admission is closed. Until it does, its stats may lack
# the last requests that it accepted.
_CLOSING_SECONDS = 5.0

_SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ESTABLISHED = "01"


async def wait(
    timeouts: Timeouts, read_stats: Callable[[], ApiStats], close_admission: Callable[[], None], port: int
) -> bool:
    """Drain the API server on this port, and return whether everything ended within its timeout."""
    started = time.monotonic()
    had_videos = False
    await asyncio.sleep(min(NOTICE_SECONDS, timeouts.drain_seconds))
    close_admission()
    while True:
        api = read_stats()
        had_videos |= api.pending_videos > 0
        pending = _pending_timeouts(timeouts, api, _is_sending(port), had_videos)
        if not pending:
            return True
        if time.monotonic() - started >= max(pending):
            return False
        await asyncio.sleep(POLL_SECONDS)


def _pending_timeouts(timeouts: Timeouts, api: ApiStats, is_sending: bool, had_videos: bool) -> list[float]:
    """Return the timeout of each thing that the drain still waits for."""
    pending: list[float] = []
    if not api.is_admission_closed:
        pending.append(max(_CLOSING_SECONDS, timeouts.drain_seconds))
    if api.http_in_flight or is_sending:
        pending.append(timeouts.drain_seconds)
    if api.pending_videos or (is_sending and had_videos):
        pending.append(timeouts.video_drain_seconds)
    return pending


def _is_sending(port: int) -> bool:
    """Return whether the kernel has unsent bytes for a client of this port, as it does for a slow client."""
    for table in filter(Path.exists, _SOCKET_TABLES):
        for line in table.read_text().splitlines():
            _, local_address, _, state, queues, *_ = line.split()
            if local_address.endswith(f":{port:04X}") and state == _ESTABLISHED:
                unsent_bytes = int(queues.partition(":")[0], 16)
                if unsent_bytes:
                    return True
    return False
