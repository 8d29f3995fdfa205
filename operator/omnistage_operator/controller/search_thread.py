"""Runs a search in a thread, so that the event loop is not blocked, and cancels it when it is not needed."""

import asyncio
import contextvars
import math
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

from omnistage_operator.placement import step_budget

_Result = TypeVar("_Result")


async def in_thread(
    search: Callable[[], _Result], is_outdated: Callable[[], bool], executor: Executor | None = None
) -> _Result:
    """Return the result of `search`, or raise SearchCancelledError once `is_outdated` returns True.

    The thread also stops if the caller is cancelled, as by a timeout or when the operator shuts down.
    """
    abandoned = threading.Event()

    def run() -> _Result:
        with step_budget.limited(math.inf, lambda: abandoned.is_set() or is_outdated()):
            return search()

    try:
        return await asyncio.get_running_loop().run_in_executor(executor, contextvars.copy_context().run, run)
    finally:
        abandoned.set()
