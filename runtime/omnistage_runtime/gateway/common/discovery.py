"""Follows EndpointSlices.

This is one list-and-watch, so it uses plain HTTP: the `kubernetes` package would double the gateway's memory.
While the API server is away, the last known endpoints stay in use.
"""

import asyncio
import json
import logging
import os
import ssl
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import aiohttp
import yarl

from omnistage_api import Json
from omnistage_api.contract.load import DiscoveryFailure, DiscoveryFault
from omnistage_runtime.errors import StartError
from omnistage_runtime.gateway.common.endpoint_slices import SERVICE_LABEL, entries, is_ready

logger = logging.getLogger(__name__)

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# Nothing tells a stalled watch from a quiet one, so each is short, and one that runs over is given up.
WATCH_SECONDS = 15
OVERDUE_SECONDS = 5
RETRY_SECONDS = 1
RETAIN_SECONDS = 10
"""How long the ready endpoints of a deleted EndpointSlice stay in use, while it is being recreated."""

_FAULTS: dict[int, DiscoveryFault] = {401: "unauthorized", 403: "forbidden"}


class _Retention:
    """Passes each listing on, with the ready endpoints of slices that were deleted a moment ago.

    A pod that stops is first listed as not ready. So a slice that vanishes with ready endpoints was most
    likely deleted by hand, or with its Service, and the requests that are open in those pods can go on.
    """

    def __init__(self, update: Callable[[list[Json]], None]) -> None:
        self._update = update
        self._current: dict[str, Json] = {}
        self._deleted: dict[str, Json] = {}

    def update(self, slices: Mapping[str, Json]) -> None:
        for name in self._current.keys() - slices.keys():
            self._deleted[name] = self._current[name]
            asyncio.get_running_loop().call_later(RETAIN_SECONDS, self._expire, name)
        self._current = dict(slices)
        listed = {_identity(piece, entry) for piece in slices.values() for entry in entries(piece)}
        for name, piece in list(self._deleted.items()):
            unlisted = [entry for entry in entries(piece) if _identity(piece, entry) not in listed]
            self._deleted[name] = piece | {"endpoints": list(filter(is_ready, unlisted))}
        self._deleted = {name: piece for name, piece in self._deleted.items() if piece["endpoints"]}
        self._update([*self._deleted.values(), *slices.values()])

    def _expire(self, name: str) -> None:
        if self._deleted.pop(name, None):
            self.update(self._current)


def _identity(piece: Json, entry: Json) -> tuple[str | None, str]:
    return piece["metadata"].get("labels", {}).get(SERVICE_LABEL), entry["addresses"][0]


class EndpointSliceWatcher:
    """Lists and watches the EndpointSlices at one URL, and knows whether that is working."""

    def __init__(self, url: yarl.URL, connect: Callable[[], aiohttp.ClientSession]) -> None:
        self._url, self._connect = url, connect
        self._fault: DiscoveryFault | None = None
        self._failing_since = 0.0

    def failure(self) -> DiscoveryFailure | None:
        """Return why the latest attempt failed, or None once a watch has been opened since."""
        if not self._fault:
            return None
        return DiscoveryFailure(fault=self._fault, seconds=time.monotonic() - self._failing_since)

    async def follow(self, update: Callable[[list[Json]], None]) -> None:
        """Call `update` with all the slices that match, at first and after each change."""
        complaint = ""
        retention = _Retention(update)
        while True:
            started = time.monotonic()
            try:
                async with self._connect() as session:
                    await self._list_and_watch(session, retention.update)
                complaint = ""
            except (aiohttp.ClientError, OSError, ValueError) as error:
                self._note_failure(error)
                if complaint != (complaint := f"{type(error).__name__}: {error}"):
                    logger.warning("Cannot watch EndpointSlices: %s", complaint)
            await asyncio.sleep(started + RETRY_SECONDS - time.monotonic())

    def _note_failure(self, error: Exception) -> None:
        if not self._fault:
            self._failing_since = time.monotonic()
        status = error.status if isinstance(error, aiohttp.ClientResponseError) else 0
        self._fault = _FAULTS.get(status, "no_response")

    async def _list_and_watch(
        self, session: aiohttp.ClientSession, update: Callable[[Mapping[str, Json]], None]
    ) -> None:
        async with (
            asyncio.timeout(WATCH_SECONDS + OVERDUE_SECONDS),
            session.get(self._url, raise_for_status=True) as response,
        ):
            listing = await response.json()
        slices = {item["metadata"]["name"]: item for item in listing["items"]}
        update(slices)
        since = listing["metadata"]["resourceVersion"]
        watch = self._url.update_query(watch="true", resourceVersion=since, timeoutSeconds=WATCH_SECONDS)
        async with (
            asyncio.timeout(WATCH_SECONDS + OVERDUE_SECONDS),
            session.get(watch, raise_for_status=True) as response,
        ):
            self._fault = None
            async for line in response.content:
                event = json.loads(line)
                # Such as a version that has expired. The next list mends it.
                if event["type"] == "ERROR":
                    return
                name = event["object"]["metadata"]["name"]
                slices[name] = event["object"]
                if event["type"] == "DELETED":
                    del slices[name]
                update(slices)


def in_pod(selector: str) -> EndpointSliceWatcher:
    try:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
        namespace = (_ACCOUNT / "namespace").read_text()
    except (KeyError, OSError) as error:
        raise StartError("The gateway needs a pod's service account; elsewhere, use `run`.") from error
    path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
    url = yarl.URL.build(scheme="https", host=host, port=port, path=path, query={"labelSelector": selector})
    return EndpointSliceWatcher(url, _session)


def _session() -> aiohttp.ClientSession:
    """A new session for each watch, since the kubelet rotates the token."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")),
        headers={"Authorization": f"Bearer {(_ACCOUNT / 'token').read_text()}"},
        timeout=aiohttp.ClientTimeout(connect=OVERDUE_SECONDS),
        read_bufsize=1 << 20,
    )
