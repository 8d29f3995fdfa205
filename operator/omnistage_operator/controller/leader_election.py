"""Leader election with a Lease, and the fencing that makes the leader the only writer.

No clocks are compared. A follower takes the Lease once it has seen it unchanged for its whole duration, and
the leader counts that duration from before it sent its last renewal. Each of the leader's writes tells the
API server to time out by then, so the next leader's first listing has everything that this one wrote.

The elector of the `kubernetes` package is not used. It does not stop a write after the process has been
frozen, and it never releases the Lease.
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

# These are shares of the Lease's duration. Of 15 s, they are 2 s and 5 s.
_RETRY_PERIOD_SHARE = 2 / 15
_REQUEST_TIMEOUT_SHARE = 1 / 3


class LeaseLostError(Exception):
    """The Lease has passed to another replica. It may have written since, so this replica must exit."""


class Lease:
    """One replica's view of the operator's Lease."""

    def __init__(self, api: ApiClient, namespace: str, identity: str, seconds: int) -> None:
        self._api = api
        self._namespace = namespace
        self._identity = identity
        self._seconds = seconds
        self._now = asyncio.get_running_loop().time
        self._expiry = -math.inf
        self._written: Json | None = None
        """The Lease as the last write returned it, unless a write has failed since."""
        self._unconfirmed_until = -math.inf
        """Until when a write that got no response may still take effect."""
        self._writes_in_flight = 0
        self._has_resigned = False

    @property
    def held(self) -> bool:
        return self._now() < self._expiry

    async def read(self) -> Json | None:
        return await self._api.get("Lease", self._namespace, NAME)

    async def acquire(self) -> None:
        """Return once this replica holds the Lease."""
        known_spec: Json = {}
        free_at = -math.inf
        last_read_succeeded = True
        while True:
            async with self._attempt("take"):
                # The leader may have been unable to reach the API server too, so its time starts again.
                follows_outage = not last_read_succeeded
                last_read_succeeded = False
                body = await self.read()
                last_read_succeeded = True
                spec = _spec(body)
                if spec != known_spec or follows_outage:
                    # The holder of a deleted Lease does not stop at once, unlike one that releases it.
                    free_at = self._now() + self._seconds_to_wait(spec if body else known_spec)
                    known_spec = spec
                if self._now() >= free_at:
                    return await self._write(body)
            await asyncio.sleep(self._seconds * _RETRY_PERIOD_SHARE)

    async def keep(self) -> None:
        """Renew the Lease until cancelled. Raise LeaseLostError if another replica has taken it.

        While it cannot be renewed, writes are rejected. They resume if nobody has taken it meanwhile.
        """
        while True:
            await asyncio.sleep(self._seconds * _RETRY_PERIOD_SHARE)
            async with self._attempt("renew"):
                await self._renew()

    @contextlib.contextmanager
    def permit(self) -> Iterator[float]:
        """Permit one write, and give the seconds that it has. Raise ApiError if too few are left."""
        expiry = self._expiry
        seconds_left = expiry - self._now()
        if self._has_resigned or seconds_left < self._seconds * _REQUEST_TIMEOUT_SHARE:
            raise ApiError("This replica may not write now: its Lease is released or overdue.")
        self._writes_in_flight += 1
        try:
            yield seconds_left
        except BaseException as error:
            if not (isinstance(error, ApiError) and 400 <= error.status < 500):
                self._unconfirmed_until = max(self._unconfirmed_until, expiry)
            raise
        finally:
            self._writes_in_flight -= 1

    async def resign(self) -> None:
        """Permit no further write, and wait for those in flight."""
        self._has_resigned = True
        expiry = self._expiry
        while self._writes_in_flight and self._now() < expiry:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def release(self) -> None:
        """Release the Lease, after `resign`. If a write may still take effect, let the Lease expire."""
        if self.held and self._now() >= self._unconfirmed_until:
            self._expiry = -math.inf
            async with self._attempt("release"):
                body = await self.read()
                if body and _spec(body).get("holderIdentity") == self._identity:
                    await self._patch(body, {"holderIdentity": None})

    def _seconds_to_wait(self, spec: Json) -> float:
        is_free = spec.get("holderIdentity") in (None, "", self._identity)
        return 0 if is_free else float(spec.get("leaseDurationSeconds", self._seconds))

    async def _renew(self) -> None:
        if self._written:
            # A patch has the resourceVersion, so the Lease need only be read if that is out of date.
            try:
                await self._write(self._written)
                return
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
        body = await self.read()
        holder = _spec(body).get("holderIdentity")
        if holder != self._identity:
            self._expiry = -math.inf
            raise LeaseLostError(f"The Lease {self._namespace}/{NAME} has passed to {holder or 'nobody'}.")
        await self._write(body)

    async def _write(self, body: Json | None) -> None:
        """Take or renew the Lease. `body` is the version to replace, or None if there is no Lease."""
        sent_at = self._now()
        moment = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": self._seconds, "renewTime": moment}
        if _spec(body).get("holderIdentity") != self._identity:
            spec |= {"acquireTime": moment, "leaseTransitions": _spec(body).get("leaseTransitions", -1) + 1}
        self._written = None
        if body:
            self._written = await self._patch(body, spec)
        else:
            metadata = {"name": NAME, "namespace": self._namespace}
            self._written = await self._api.create(
                {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
            )
        self._expiry = sent_at + self._seconds

    async def _patch(self, body: Json, spec: Json) -> Json:
        precondition = {"resourceVersion": body["metadata"]["resourceVersion"]}
        return await self._api.patch(body, {"metadata": precondition, "spec": spec})

    @contextlib.asynccontextmanager
    async def _attempt(self, verb: str) -> AsyncIterator[None]:
        """Limit the time of the requests in this context, and log a failure in place of raising it."""
        try:
            async with asyncio.timeout(self._seconds * _REQUEST_TIMEOUT_SHARE):
                yield
        except (ApiError, TimeoutError) as error:
            # A conflict is only a race that another replica has won.
            if not (isinstance(error, ApiError) and error.status == 409):
                logger.warning("Cannot %s the Lease %s/%s: %r", verb, self._namespace, NAME, error)


def _spec(body: Json | None) -> Json:
    return dict((body or {}).get("spec") or {})
