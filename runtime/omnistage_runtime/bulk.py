"""Runs bulk work: blocking work whose cost grows with what a client sends, such as decoding an upload.

Bulk work has its own threads, so that it never delays the encoding of a stream, which uses asyncio's default
executor. Small jobs and large jobs have separate threads, so a spoken question does not wait for a long
recording.

The threads keep the process's scheduling priority. A thread with a lower priority could be preempted while it
held the GIL, and the event loop would then wait for it.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from omnistage_runtime import threads

SMALL_BYTES = 2 << 20
# More threads would mostly take the GIL from the event loop.
LARGE_JOB_THREADS = 1 if (os.cpu_count() or 1) < 8 else 2

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

_small_jobs = ThreadPoolExecutor(1, "omnistage-bulk-small")
_large_jobs = ThreadPoolExecutor(LARGE_JOB_THREADS, "omnistage-bulk-large")
_cancelled: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("cancelled", default=None)


async def run(work: Callable[[*_Arguments], _Result], *arguments: *_Arguments, size: int) -> _Result:
    """Return `work(*arguments)`, called in a thread with the caller's context variables.

    `size` is about how many bytes the work reads or makes, whichever is more. If the caller is cancelled, a
    job that has not started is dropped. A running job stops at its next `checkpoint`, and this function waits
    until it has stopped. So no job outlives the memory that its request has reserved.
    """
    cancelled = threading.Event()
    context = contextvars.copy_context()
    context.run(_cancelled.set, cancelled)
    executor = _small_jobs if size <= SMALL_BYTES else _large_jobs
    job = executor.submit(lambda: context.run(work, *arguments))
    result = asyncio.wrap_future(job)
    try:
        return await asyncio.shield(result)
    finally:
        cancelled.set()
        if not job.cancel():
            await threads.wait_uncancelled(result)


def checkpoint() -> None:
    """Raise `CancelledError` if this thread's job has been cancelled. Call it in every long loop."""
    cancelled = _cancelled.get()
    if cancelled is not None and cancelled.is_set():
        raise asyncio.CancelledError
