"""Follows EndpointSlices.

This is one list-and-watch, so it uses plain HTTP: the `kubernetes` package would double the gateway's memory.
While the API server is away, the last known endpoints stay in use.
"""

import asyncio
import json
import logging
import os
import ssl
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import aiohttp
import yarl

from omnistage_api import GROUP, Json, wiring
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.errors import StartError
from omnistage_runtime.gateway.replicas import Endpoint

logger = logging.getLogger(__name__)

SERVICE_LABEL = "kubernetes.io/service-name"
REVISION_LABEL = f"{GROUP}/revision"

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_WATCH_SECONDS = 120
_RETRY_SECONDS = 1


def endpoints(slices: Iterable[Json], own_revision: str) -> Iterator[Endpoint]:
    """The stage behind each address, known from the name of its port."""
    for piece in slices:
        revision = piece.get("metadata", {}).get("labels", {}).get(REVISION_LABEL)
        other = None if revision == own_revision else revision
        for port in piece.get("ports") or []:
            if not port.get("name", "").startswith(wiring.LINK_PORT_PREFIX):
                continue
            stage_id = int(port["name"].removeprefix(wiring.LINK_PORT_PREFIX))
            for entry in piece.get("endpoints") or []:
                ready = entry.get("conditions", {}).get("ready", True)
                yield Endpoint(stage_id, Address(entry["addresses"][0], port["port"]), ready, other)


class Watcher:
    def __init__(self, selector: str) -> None:
        try:
            host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
            namespace = (_ACCOUNT / "namespace").read_text()
        except (KeyError, OSError) as error:
            raise StartError("The gateway needs a pod's service account; elsewhere, use `run`.") from error
        path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
        query = {"labelSelector": selector}
        self._url = yarl.URL.build(scheme="https", host=host, port=port, path=path, query=query)

    async def follow(self, update: Callable[[Iterable[Json]], None]) -> None:
        """Call `update` with all the slices that match, at first and after each change."""
        while True:
            try:
                await self._list_and_watch(update)
            except (aiohttp.ClientError, OSError, ValueError) as error:
                logger.warning("Cannot watch EndpointSlices: %s: %s", type(error).__name__, error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _list_and_watch(self, update: Callable[[Iterable[Json]], None]) -> None:
        async with _session() as session:
            async with session.get(self._url) as response:
                listing = await response.json()
            slices = {item["metadata"]["name"]: item for item in listing["items"]}
            update(slices.values())
            since = listing["metadata"]["resourceVersion"]
            watch = self._url.update_query(watch="true", resourceVersion=since, timeoutSeconds=_WATCH_SECONDS)
            async with session.get(watch) as response:
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        return
                    name = event["object"]["metadata"]["name"]
                    slices[name] = event["object"]
                    if event["type"] == "DELETED":
                        del slices[name]
                    update(slices.values())


def _session() -> aiohttp.ClientSession:
    """A new session for each watch, since the kubelet rotates the token."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")),
        headers={"Authorization": f"Bearer {(_ACCOUNT / 'token').read_text()}"},
        timeout=aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30, connect=10),
        read_bufsize=1 << 20,
        raise_for_status=True,
    )
