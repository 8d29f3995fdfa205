"""Runs the operator. kopf only watches, so it adds no finalizer and no annotation."""

import asyncio
from typing import Any

import kopf

from omnistage_operator import books, names
from omnistage_operator.controller import api, children
from omnistage_operator.controller.rounds import Controller
from omnistage_operator.settings import Settings


async def run(settings: Settings, health_port: int | None) -> None:
    """Until SIGTERM or SIGINT. Raises ApiError if the cluster cannot be read at the start."""
    async with api.connect() as connection:
        controller = Controller(connection, settings)
        await controller.reload()
        async with asyncio.TaskGroup() as tasks:
            working = [tasks.create_task(controller.work()), tasks.create_task(controller.keep_reloading())]
            # kopf takes every task that starts after it for its own, and cancels them when it stops.
            await kopf.operator(
                registry=_registry(controller, connection.kinds),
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
    for kind in set(children.KINDS) - books.READERS.keys():
        settings.watching.label_selectors[api.KINDS[kind]] = names.selector(names.MANAGED)
    return settings


def _registry(controller: Controller, kinds: set[str]) -> kopf.OperatorRegistry:
    async def on_event(**given: Any) -> None:
        event = given["event"]
        controller.see({**event["object"], "kind": given["param"]}, gone=event["type"] == "DELETED")

    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_via_client)
    for kind in kinds & {"OmniPipeline", *books.READERS, *children.KINDS}:
        kopf.on.event(*api.KINDS[kind], id=kind, param=kind, registry=registry)(on_event)
    return registry
