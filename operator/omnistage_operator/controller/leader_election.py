"""Makes one of the operator's replicas the only writer.

No clocks are compared. A follower takes the Lease once it has seen it unchanged for its whole duration, and
the leader counts that duration from before it sent its last renewal. Every write of the leader's tells the
API server to give up by then, so that a successor's first listing holds all that the leader has done.

The client's own elector does not stop a write after a freeze, and never releases the Lease.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime

from omnistage_api import Json
from omnistage_operator.controller.api_client import ApiClient, ApiError

logger = logging.getLogger(__name__)

NAME = "omnistage-operator"

# As shares of the duration. Of 15 s, they are 2 s and 5 s.
_PERIOD = 2 / 15
_REQUEST = 1 / 3


class LeaseLostError(Exception):
    """Another replica may have written since, so nothing that this one remembers can be trusted."""


class Lease:
    def __init__(self, api: ApiClient, namespace: str, identity: str, seconds: int) -> None:
        self._api, self._namespace, self._identity, self._seconds = api, namespace, identity, seconds
        self._now = asyncio.get_running_loop().time
        self._expiry = self._in_doubt_until = -math.inf
        self._writes, self._resigned = 0, False

    @property
    def held(self) -> bool:
        return self._now() < self._expiry

    async def read(self) -> Json | None:
        return await self._api.get("Lease", self._namespace, NAME)

    async def acquire(self) -> None:
        known: Json = {}
        free_at, answering = -math.inf, True
        while True:
            async with self._attempt("take"):
                # A leader that could not reach the API server either gets its whole time again.
                missed, answering = not answering, False
                body = await self.read()
                answering, spec = True, _spec(body)
                if spec != known or missed:
                    # Deleting the Lease does not stop its holder at once, as releasing it does.
                    known, free_at = spec, self._now() + self._patience(spec if body else known)
                if self._now() >= free_at:
                    return await self._write(body)
            await asyncio.sleep(self._seconds * _PERIOD)

    async def keep(self) -> None:
        """While it cannot be renewed, writes are refused. They go on if nobody has taken it meanwhile."""
        while True:
            await asyncio.sleep(self._seconds * _PERIOD)
            async with self._attempt("renew"):
                body = await self.read()
                if (holder := _spec(body).get("holderIdentity")) != self._identity:
                    self._expiry = -math.inf
                    raise LeaseLostError(
                        f"The Lease {self._namespace}/{NAME} has passed to {holder or 'nobody'}."
                    )
                await self._write(body)

    @contextlib.contextmanager
    def permit(self) -> Iterator[float]:
        expiry = self._expiry
        if self._resigned or (left := expiry - self._now()) < self._seconds * _REQUEST:
            raise ApiError("This replica may not write now: its Lease is released or overdue.")
        self._writes += 1
        try:
            yield left
        except BaseException as error:
            if not (isinstance(error, ApiError) and 400 <= error.status < 500):
                self._in_doubt_until = max(self._in_doubt_until, expiry)
            raise
        finally:
            self._writes -= 1

    async def resign(self) -> None:
        """Permit no further write, and wait for those under way."""
        self._resigned, expiry = True, self._expiry
        while self._writes and self._now() < expiry:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def release(self) -> None:
        """After `resign`. While a write that had no answer may yet take effect, it is left to expire."""
        if self.held and self._now() >= self._in_doubt_until:
            self._expiry = -math.inf
            async with self._attempt("release"):
                body = await self.read()
                if body and _spec(body).get("holderIdentity") == self._identity:
                    await self._change(body, {"holderIdentity": None})

    def _patience(self, spec: Json) -> float:
        free = spec.get("holderIdentity") in (None, "", self._identity)
        return 0 if free else float(spec.get("leaseDurationSeconds", self._seconds))

    async def _write(self, body: Json | None) -> None:
        sent, moment = self._now(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": self._seconds, "renewTime": moment}
        if _spec(body).get("holderIdentity") != self._identity:
            spec |= {"acquireTime": moment, "leaseTransitions": _spec(body).get("leaseTransitions", -1) + 1}
        if body:
            await self._change(body, spec)
        else:
            head = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
            await self._api.create(
                head | {"metadata": {"name": NAME, "namespace": self._namespace}, "spec": spec}
            )
        self._expiry = sent + self._seconds

    async def _change(self, body: Json, spec: Json) -> None:
        unchanged = {"resourceVersion": body["metadata"]["resourceVersion"]}
        await self._api.patch(body, {"metadata": unchanged, "spec": spec})

    @contextlib.asynccontextmanager
    async def _attempt(self, verb: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._seconds * _REQUEST):
                yield
        except (ApiError, TimeoutError) as error:
            # A conflict is only a race that another replica has won.
            if not (isinstance(error, ApiError) and error.status == 409):
                logger.warning("Cannot %s the Lease %s/%s: %r", verb, self._namespace, NAME, error)


def _spec(body: Json | None) -> Json:
    return dict((body or {}).get("spec") or {})
