"""The gateway's memory budget: a limit on the memory that all requests in flight use together.

Code that allocates for a request calls `reserve` first. A request that does not fit is rejected, and its
memory becomes available to the others. A body is counted as it arrives, so a client cannot reserve memory
just by sending a large Content-Length.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from prometheus_client import Gauge

from omnistage_api.contract import gateway_memory
from omnistage_api.contract.gateway_memory import DISK_BYTES
from omnistage_api.v1alpha1.pipeline import Gateway
from omnistage_runtime.errors import BusyError, RequestError
from omnistage_runtime.gateway.memory import heap

REQUEST_BYTES = 96 << 10
"""The fixed cost of every request, for its connection, its headers and its tasks."""
SMALL_BYTES = 4 << 20
"""A request up to this size may take the last free memory. Larger requests must leave a part of it free."""

# The smallest budget. It lets a gateway serve a few small requests even if its container's limit is below
# `gateway_memory.PROCESS_BYTES`.
_MIN_BUDGET_BYTES = 16 << 20
# How long a thread waits for requests that were rejected earlier to end and free their memory.
_UNWIND_SECONDS = 2.0

_HELD = Gauge("omnistage_gateway_held_bytes", "Memory that the requests in flight have reserved.")
_BUDGET = Gauge("omnistage_gateway_memory_budget_bytes", "Memory that the requests in flight may reserve.")


class _Account:
    """The memory and disk that one request has reserved."""

    def __init__(self, budget: "MemoryBudget") -> None:
        self.budget = budget
        self.memory = 0
        self.disk = 0
        self.rejected = False
        self.cleanup = contextlib.ExitStack()


_account: ContextVar[_Account | None] = ContextVar("account", default=None)


class MemoryBudget:
    """The memory and disk that one gateway's requests share. Its size follows the container's limit."""

    def __init__(self) -> None:
        limit = int(os.environ.get(gateway_memory.LIMIT_VARIABLE, 0))
        default = gateway_memory.NATIVE.limit(Gateway().max_requests)
        self.size = max((limit or default) - gateway_memory.PROCESS_BYTES, _MIN_BUDGET_BYTES)
        # With no limit, as under `omnistage run`, the process may hold more than a gateway. So its size is
        # not measured.
        self._heap = heap.HeapMonitor(gateway_memory.PROCESS_BYTES) if limit else None
        self._accounts: set[_Account] = set()
        self._memory = 0
        self._disk = 0
        # Bodies and media are decoded in threads.
        self._lock = threading.Condition()
        self._loop_thread = threading.current_thread()
        _BUDGET.set(self.size)

    @contextlib.contextmanager
    def track_request(self) -> Iterator[None]:
        """Count one request until the block ends. Raises BusyError if not even its fixed cost fits."""
        account = _Account(self)
        with self._lock:
            self._accounts.add(account)
        token = _account.set(account)
        try:
            with account.cleanup:
                reserve(REQUEST_BYTES)
                yield
        finally:
            _account.reset(token)
            with self._lock:
                self._add(account, -account.memory)
                self._disk -= account.disk
                self._accounts.remove(account)
                self._lock.notify_all()

    def _limit_for(self, account: _Account, size: int) -> int:
        """Return how much of the budget may be in use once this request has `size` more bytes."""
        is_small = account.memory + size <= SMALL_BYTES
        return self.size if is_small else int(self.size * gateway_memory.LARGE_FRACTION)

    def _fits(self, account: _Account, size: int) -> bool:
        uncounted = self._heap.uncounted(self._memory, size) if self._heap else 0
        return self._memory + uncounted + size <= self._limit_for(account, size)

    def _check(self, account: _Account, size: int) -> None:
        """Raise unless `size` more bytes fit: a 413 if they never would, and otherwise BusyError."""
        if size == 0 or self._fits(account, size):
            return
        limit = self._limit_for(account, size)
        if account.memory + size > limit:
            account.rejected = True
            message = (
                f"The request needs more than the {limit >> 20} MiB of memory that this gateway has for "
                "one. Send less, ask for less, or raise the memory limit in spec.gateway.resources."
            )
            raise RequestError(message, 413)
        if threading.current_thread() is not self._loop_thread:
            # Wait for rejected requests to free their memory. Otherwise all jobs in a thread's queue would be
            # rejected, one after another, before the first rejection had freed anything.
            self._lock.wait_for(lambda: not any(other.rejected for other in self._accounts), _UNWIND_SECONDS)
            if self._fits(account, size):
                return
        account.rejected = True
        raise BusyError("The gateway has no free memory for this request. Try again shortly.", 1)

    def _add(self, account: _Account, size: int) -> None:
        if account in self._accounts:
            account.memory += size
            self._memory += size
            _HELD.inc(size)

    def _add_disk(self, account: _Account, size: int) -> None:
        if account.disk + size > DISK_BYTES:
            raise RequestError(f"The response is larger than {DISK_BYTES >> 30} GiB. Stream it.", 413)
        if self._disk + size > DISK_BYTES:
            raise BusyError("The gateway has no free disk space for this response. Try again shortly.", 1)
        account.disk += size
        self._disk += size


def reserve(size: int) -> None:
    """Count these bytes against the current request, until it ends or releases them.

    Raises BusyError if they do not fit now, and a RequestError with the status 413 if they never would.
    """
    if account := _account.get():
        with account.budget._lock:
            account.budget._check(account, size)
            account.budget._add(account, size)


def try_reserve(size: int) -> bool:
    """Reserve these bytes if they fit now, and return whether they did. Nothing is raised."""
    if account := _account.get():
        with account.budget._lock:
            if not account.budget._fits(account, size):
                return False
            account.budget._add(account, size)
    return True


def check_fits(size: int) -> None:
    """Raise what `reserve` would raise now, and count nothing."""
    if account := _account.get():
        with account.budget._lock:
            account.budget._check(account, size)


def release(size: int) -> None:
    """Stop counting bytes that the current request has freed."""
    if account := _account.get():
        with account.budget._lock:
            account.budget._add(account, -size)


@contextlib.contextmanager
def reserved(size: int) -> Iterator[None]:
    """Count these bytes while the block runs."""
    reserve(size)
    try:
        yield
    finally:
        release(size)


def reserve_disk(size: int) -> None:
    """Count bytes of a temporary file until the current request ends. Raises as `reserve` does."""
    if account := _account.get():
        with account.budget._lock:
            account.budget._add_disk(account, size)


def on_request_end(callback: Callable[[], object]) -> None:
    """Register a callback that runs when the current request ends, however it ends."""
    if account := _account.get():
        account.cleanup.callback(callback)
