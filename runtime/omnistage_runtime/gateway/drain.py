"""Graceful shutdown: stops a gateway without failing a request.

The process gets SIGTERM after its preStop pause, which has given nodes time to remove it from the Service.
New connections then go to other gateways, but clients still reuse the connections that they have. If the
gateway closed one while a request was on its way, that client would get a reset. So the gateway closes no
connection that may still be used. Each response during the drain has `Connection: close`, and an idle
connection stays open until the client's pool would have dropped it.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from omnistage_runtime.gateway.common.admission import AdmissionController

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 1
"""The time that the errors of cancelled requests get to reach their clients."""

# How long a client may reuse an idle connection. httpx (which OpenAI's Python client uses) and Node drop one
# after 5 s, and aiohttp after 15 s.
_CLIENT_POOL_SECONDS = 16
_POLL_SECONDS = 0.05


def linger_seconds(drain_seconds: float) -> float:
    """Return how long idle connections stay open during a drain.

    It is at most half of the drain, because the last request on such a connection needs time to finish.
    """
    return min(_CLIENT_POOL_SECONDS, drain_seconds / 2)


async def wait(
    admission: AdmissionController,
    seconds: float,
    linger: float,
    stop_listening: Callable[[], object],
    connection_count: Callable[[], int],
) -> None:
    """Drain the gateway, and return when the remaining connections may be closed.

    Requests that are still in flight after `seconds` are cancelled. New and idle connections are served for
    `linger` seconds.
    """
    admission.draining = True
    if not linger:
        stop_listening()
    # A node may be late to update its Service rules, so new connections are accepted while idle ones linger.
    stop_timer = asyncio.get_running_loop().call_later(linger, stop_listening)

    def is_in_use() -> bool:
        may_get_request = connection_count() > 0 and admission.idle_connection_seconds() < linger
        return admission.in_flight > 0 or may_get_request

    try:
        await _wait_while(is_in_use, seconds)
    finally:
        stop_timer.cancel()
        stop_listening()
    if admission.in_flight:
        logger.warning(
            "Cancelling the %d requests that are still in flight after %g s", admission.in_flight, seconds
        )
        admission.cancel_all()
        await _wait_while(lambda: admission.in_flight, FLUSH_SECONDS)


async def _wait_while(condition: Callable[[], object], seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while condition():  # noqa: ASYNC110 - the server has no event for a closed connection
                await asyncio.sleep(_POLL_SECONDS)
