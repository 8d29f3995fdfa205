"""What the leader does: list the cluster afresh, then watch it, reconcile and scale."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection

from omnistage_api import Json
from omnistage_operator import names
from omnistage_operator.controller import autoscaler, watches
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.census import Census
from omnistage_operator.controller.pipeline_controller import PipelineController
from omnistage_operator.settings import Settings

logger = logging.getLogger(__name__)

_RELOAD_SECONDS = 300
_RETRY_SECONDS = 2
_QUIET_SECONDS = 1


class Leader:
    """The tasks of the operator replica that holds the Lease."""

    def __init__(self, api: ApiClient, settings: Settings, on_signal: Callable[[], None]) -> None:
        self._api, self._settings, self._on_signal = api, settings, on_signal
        self.controller, self._autoscaler = PipelineController(api, settings), autoscaler.Autoscaler(api)
        self._census = Census(autoscaler.KINDS, settings.namespaces)
        self._lapsed = asyncio.Event()

    async def run(self) -> None:
        await self._reload()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch(watches.INVENTORY, []))
            namespaced = watches.CHILDREN | watches.SCALERS | watches.MOUNT_FAILURES
            tasks.create_task(self._watch(namespaced, self._settings.namespaces))
            tasks.create_task(self._keep_reloading())
            tasks.create_task(self.controller.work())
            tasks.create_task(self.controller.poll_gateways())
            tasks.create_task(self._autoscaler.run())

    async def _watch(self, kinds: frozenset[str], namespaces: Collection[str]) -> None:
        await watches.run(kinds & self._api.kinds, namespaces, self._see)
        self._on_signal()

    def _see(self, body: Json, event: str | None) -> None:
        if body["kind"] == "Event":
            if event in ("ADDED", "MODIFIED"):
                self._see_mount_failure(body)
            return
        if event is None:
            self._lapsed.set()
        self.controller.see(body, gone=event == "DELETED")
        if self._census.see(body, gone=event == "DELETED"):
            self._autoscaler.see(body, gone=event == "DELETED")

    def _see_mount_failure(self, body: Json) -> None:
        """Reconcile the pod's pipeline, since its link Secret may have been deleted."""
        if key := self._autoscaler.pipeline_of(body["involvedObject"].get("uid", "")):
            namespace, labels = key[0], {names.PIPELINE: key[1]}
            self.controller.see(body | {"metadata": {"namespace": namespace, "labels": labels}})

    async def _keep_reloading(self) -> None:
        """A watch that starts over lists what there is, and never reports the deletions that it missed."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RELOAD_SECONDS):
                    await self._lapsed.wait()
            while self._lapsed.is_set():
                self._lapsed.clear()
                await asyncio.sleep(_QUIET_SECONDS)
            await self._reload()

    async def _reload(self) -> None:
        while True:
            try:
                await self.controller.reload()
                for body in await self._census.vanished(self._api):
                    self._autoscaler.see(body, gone=True)
                return
            except ApiError as error:
                logger.warning("Cannot list the cluster: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)
