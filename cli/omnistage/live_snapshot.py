"""Reads from the current cluster what `omnistage plan`, `render` and `fleet` need.

A user often has fewer rights than the operator. If the user may not read something that a plan does not
strictly need, it is skipped with a note.
"""

import sys
from collections.abc import Sequence, Set

from omnistage.errors import CommandError
from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import devices, issues, names
from omnistage_operator.controller import api_client, capacity_informer
from omnistage_operator.dry_run import forecasts, snapshots

_OPTIONAL_KINDS = ("LimitRange", "Namespace", "PriorityClass")
_FLEET_KINDS = {"Node", "Pod", "ResourceSlice", "ResourceClaim", "PriorityClass", "OmniPipeline"}


async def for_fleet(table: devices.DeviceTable, context: str | None) -> snapshots.Snapshot:
    """Return the cluster's devices with their holders, and its OmniPipelines."""
    informer = capacity_informer.CapacityInformer(table)
    advice = "To read a saved snapshot, pass --cluster SNAPSHOT."
    try:
        async with api_client.connect(context) as connection:
            connection.kinds &= _FLEET_KINDS
            await informer.relist(connection)
            pipelines = await _own_objects(connection, "OmniPipeline", namespace=None)
    except api_client.ApiError as error:
        if error.status == 403:
            plurals = [api_client.KINDS[kind].plural for kind in sorted(_FLEET_KINDS)]
            advice = (
                f"`omnistage fleet` must list {issues.join_words(plurals)} in the whole cluster. "
                "With rights in one namespace, `omnistage status NAME` shows a pipeline's place in the queue."
            )
        raise CommandError(f"{error}\n{advice}") from None
    return snapshots.Snapshot(informer.cache.inventory(), pipelines)


async def for_plan(
    table: devices.DeviceTable, context: str | None, pipelines: Sequence[OmniPipeline]
) -> snapshots.Snapshot:
    """Return the cluster's capacity, and its OmniPipelines with their children, for a plan of `pipelines`."""
    informer = capacity_informer.CapacityInformer(table)
    namespaces = {pipeline.metadata.namespace for pipeline in pipelines}
    existing: list[Json] = []
    try:
        async with api_client.connect(context) as connection:
            await _skip_forbidden_kinds(connection)
            await informer.relist(connection)
            for kind in ("OmniPipeline", *forecasts.KINDS):
                existing += await _readable_objects(connection, kind, namespaces)
    except api_client.ApiError as error:
        raise CommandError(f"{error}\nTo plan without a cluster, pass --cluster SNAPSHOT.") from None
    return snapshots.Snapshot(informer.cache.inventory(), existing)


async def _own_objects(connection: api_client.ApiClient, kind: str, namespace: str | None) -> list[Json]:
    """Return the OmniPipelines, or their children of one kind. There are none if the CRD is not installed."""
    query = {} if kind == "OmniPipeline" else {"labelSelector": names.selector(names.MANAGED)}
    try:
        return [body async for body in connection.list_objects(kind, namespace, **query)]
    except api_client.ApiError as error:
        if error.status != 404:
            raise
        return []


async def _skip_forbidden_kinds(connection: api_client.ApiClient) -> None:
    for kind in _OPTIONAL_KINDS:
        try:
            await anext(connection.list_objects(kind), None)
        except api_client.ApiError as error:
            if error.status != 403:
                raise
            connection.kinds.discard(kind)
            _note(f"The plan takes no account of any {kind}: {error}")


async def _readable_objects(connection: api_client.ApiClient, kind: str, namespaces: Set[str]) -> list[Json]:
    """Return Omnistage's objects of a kind in the whole cluster, or else in the namespaces that allow it."""
    objects = await _unless_forbidden(connection, kind, namespace=None)
    if objects is not None:
        return objects
    if kind == "OmniPipeline":
        _note("The plan takes no account of reservations in other namespaces, which you may not read.")
    objects = []
    for namespace in sorted(namespaces):
        in_namespace = await _unless_forbidden(connection, kind, namespace)
        if in_namespace is None:
            _note(f"The plan may not show a rollout correctly: you may not list any {kind} in {namespace}.")
        objects += in_namespace or []
    return objects


async def _unless_forbidden(
    connection: api_client.ApiClient, kind: str, namespace: str | None
) -> list[Json] | None:
    try:
        return await _own_objects(connection, kind, namespace)
    except api_client.ApiError as error:
        if error.status != 403:
            raise
        return None


def _note(message: str) -> None:
    print(message, file=sys.stderr)
