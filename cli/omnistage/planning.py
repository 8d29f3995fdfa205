"""`omnistage plan` and `omnistage render`."""

import argparse
import asyncio
import json
import sys

import yaml

from omnistage import files
from omnistage.failures import DOES_NOT_FIT, CommandError
from omnistage_api import loading
from omnistage_operator import preview, settings, snapshots

_COLUMNS = {"STAGE": "stage", "NODE": "node", "PLATFORM": "platform", "DEVICES": "devices"}


def plan(options: argparse.Namespace) -> int:
    previews = _previews(options)
    if options.output == "json":
        print(json.dumps({"pipelines": [each.summary() for each in previews]}, indent=2))
    else:
        print("\n\n".join("\n".join(_lines(each)) for each in previews))
    return 0 if all(each.placed for each in previews) else DOES_NOT_FIT


def render(options: argparse.Namespace) -> int:
    previews = _previews(options)
    # Through JSON, so that parts that objects share are not written as YAML aliases.
    objects = json.loads(json.dumps([body for each in previews for body in each.objects]))
    print(yaml.safe_dump_all(objects, sort_keys=False, allow_unicode=True), end="")
    for each in previews:
        for message in (*each.reasons, *each.warnings):
            print(f"{each.name}: {message}", file=sys.stderr)
    return 0 if all(each.placed for each in previews) else DOES_NOT_FIT


def _previews(options: argparse.Namespace) -> list[preview.Preview]:
    pipelines = files.read(options.file, loading.load)
    values = files.read(options.values, settings.load) if options.values else settings.Settings()
    if options.cluster:
        cluster = files.read(options.cluster, snapshots.load, snapshots.MAX_BYTES)
    else:
        cluster = asyncio.run(_current_cluster())
    return list(preview.of(pipelines, values, cluster))


async def _current_cluster() -> snapshots.Snapshot:
    # The client takes a second to import.
    from omnistage_operator.controller import api, ledger

    books = ledger.Ledger()
    try:
        async with api.connect() as connection:
            await books.reload(connection)
    except api.ApiError as error:
        raise CommandError(f"{error}\nTo plan without a cluster, pass --cluster SNAPSHOT.") from None
    return snapshots.Snapshot(books.nodes, books.holds)


def _lines(shown: preview.Preview) -> list[str]:
    if not shown.placed:
        return [f"{shown.name} does not fit.", *(f"  {reason}" for reason in shown.reasons)]
    rows = [
        list(_COLUMNS),
        *([str(getattr(pod, field)) for field in _COLUMNS.values()] for pod in shown.pods),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [f"{shown.name} fits.", *table, *(f"  Warning: {warning}" for warning in shown.warnings)]
