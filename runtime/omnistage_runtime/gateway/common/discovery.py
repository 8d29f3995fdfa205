"""Lists and watches the EndpointSlices that name a gateway's stages or cells.

It uses plain HTTP, because the `kubernetes` package would double the gateway's memory for one watch. While
the API server cannot be reached, the last known endpoints stay in use.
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
from omnistage_runtime.gateway.common import endpoint_slices

logger = logging.getLogger(__name__)

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# A stalled watch looks the same as a watch with no events. So the API server is asked to end each watch after
# WATCH_SECONDS, and the gateway abandons a watch that lasts OVERDUE_SECONDS longer.
WATCH_SECONDS = 15
OVERDUE_SECONDS = 5
RETRY_SECONDS = 1
RETAIN_SECONDS = 10
"""How long the ready endpoints of a deleted EndpointSlice stay in use, while it is being recreated."""

_FAULTS: dict[int, DiscoveryFault] = {401: "unauthorized", 403: "forbidden"}


class _Retention:
    """Forwards each list of slices, and adds the ready endpoints of slices that were just deleted.

    A pod that stops is first listed as not ready. So a slice that disappears with ready endpoints was most
    likely deleted by hand, or with its Service, and the requests in flight in those pods can continue.
    """

    def __init__(self, update: Callable[[list[Json]], None]) -> None:
        self._on_update = update
        self._current: dict[str, Json] = {}
        self._deleted: dict[str, Json] = {}

    def update(self, slices: Mapping[str, Json]) -> None:
        for name in self._current.keys() - slices.keys():
            self._deleted[name] = self._current[name]
            asyncio.get_running_loop().call_later(RETAIN_SECONDS, self._expire, name)
        self._current = dict(slices)
        listed = {
            _identity(current, entry)
            for current in slices.values()
            for entry in endpoint_slices.entries(current)
        }
        for name, deleted in list(self._deleted.items()):
            retained = [
                entry
                for entry in endpoint_slices.entries(deleted)
                if endpoint_slices.is_ready(entry) and _identity(deleted, entry) not in listed
            ]
            if retained:
                self._deleted[name] = deleted | {"endpoints": retained}
            else:
                del self._deleted[name]
        self._on_update([*self._deleted.values(), *slices.values()])

    def _expire(self, name: str) -> None:
        if self._deleted.pop(name, None):
            self.update(self._current)


def _identity(endpoint_slice: Json, entry: Json) -> tuple[str | None, str]:
    return endpoint_slices.service_name(endpoint_slice), endpoint_slices.host(entry)


class EndpointSliceWatcher:
    """Lists and watches the EndpointSlices at one URL, and knows whether that is working."""

    def __init__(self, url: yarl.URL, connect: Callable[[], aiohttp.ClientSession]) -> None:
        self._url = url
        self._connect = connect
        self._fault: DiscoveryFault | None = None
        self._failing_since = 0.0

    def failure(self) -> DiscoveryFailure | None:
        """Return why discovery is failing, or None if a watch has been opened since the last failure."""
        if not self._fault:
            return None
        return DiscoveryFailure(fault=self._fault, seconds=time.monotonic() - self._failing_since)

    async def follow(self, update: Callable[[list[Json]], None]) -> None:
        """Call `update` with all the slices that match, at first and after each change."""
        last_error = ""
        retention = _Retention(update)
        while True:
            started = time.monotonic()
            try:
                async with self._connect() as session:
                    await self._list_and_watch(session, retention.update)
                last_error = ""
            except (aiohttp.ClientError, OSError, ValueError) as error:
                self._record_failure(error)
                description = f"{type(error).__name__}: {error}"
                if description != last_error:
                    logger.warning("Cannot watch EndpointSlices: %s", description)
                last_error = description
            await asyncio.sleep(started + RETRY_SECONDS - time.monotonic())

    def _record_failure(self, error: Exception) -> None:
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
        version = listing["metadata"]["resourceVersion"]
        watch = self._url.update_query(watch="true", resourceVersion=version, timeoutSeconds=WATCH_SECONDS)
        async with (
            asyncio.timeout(WATCH_SECONDS + OVERDUE_SECONDS),
            session.get(watch, raise_for_status=True) as response,
        ):
            self._fault = None
            async for line in response.content:
                event = json.loads(line)
                # For example, the resource version has expired. The next list fixes that.
                if event["type"] == "ERROR":
                    return
                name = event["object"]["metadata"]["name"]
                slices[name] = event["object"]
                if event["type"] == "DELETED":
                    del slices[name]
                update(slices)


def in_pod(selector: str) -> EndpointSliceWatcher:
    """Return a watcher of the slices in this pod's namespace that match a label selector."""
    try:
        host = os.environ["KUBERNETES_SERVICE_HOST"]
        port = int(os.environ["KUBERNETES_SERVICE_PORT"])
        namespace = (_SERVICE_ACCOUNT / "namespace").read_text()
    except (KeyError, OSError) as error:
        raise StartError("The gateway needs a pod's service account; elsewhere, use `run`.") from error
    path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
    url = yarl.URL.build(scheme="https", host=host, port=port, path=path, query={"labelSelector": selector})
    return EndpointSliceWatcher(url, _session)


def _session() -> aiohttp.ClientSession:
    """Return a new session. Each watch needs its own, because the kubelet rotates the token."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=_SERVICE_ACCOUNT / "ca.crt")),
        headers={"Authorization": f"Bearer {(_SERVICE_ACCOUNT / 'token').read_text()}"},
        timeout=aiohttp.ClientTimeout(connect=OVERDUE_SECONDS),
        read_bufsize=1 << 20,
    )
