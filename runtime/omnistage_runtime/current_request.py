"""The id of the request that the current task serves, for logs and for random seeds."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class _Request:
    id: str
    is_open: bool = True


_current: ContextVar[_Request | None] = ContextVar("request", default=None)


def get_id() -> str:
    """Return the id of the request that this task serves, or "" outside a request."""
    request = _current.get()
    return request.id if request else ""


def get_open_id() -> str:
    """Return the id as `get_id` does, but "" once the request has ended.

    A task that a request starts may outlive it, as the reader of a connection does.
    """
    request = _current.get()
    return request.id if request and request.is_open else ""


@contextlib.contextmanager
def serving(request_id: str) -> Iterator[None]:
    """Make this the current request in the block, and in the tasks that the block starts."""
    request = _Request(request_id)
    token = _current.set(request)
    try:
        yield
    finally:
        request.is_open = False
        _current.reset(token)
