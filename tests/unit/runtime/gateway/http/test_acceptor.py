"""Accepting connections in batches, on the event loop that the gateway runs on."""

import asyncio
import contextlib
import socket

import uvloop

from omnistage_runtime.gateway.http.acceptor import Acceptor


def test_a_burst_of_connections_is_accepted_within_a_few_iterations():
    transports = []

    class Recording(asyncio.Protocol):
        def connection_made(self, transport):
            transports.append(transport)

    async def accept():
        with contextlib.ExitStack() as stack:
            listener = socket.create_server(("127.0.0.1", 0))
            stack.callback(Acceptor(listener, Recording).close)
            for _ in range(100):
                stack.enter_context(socket.create_connection(listener.getsockname()))
            for _ in range(10):
                await asyncio.sleep(0)
            for transport in transports:
                transport.close()

    uvloop.run(accept())
    assert len(transports) == 100
