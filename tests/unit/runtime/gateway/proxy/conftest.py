"""Chooses the event loop for the proxy's tests."""

import uvloop


def pytest_asyncio_loop_factories(item):
    """A gateway runs on uvloop, and the proxy handles sockets in ways that may depend on the loop."""
    return {"uvloop": uvloop.new_event_loop}
