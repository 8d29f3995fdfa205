"""Lets an engine say that the request it is serving can finish without its upstream stages."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_on_release: ContextVar[Callable[[], object]] = ContextVar("on_release", default=lambda: None)


def release() -> None:
    """Let the current request outlive its upstream stages.

    If an upstream stage fails after this call, reading the engine's input raises RequestError, and the
    request is not aborted.
    """
    _on_release.get()()


@contextlib.contextmanager
def on_release(callback: Callable[[], object]) -> Iterator[None]:
    """Make `release` call `callback` while the block runs."""
    token = _on_release.set(callback)
    try:
        yield
    finally:
        _on_release.reset(token)
