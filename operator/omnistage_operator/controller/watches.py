"""Brings the cluster's events to the leader. kopf only watches, so it adds no finalizer and no annotation."""

import asyncio
import itertools
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import kopf

from omnistage_api import Json
from omnistage_operator import names
from omnistage_operator.capacity import cache
from omnistage_operator.controller import api_client, children

Listener: TypeAlias = Callable[[Json, str | None], None]
"""Takes an object and its event's type, which is None for one that a watch lists as it starts."""

_RETRY_SECONDS = 3

INVENTORY = frozenset({"OmniPipeline", *cache.READERS})
"""Watched in every namespace."""
CHILDREN = frozenset(children.KINDS) - INVENTORY
"""Watched only where pipelines are run, and only those that the operator has made."""
SCALERS = frozenset({"HorizontalPodAutoscaler"})
"""Watched where pipelines are run, whoever made them."""
MOUNT_FAILURES = frozenset({"Event"})
"""Watched where pipelines are run, and only those with the reason `FailedMount`."""


async def run(kinds: Collection[str], namespaces: Collection[str], listener: Listener) -> None:
    """With no namespaces, everywhere. kopf takes over SIGTERM and SIGINT, and this returns on either."""
    # kopf.operator() would end by cancelling every task that is younger than its own, whoever owns it.
    tasks = await kopf.spawn_tasks(
        registry=_registry(kinds, listener),
        settings=_settings(),
        clusterwide=not namespaces,
        namespaces=namespaces,
        standalone=True,
    )
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        await _stop(set(tasks))


async def _stop(tasks: set[asyncio.Task[Any]]) -> None:
    """A task of kopf's that is just starting may swallow its cancellation."""
    asyncio.get_running_loop().set_exception_handler(_report)
    while tasks:
        for task in tasks:
            task.cancel()
        _, tasks = await asyncio.wait(tasks, timeout=1)


def _report(loop: asyncio.AbstractEventLoop, context: Json) -> None:
    """A watch that is stopped as it lists leaves a generator open, which raises when the loop closes it."""
    if getattr(context.get("asyncgen"), "__name__", None) != "infinite_watch":
        loop.default_exception_handler(context)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    # An idle watch can die without an error.
    settings.watching.server_timeout = 210
    settings.watching.client_timeout = 240
    settings.watching.connect_timeout = 30
    settings.watching.chunk_size = 500
    settings.networking.request_timeout = 60
    # kopf stops once these run out, and a named namespace that has been deleted must not stop the others.
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
    # What ours may admit depends on the namespace's other NetworkPolicies.
    for kind in CHILDREN - {"NetworkPolicy"}:
        settings.watching.label_selectors[api_client.KINDS[kind]] = names.selector(names.MANAGED)
    settings.watching.field_selectors[api_client.KINDS["Event"]] = "reason=FailedMount"
    return settings


def _registry(kinds: Collection[str], listener: Listener) -> kopf.OperatorRegistry:
    async def on_event(**given: Any) -> None:
        listener({**given["event"]["object"], "kind": given["param"]}, given["event"]["type"])

    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_via_client)
    for kind in kinds:
        kopf.on.event(*api_client.KINDS[kind], id=kind, param=kind, registry=registry)(on_event)
    return registry
