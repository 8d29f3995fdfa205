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
    """The id of the request that this task serves, or nothing outside one."""
    return request.id if (request := _serving.get()) else ""


def get_open_id() -> str:
    """The same, but nothing in a task that the request began and that has outlived it, such as a link's."""
    return request.id if (request := _serving.get()) and request.open else ""


@contextlib.contextmanager
def serving(request: str) -> Iterator[None]:
    token = _serving.set(served := _Request(request))
    try:
        yield
    finally:
        served.open = False
        _serving.reset(token)
