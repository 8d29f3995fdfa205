"""What the leader runs: the watches, the periodic listing, the controller and the autoscaler."""

import asyncio
import contextlib
import logging
from collections.abc import Collection

from omnistage_api import Json
from omnistage_operator.controller import watches
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.autoscaler import Autoscaler
from omnistage_operator.controller.pipeline_controller import PipelineController
from omnistage_operator.settings import Settings

logger = logging.getLogger(__name__)

_RELIST_SECONDS = 300
_RETRY_SECONDS = 2
_QUIET_SECONDS = 1
_DISCOVERY_SECONDS = 10


class Leader:
    """The tasks of the operator replica that holds the Lease."""

    def __init__(self, api: ApiClient, settings: Settings) -> None:
        self._api = api
        self._settings = settings
        self.controller = PipelineController(api, settings)
        self._autoscaler = Autoscaler(api, self.controller.informer)
        self._watch_restarted = asyncio.Event()

    async def run(self) -> None:
        """List the cluster, so that every write of the previous leader is seen. Then work until cancelled."""
        await self._relist()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch(watches.CLUSTER_WIDE_KINDS, []))
            tasks.create_task(self._watch(watches.NAMESPACED_KINDS, self._settings.namespaces))
            tasks.create_task(self._watch_kueue())
            tasks.create_task(self._keep_relisting())
            tasks.create_task(self.controller.work())
            tasks.create_task(self.controller.poll_gateways())
            tasks.create_task(self._autoscaler.run())

    async def _watch(self, kinds: frozenset[str], namespaces: Collection[str]) -> None:
        await watches.run(kinds & self._api.kinds, namespaces, self._on_event)

    async def _watch_kueue(self) -> None:
        """Watch the Workloads whenever the cluster serves them."""
        while True:
            await self._until_kueue(is_served=True)
            try:
                async with asyncio.TaskGroup() as tasks:
                    watching = tasks.create_task(self._watch(watches.KUEUE_KINDS, self._settings.namespaces))
                    await self._until_kueue(is_served=False)
                    watching.cancel()
            except* ApiError:
                logger.warning("Kueue has been removed from the cluster")

    async def _until_kueue(self, is_served: bool) -> None:
        while True:
            with contextlib.suppress(ApiError):
                await self._api.discover()
            if (self._api.kinds >= watches.KUEUE_KINDS) == is_served:
                return
            await asyncio.sleep(_DISCOVERY_SECONDS)

    def _on_event(self, body: Json, event_type: str | None) -> None:
        if body["kind"] == "Event" and event_type not in ("ADDED", "MODIFIED"):
            return
        if event_type is None:
            self._watch_restarted.set()
        self.controller.see(body, gone=event_type == "DELETED")

    async def _keep_relisting(self) -> None:
        """List periodically, and after a watch restarts: it never reports the deletions that it missed."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RELIST_SECONDS):
                    await self._watch_restarted.wait()
            while self._watch_restarted.is_set():
                self._watch_restarted.clear()
                await asyncio.sleep(_QUIET_SECONDS)
            await self._relist()

    async def _relist(self) -> None:
        while True:
            try:
                await self._api.discover()
                await self.controller.relist()
                return
            except ApiError as error:
                logger.warning("Cannot list the cluster: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
