"""Reads from the current cluster what `omnistage plan`, `render` and `fleet` need.

A user often has fewer rights than the operator. If the user may not read something that a plan does not
strictly need, it is skipped with a note.
"""

import sys
from collections.abc import Sequence

from omnistage.errors import CommandError
from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import devices, issues, names
from omnistage_operator.controller import api_client, capacity_informer
from omnistage_operator.dry_run import forecasts, snapshots

_OPTIONAL_KINDS = ("LimitRange", "Namespace")
_FLEET_KINDS = {"Node", "Pod", "ResourceSlice", "ResourceClaim", "PriorityClass", "OmniPipeline"}


async def for_fleet(table: devices.DeviceTable, context: str | None) -> snapshots.Snapshot:
    """Return the cluster's devices with their holders, and its OmniPipelines."""
    informer = capacity_informer.CapacityInformer(table)
    advice = "To read a saved snapshot, pass --cluster SNAPSHOT."
    try:
        async with api_client.connect(context) as connection:
            connection.kinds &= _FLEET_KINDS
            await informer.relist(connection)
            pipelines = await _all_pipelines(connection)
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
    """Return the cluster's capacity, and the objects of those `pipelines` that already exist."""
    informer = capacity_informer.CapacityInformer(table)
    existing: list[Json] = []
    try:
        async with api_client.connect(context) as connection:
            await _skip_forbidden_kinds(connection)
            await informer.relist(connection)
            for pipeline in pipelines:
                existing += await _existing_objects(connection, pipeline)
    except api_client.ApiError as error:
        raise CommandError(f"{error}\nTo plan without a cluster, pass --cluster SNAPSHOT.") from None
    return snapshots.Snapshot(informer.cache.inventory(), existing)


async def _all_pipelines(connection: api_client.ApiClient) -> list[Json]:
    """Return the OmniPipelines of every namespace. There are none if the CRD is not installed."""
    try:
        return [body async for body in connection.list_objects("OmniPipeline")]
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
            print(f"The plan takes no account of any {kind}: {error}", file=sys.stderr)


async def _existing_objects(connection: api_client.ApiClient, pipeline: OmniPipeline) -> list[Json]:
    """Return the applied pipeline and its children, or nothing if the pipeline is new or may not be read."""
    name = pipeline.metadata.name
    namespace = pipeline.metadata.namespace
    selector = names.selector(names.labels(name))
    try:
        applied = await connection.get("OmniPipeline", namespace, name)
        if not applied:
            return []
        objects = [applied]
        for kind in forecasts.KINDS:
            objects += [
                body async for body in connection.list_objects(kind, namespace, labelSelector=selector)
            ]
        return objects
    except api_client.ApiError as error:
        if error.status != 403:
            raise
        print(f"{name} is planned as though it were new: {error}", file=sys.stderr)
        return []
