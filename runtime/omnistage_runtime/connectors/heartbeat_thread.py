"""One thread that calls on every link of the process, whatever their event loop is doing."""

import functools
import threading
import time
from collections.abc import Callable

SECONDS = 0.5

_calls: set[Callable[[], None]] = set()


def add(call: Callable[[], None]) -> None:
    _calls.add(call)
    _start()


def remove(call: Callable[[], None]) -> None:
    _calls.discard(call)


@functools.cache
def _start() -> None:
    threading.Thread(target=_run, name="omnistage-pulse", daemon=True).start()


def _run() -> None:
    while True:
        time.sleep(SECONDS)
        _call_each()


def _call_each() -> None:
    """Apart from `_run`, whose variables would keep the last link alive."""
    for call in _calls.copy():
        call()
