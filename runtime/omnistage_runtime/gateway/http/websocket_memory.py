"""Counts the WebSocket messages that a client sends against the memory budget."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator

from starlette.types import Message, Receive, Scope

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import http_server
from omnistage_runtime.gateway.memory.buffers import MESSAGE_COPIES, UNCOUNTED_BYTES, CountedBuffer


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
        self._arriving_bytes = 0
        """The input that the server has read, and has not yet given to the app as a message."""
        self._delivered_bytes = 0
        """The size of the message that the app is handling."""

    def admit(self, size: int) -> bool:
        """Return whether the server may keep this much more input."""
        self._arriving_bytes += size
        if self._deadline is None:
            return self._arriving_bytes <= UNCOUNTED_BYTES
        try:
            self._request_context.run(self._buffer.resize, self._arriving_bytes + self._delivered_bytes)
        except RequestError as error:
            self.rejection = error
            self._deadline.reschedule(0)
        return self.rejection is None

    async def receive(self) -> Message:
        self._delivered_bytes = 0
        if self.rejection is None:
            self._buffer.resize(self._arriving_bytes)
        message = await self._receive()
        self._delivered_bytes = self._arriving_bytes
        self._arriving_bytes = 0
        return message

    def close(self) -> None:
        """Stop counting. The request has ended, and only the client's close frame is expected."""
        self._deadline = None
