"""Lets an engine say that the request it is serving can finish without the stages that feed it."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_on_release: ContextVar[Callable[[], object]] = ContextVar("on_release", default=lambda: None)


def release() -> None:
    """From now on, a feeder's failure or death is a RequestError in the input, and not the request's end."""
    _on_release.get()()


@contextlib.contextmanager
def on_release(callback: Callable[[], object]) -> Iterator[None]:
    token = _on_release.set(callback)
    try:
        yield
    finally:
        _on_release.reset(token)
