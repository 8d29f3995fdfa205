"""Accepts a listening socket's connections in batches.

uvloop's own server accepts one connection in each iteration of the event loop. An iteration of a busy gateway
takes tens of milliseconds, so probes and requests that only need a 429 would wait behind a burst for minutes.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable

_BACKLOG = 2048
_BATCH = 128
_RETRY_SECONDS = 0.1


class Acceptor:
    """Gives each connection of a listening socket a protocol, until it is closed."""

    def __init__(self, listener: socket.socket, protocol_factory: Callable[[], asyncio.Protocol]) -> None:
        self._listener = listener
        self._protocol_factory = protocol_factory
        self._loop = asyncio.get_running_loop()
        self._connecting: set[asyncio.Task[None]] = set()
        self._is_closed = False
        listener.setblocking(False)
        listener.listen(_BACKLOG)
        self._resume()

    def close(self) -> None:
        """Close the listening socket. The connections that were accepted stay open."""
        if not self._is_closed:
            self._is_closed = True
            self._loop.remove_reader(self._listener.fileno())
            self._listener.close()

    def _resume(self) -> None:
        if not self._is_closed:
            self._loop.add_reader(self._listener.fileno(), self._accept_batch)

    def _accept_batch(self) -> None:
        for _ in range(_BATCH):
            try:
                connection, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:
                # There is no file descriptor or no memory. The socket stays readable, so this must not spin.
                self._loop.remove_reader(self._listener.fileno())
                self._loop.call_later(_RETRY_SECONDS, self._resume)
                return
            task = self._loop.create_task(self._connect(connection))
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)

    async def _connect(self, connection: socket.socket) -> None:
        # The client may have gone already.
        with contextlib.suppress(OSError):
            await self._loop.connect_accepted_socket(self._protocol_factory, connection)
