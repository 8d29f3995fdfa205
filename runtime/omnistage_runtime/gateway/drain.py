"""How either gateway stops without failing a request.

The process learns of its end at SIGTERM, after its preStop pause has let nodes take it out of the Service.
That moves new connections elsewhere, but not those that clients keep, and a client whose request crosses our
closing of one gets a reset. So we close none that may still be used: each answer from now on says
`Connection: close`, and an idle connection is left alone until its client's pool would have dropped it.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from omnistage_runtime.gateway.common.admission import AdmissionController

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 1
"""For the errors of the requests that were cut to reach their clients."""

# httpx, under OpenAI's Python client, and Node drop an idle connection after 5 s, and aiohttp after 15.
_POOL_SECONDS = 16
_POLL_SECONDS = 0.05


def linger_seconds(drain_seconds: float) -> float:
    """The last request to come must have time to finish."""
    return min(_POOL_SECONDS, drain_seconds / 2)


async def wait(
    admission: AdmissionController,
    seconds: float,
    linger: float,
    stop_listening: Callable[[], object],
    connections: Callable[[], int],
) -> None:
    """Returns when the remaining connections may be closed."""
    admission.draining = True
    if not linger:
        stop_listening()
    # A node may be late to update its Service, and we are here anyway.
    listening = asyncio.get_running_loop().call_later(linger, stop_listening)
    try:
        await _while(
            lambda: admission.in_flight or (connections() and admission.idle_connection_seconds() < linger),
            seconds,
        )
    finally:
        listening.cancel()
        stop_listening()
    if admission.in_flight:
        logger.warning(
            "Cutting off the %d requests that are still open after %g s", admission.in_flight, seconds
        )
        admission.cancel_all()
        await _while(lambda: admission.in_flight, FLUSH_SECONDS)


async def _while(condition: Callable[[], object], seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while condition():  # noqa: ASYNC110 - the servers tell no one when a connection closes
                await asyncio.sleep(_POLL_SECONDS)
