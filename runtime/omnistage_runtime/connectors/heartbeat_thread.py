"""A thread that runs a callback for each connection of the process, even while the event loop is blocked."""

import functools
import threading
import time
from collections.abc import Callable

SECONDS = 0.5

_callbacks: set[Callable[[], None]] = set()


def add(callback: Callable[[], None]) -> None:
    _callbacks.add(callback)
    _start()


def remove(callback: Callable[[], None]) -> None:
    _callbacks.discard(callback)


@functools.cache
def _start() -> None:
    threading.Thread(target=_run, name="omnistage-heartbeat", daemon=True).start()


def _run() -> None:
    while True:
        time.sleep(SECONDS)
        _run_callbacks()


def _run_callbacks() -> None:
    """Call each callback once.

    If this loop were inside `_run`, its variable would keep the last connection alive.
    """
    for callback in _callbacks.copy():
        callback()
