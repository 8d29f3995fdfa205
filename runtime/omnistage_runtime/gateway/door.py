"""What every request passes in either gateway, before its body is read: its id, its key and its place.

So the door also knows what is open, which the autoscaler asks, and a stopping gateway waits for.
"""

import abc
import asyncio
import contextlib
import re
import time
import uuid
from collections.abc import Callable, Mapping

from prometheus_client import Gauge

from omnistage_api.load import GatewayLoad
from omnistage_runtime.errors import BusyError, RequestError
from omnistage_runtime.gateway import memory, replies, visits
from omnistage_runtime.gateway.options import Options

# These are left out of logs, traces and counts.
_UNRECORDED = frozenset({"/health", "/ready", "/metrics"})
_KEYLESS = re.compile(r"/health|/ready|/|/playground/[\w.]+")
# These need no stage. They take no place, and keep no pipeline awake.
_LOOKUPS = re.compile(r"/v1/models(/.*)?|/openapi\.json|/metrics(/cells)?")

_OPEN = Gauge("omnistage_gateway_requests_open", "Requests that have one of the `maxRequests` places.")


class Arrival(abc.ABC):
    """One request, as a web framework has it."""

    def __init__(self, door: "Door", method: str, path: str, headers: Mapping[str, str]) -> None:
        self.door, self.method, self.path, self.headers = door, method, path, headers
        self.id = uuid.uuid4().hex
        self.visit: visits.Visit | None = None

    @property
    @abc.abstractmethod
    def route(self) -> str | None:
        """The pattern that it matched, once it has been answered."""

    @abc.abstractmethod
    async def answer(self) -> None: ...

    @abc.abstractmethod
    async def fail(self, error: RequestError) -> None:
        """Tell the client, however far its answer has come. It must not take what it has for the whole."""

    def begin(self, status: int) -> dict[str, str]:
        """Call this as the status line is sent, and add the headers that it gives."""
        if self.visit:
            self.visit.status = status
        # The only way to end a connection that cannot cross with the client's next request on it.
        last = {"Connection": "close"} if self.door.closing and status >= 200 else {}
        return {replies.REQUEST_ID: self.id} | last


class Door:
    """The admission middleware: it checks a request's API key, and limits the requests in flight."""

    def __init__(self, options: Options, clock: Callable[[], float] = time.monotonic) -> None:
        self.keys = options.keys
        self.closing = False
        self.inside = 0
        """Every request that is being answered, if only with an error."""
        self._max_requests, self._clock, self._budget = options.max_requests, clock, memory.Budget()
        self._places: dict[asyncio.Timeout, Arrival] = {}
        self._last_work = self._last_kept_alive = clock()

    async def serve(self, arrival: Arrival) -> None:
        self.inside += 1
        kept_alive = not self.closing
        try:
            with contextlib.ExitStack() as stack:
                if arrival.path not in _UNRECORDED:
                    arrival.visit = stack.enter_context(
                        visits.visit(arrival.id, arrival.method, arrival.headers)
                    )
                await self._answer(arrival)
        finally:
            self.inside -= 1
            if kept_alive:
                self._last_kept_alive = self._clock()

    def load(self, wanted: list[int]) -> GatewayLoad:
        idle = 0 if self._places else self._clock() - self._last_work
        return GatewayLoad(open=len(self._places), idle_seconds=idle, wanted=wanted)

    def idle_connection_seconds(self) -> float:
        """Since the last answer that may have left its connection open."""
        return self._clock() - self._last_kept_alive

    def cut(self) -> None:
        """End each open request with an error."""
        for place, arrival in self._places.items():
            if arrival.visit:
                arrival.visit.cut_off = True
            if not place.expired():
                place.reschedule(0)

    async def _answer(self, arrival: Arrival) -> None:
        try:
            keyless = _KEYLESS.fullmatch(arrival.path)
            if self.keys and not keyless:
                self.keys.check(arrival.headers)
            await (arrival.answer() if keyless or _LOOKUPS.fullmatch(arrival.path) else self._work(arrival))
        except Exception as failure:
            visits.note_failure(error := replies.describe(failure, arrival.id))
            # These lead to the request's body, which must not wait for the garbage collector.
            failure.__traceback__ = failure.__context__ = failure.__cause__ = None
            await arrival.fail(error)
        finally:
            if arrival.visit:
                arrival.visit.route = arrival.route

    async def _work(self, arrival: Arrival) -> None:
        if len(self._places) >= self._max_requests:
            raise BusyError(f"The gateway has {self._max_requests} requests open. Try again shortly.", 1)
        self._places[place := asyncio.timeout(None)] = arrival
        try:
            async with place:
                with _OPEN.track_inprogress(), self._budget.sharing():
                    await arrival.answer()
        except TimeoutError:
            if not place.expired():
                raise
            message = "The gateway had to stop before this request was finished. Send it again."
            raise RequestError(message, 503, code="gateway_stopped", retry_after=1) from None
        finally:
            del self._places[place]
            if arrival.route:
                self._last_work = self._clock()
