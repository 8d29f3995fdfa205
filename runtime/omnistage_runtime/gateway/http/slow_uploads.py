"""Rejects a request whose body arrives too slowly, so that it does not hold its slot for ever."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

from omnistage_runtime.errors import RequestError

PAUSE_SECONDS = 30.0
"""The longest allowed pause in a body. Each piece extends the deadline, but never to more than this."""
MIN_BYTES_PER_SECOND = 4 << 10


async def with_minimum_rate(pieces: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Yield the pieces of a body, or raise a 408. Only the time spent waiting for the client counts."""
    clock = asyncio.get_running_loop().time
    allowance = PAUSE_SECONDS
    while True:
        deadline = clock() + allowance
        try:
            async with asyncio.timeout_at(deadline):
                piece = await anext(pieces, None)
        except TimeoutError:
            rate = f"at least {MIN_BYTES_PER_SECOND >> 10} KiB a second, with no pause of {PAUSE_SECONDS:g} s"
            raise RequestError(f"The body arrived too slowly. Send {rate}.", 408) from None
        if piece is None:
            return
        allowance = min(PAUSE_SECONDS, deadline - clock() + len(piece) / MIN_BYTES_PER_SECOND)
        yield piece
