"""Runs the operator. kopf only watches, so it adds no finalizer and no annotation."""

import asyncio
import logging
from datetime import UTC, datetime
from typing import Any

import kopf

from omnistage_api import Json
from omnistage_operator import names, observed
from omnistage_operator.controller import api, children, ledger, reconcile
from omnistage_operator.controller.work import Key, Queue
from omnistage_operator.settings import Settings

logger = logging.getLogger(__name__)

# Events come in bursts, and one pass can answer them all.
_SETTLE_SECONDS = 0.1
_ROOM_SECONDS = 1
_POLL_SECONDS = 5
_RESYNC_SECONDS = 60
_RELOAD_SECONDS = 300
_PASS_SECONDS = 120


async def run(settings: Settings, health_port: int | None) -> None:
    """Until SIGTERM or SIGINT. Raises ApiError if the cluster cannot be read at the start."""
    async with api.connect() as connection:
        controller = _Controller(connection, settings)
        await controller.reload()
        async with asyncio.TaskGroup() as tasks:
            working = [tasks.create_task(controller.work()), tasks.create_task(controller.keep_reloading())]
            # kopf takes every task that starts after it for its own, and cancels them when it stops.
            await kopf.operator(
                registry=controller.registry(),
                settings=_kopf_settings(),
                clusterwide=True,
                standalone=True,
                liveness_endpoint=f"http://0.0.0.0:{health_port}/healthz" if health_port else None,
            )
            for task in working:
                task.cancel()


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    # An idle watch can die without an error.
    settings.watching.server_timeout = 210
    settings.watching.client_timeout = 240
    settings.watching.connect_timeout = 30
    settings.watching.chunk_size = 500
    settings.networking.request_timeout = 60
    for kind in set(children.KINDS) - {"Pod"}:
        settings.watching.label_selectors[api.KINDS[kind]] = names.selector(names.MANAGED)
    return settings


class _Controller:
    def __init__(self, connection: api.Api, settings: Settings) -> None:
        self._api, self._settings = connection, settings
        self._ledger, self._queue = ledger.Ledger(), Queue()
        self._pipelines: dict[Key, tuple[str, reconcile.Memory]] = {}

    def registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(kopf.login_via_client)
        for kind in ("OmniPipeline", "Node", *children.KINDS):
            kopf.on.event(*api.KINDS[kind], id=kind, param=kind, registry=registry)(self._on_event)
        return registry

    async def _on_event(self, **given: Any) -> None:
        event, kind = given["event"], given["param"]
        body: Json = {**event["object"], "kind": kind}
        if kind == "OmniPipeline":
            self._follow(body)
        elif label := observed.label(body, names.PIPELINE):
            self._queue.add((body["metadata"].get("namespace", ""), label), _SETTLE_SECONDS)
        if kind in ("Node", "Pod") and self._ledger.see(body, gone=event["type"] == "DELETED"):
            for key, (_, memory) in self._pipelines.items():
                if memory.wants_room:
                    self._queue.add(key, _ROOM_SECONDS)

    def _follow(self, pipeline: Json) -> None:
        name = observed.name_of(pipeline)
        key = pipeline["metadata"]["namespace"], names.child(name)
        self._pipelines.setdefault(key, (name, reconcile.Memory()))
        self._queue.add(key, _SETTLE_SECONDS)

    async def reload(self) -> None:
        await self._ledger.reload(self._api)
        # Oldest first, so that after a restart those who have waited longest are offered room first.
        pipelines = [body async for body in self._api.each("OmniPipeline")]
        for body in sorted(pipelines, key=lambda body: body["metadata"]["creationTimestamp"]):
            self._follow(body)

    async def keep_reloading(self) -> None:
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            try:
                await self.reload()
            except api.ApiError as error:
                logger.warning("Cannot list the cluster: %s", error)

    async def work(self) -> None:
        """The one writer. Each pass has a deadline, so no pipeline can hold up the others for long."""
        while True:
            key = await self._queue.take()
            if key not in self._pipelines:
                continue
            name, memory = self._pipelines[key]
            try:
                async with asyncio.timeout(_PASS_SECONDS):
                    await self._reconcile(key, name, memory)
            except Exception as error:
                expected = isinstance(error, api.ApiError | TimeoutError)
                logger.warning("%s/%s: will try again: %r", key[0], name, error, exc_info=not expected)
                self._queue.add(key, min(2**memory.failures, _RESYNC_SECONDS))
                memory.failures += 1
            else:
                memory.failures = 0

    async def _reconcile(self, key: Key, name: str, memory: reconcile.Memory) -> None:
        body = await self._api.get("OmniPipeline", key[0], name)
        if body and not observed.is_leaving(body):
            now = datetime.now(UTC)
            await reconcile.Pass(self._api, self._ledger, self._settings, body, memory, now).run()
            self._queue.add(key, _POLL_SECONDS if memory.wants_time else _RESYNC_SECONDS)
        elif key not in self._queue:
            # Otherwise a namesake may have been created since the answer.
            del self._pipelines[key]
