"""The id of the request that the current task serves, for logs and for random seeds."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class _Request:
    id: str
    open: bool = True


_serving: ContextVar[_Request | None] = ContextVar("request", default=None)


def get_id() -> str:
    """Return the id of the request that this task serves, or "" outside a request."""
    request = _serving.get()
    return request.id if request else ""


def get_open_id() -> str:
    """Return the id as `get_id` does, but "" once the request has ended.

    A task that a request starts may outlive it, as the reader of a connection does.
    """
    request = _serving.get()
    return request.id if request and request.open else ""


@contextlib.contextmanager
def serving(request_id: str) -> Iterator[None]:
    """Make this the current request in the block, and in the tasks that the block starts."""
    request = _Request(request_id)
    token = _serving.set(request)
    try:
        yield
    finally:
        request.open = False
        _serving.reset(token)
