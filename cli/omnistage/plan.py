"""`omnistage plan` and `omnistage render`."""

import argparse
import asyncio
import json
import sys
from typing import TYPE_CHECKING

import yaml

from omnistage import files
from omnistage.errors import DOES_NOT_FIT, CommandError
from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import devices, names, settings
from omnistage_operator.dry_run import forecasts, preview, snapshots

if TYPE_CHECKING:
    from omnistage_operator.controller.api_client import ApiClient


def plan(options: argparse.Namespace) -> int:
    previews = _previews(options, files.pipelines(options))
    if options.output == "json":
        print(json.dumps({"pipelines": [each.summary() for each in previews]}, indent=2))
    else:
        print("\n\n".join("\n".join(_lines(each)) for each in previews))
    return 0 if all(each.placed for each in previews) else DOES_NOT_FIT


def render(options: argparse.Namespace) -> int:
    previews = _previews(options, files.pipelines(options))
    # Through JSON, so that parts that objects share are not written as YAML aliases.
    objects = json.loads(json.dumps([body for each in previews for body in each.objects]))
    print(yaml.safe_dump_all(objects, sort_keys=False, allow_unicode=True), end="")
    for each in previews:
        for message in (*each.reasons, *each.warnings):
            print(f"{each.name}: {message}", file=sys.stderr)
    return 0 if all(each.placed for each in previews) else DOES_NOT_FIT


def _previews(options: argparse.Namespace, pipelines: list[OmniPipeline]) -> list[preview.Preview]:
    values = files.read(options.values, settings.load) if options.values else settings.Settings()
    if options.cluster:
        cluster = files.read(
            options.cluster, lambda data: snapshots.load(data, values.table), snapshots.MAX_BYTES
        )
    else:
        cluster = asyncio.run(_current_cluster(values.table, pipelines))
    return list(preview.for_pipelines(pipelines, values, *cluster))


async def _current_cluster(table: devices.DeviceTable, pipelines: list[OmniPipeline]) -> snapshots.Snapshot:
    # The client takes a second to import.
    from omnistage_operator.controller import api_client, capacity_informer

    current, running = capacity_informer.CapacityInformer(table), []
    try:
        async with api_client.connect() as connection:
            await _skip_forbidden(connection)
            await current.reload(connection)
            for each in pipelines:
                try:
                    running += await _running(connection, each.metadata.name, each.metadata.namespace)
                except api_client.ApiError as error:
                    if error.status != 403:
                        raise
                    print(f"{each.metadata.name} is planned as though it were new: {error}", file=sys.stderr)
    except api_client.ApiError as error:
        raise CommandError(f"{error}\nTo plan without a cluster, pass --cluster SNAPSHOT.") from None
    return snapshots.Snapshot(current.cache.inventory(), running)


async def _skip_forbidden(connection: "ApiClient") -> None:
    """Leave out the kinds that a plan can do without, if the user may not list them."""
    from omnistage_operator.controller import api_client

    for kind in ("LimitRange", "Namespace"):
        try:
            await anext(connection.list_objects(kind), None)
        except api_client.ApiError as error:
            if error.status != 403:
                raise
            connection.kinds.discard(kind)
            print(f"The plan takes no account of any {kind}: {error}", file=sys.stderr)


async def _running(connection: "ApiClient", name: str, namespace: str) -> list[Json]:
    if not (applied := await connection.get("OmniPipeline", namespace, name)):
        return []
    selector = names.selector(names.labels(name))
    lists = (connection.list_objects(kind, namespace, labelSelector=selector) for kind in forecasts.KINDS)
    return [applied, *[body for each in lists async for body in each]]


def _lines(shown: preview.Preview) -> list[str]:
    warnings = (f"Warning: {warning}" for warning in shown.warnings)
    rollout = [shown.rollout.message] if shown.rollout and shown.rollout.message not in shown.warnings else []
    notes = [*shown.decisions, *shown.wiring, *shown.reasons, *rollout, *warnings]
    cells = [[shown.title(pod), pod.node, pod.platform, str(pod.devices)] for pod in shown.pods]
    rows = [["STAGE", "NODE", "PLATFORM", "DEVICES"], *cells] if cells else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [
        f"{shown.name} {'fits' if shown.placed else 'does not fit'}.",
        *(f"  {line}" for line in table + notes),
    ]
