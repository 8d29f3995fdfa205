"""Waits, on the head, for a stopping cell's work to end. Upstream would abort it on SIGTERM."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime.vllm_omni.stats import ApiStats

NOTICE_SECONDS = 5.0
"""New work is still taken for this long, while probes fail and gateways learn of it."""
POLL_SECONDS = 0.1
# Until the head says that it has closed, its reading may lack the last requests that it took.
_CLOSING_SECONDS = 5.0

_SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ESTABLISHED = "01"


async def wait(
    timeouts: Timeouts, read: Callable[[], ApiStats], close: Callable[[], None], port: int
) -> bool:
    """Returns whether everything ended in time."""
    started, had_videos = time.monotonic(), False
    await asyncio.sleep(min(NOTICE_SECONDS, timeouts.drain_seconds))
    close()
    while True:
        api = read()
        had_videos |= api.videos > 0
        limits = _limits(timeouts, api, _is_sending(port), had_videos)
        if time.monotonic() - started >= max(limits, default=0):
            return not limits
        await asyncio.sleep(POLL_SECONDS)


def _limits(timeouts: Timeouts, api: ApiStats, sending: bool, had_videos: bool) -> list[float]:
    """For each thing that holds the cell up, how long it may."""
    holds = (
        (not api.closed, max(_CLOSING_SECONDS, timeouts.drain_seconds)),
        (api.exchanges or sending, timeouts.drain_seconds),
        (api.videos or (sending and had_videos), timeouts.video_drain_seconds),
    )
    return [seconds for held, seconds in holds if held]


def _is_sending(port: int) -> bool:
    """The end of an answer that upstream has done with may still wait in the kernel, for a slow client."""
    rows = (
        line.split() for table in _SOCKET_TABLES if table.exists() for line in table.read_text().splitlines()
    )
    return any(
        local.endswith(f":{port:04X}") and state == _ESTABLISHED and int(queues.partition(":")[0], 16)
        for _, local, _, state, queues, *_ in rows
    )
