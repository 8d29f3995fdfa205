"""Counts buffers that grow and shrink during a request against the memory budget.

Small ones count nothing, since every request's fixed cost stands for them. So a full budget does not end a
stream or a session whose messages are of an ordinary size and are read as they come.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator

from starlette.types import Message, Receive, Scope

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import http_server, memory

UNCOUNTED_BYTES = 64 << 10
MESSAGE_COPIES = 8
"""For a WebSocket message. Its text may take four bytes a character, and its frames are copied."""


class CountedBuffer:
    """The share of the budget of one buffer, whose content is in memory `copies` times."""

    def __init__(self, copies: int) -> None:
        self._copies = copies
        self._counted = 0

    def resize(self, size: int) -> None:
        """Count a content of this size in place of the last. Raises as `memory.hold` does."""
        cost = self._copies * size if size > UNCOUNTED_BYTES else 0
        if cost > self._counted:
            memory.hold(cost - self._counted)
        elif cost < self._counted:
            memory.release(self._counted - cost)
        self._counted = cost


@contextlib.asynccontextmanager
async def counting_messages(scope: Scope, receive: Receive) -> AsyncIterator[Receive]:
    """Yield a WebSocket's `receive`. The block ends with a RequestError if a message does not fit."""
    deadline = asyncio.timeout(None)
    counter = _MessageCounter(receive, deadline)
    try:
        async with deadline:
            http_server.filter_input(scope, counter.admit)
            yield counter.receive
    except TimeoutError:
        if counter.rejection is None:
            raise
        raise counter.rejection from None
    finally:
        counter.close()


class _MessageCounter:
    """Counts a client's message from its first byte until the app asks for the next message.

    The server assembles a whole message before the app sees any of it, so this counts the socket's input.
    """

    def __init__(self, receive: Receive, deadline: asyncio.Timeout) -> None:
        self.rejection: RequestError | None = None
        self._receive = receive
        self._deadline: asyncio.Timeout | None = deadline
        self._buffer = CountedBuffer(MESSAGE_COPIES)
        self._request_context = contextvars.copy_context()
        self._arriving = 0
        self._delivered = 0

    def admit(self, size: int) -> bool:
        """Return whether the server may keep this much more input."""
        self._arriving += size
        if self._deadline is None:
            return self._arriving <= UNCOUNTED_BYTES
        try:
            self._request_context.run(self._buffer.resize, self._arriving + self._delivered)
        except RequestError as error:
            self.rejection = error
            self._deadline.reschedule(0)
        return self.rejection is None

    async def receive(self) -> Message:
        self._delivered = 0
        if self.rejection is None:
            self._buffer.resize(self._arriving)
        message = await self._receive()
        self._delivered = self._arriving
        self._arriving = 0
        return message

    def close(self) -> None:
        """The request has left the budget, and only the client's close frame is still expected."""
        self._deadline = None
