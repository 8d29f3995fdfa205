"""Gives up on a body that stalls or trickles, so that it does not keep its place for ever."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

from omnistage_runtime.errors import RequestError

PAUSE_SECONDS = 30.0
"""The longest pause, and the most that a client can earn by being fast."""
MIN_BYTES_PER_SECOND = 4 << 10


async def with_minimum_rate(pieces: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Only time spent waiting for the client counts, not the time that the reader takes."""
    clock, allowance = asyncio.get_running_loop().time, PAUSE_SECONDS
    while True:
        try:
            async with asyncio.timeout_at(deadline := clock() + allowance):
                piece = await anext(pieces, None)
        except TimeoutError:
            pace = f"{MIN_BYTES_PER_SECOND >> 10} KiB a second, with no pause of {PAUSE_SECONDS:g} s"
            raise RequestError(f"The body came too slowly. It must keep to {pace}.", 408) from None
        if piece is None:
            return
        allowance = min(PAUSE_SECONDS, deadline - clock() + len(piece) / MIN_BYTES_PER_SECOND)
        yield piece
