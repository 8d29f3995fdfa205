"""Reads the Helm values and the cluster's state, for the commands that run the operator's code."""

import argparse
import asyncio
from collections.abc import Sequence
from typing import BinaryIO

from omnistage import files
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import devices, settings
from omnistage_operator.dry_run import snapshots
from omnistage_operator.fleet import waiting


def values(options: argparse.Namespace) -> settings.Settings:
    """Return the settings in `--values`, or the chart's defaults."""
    return files.read(options.values, settings.load) if options.values else settings.Settings()


def snapshot(
    options: argparse.Namespace, table: devices.DeviceTable, planned: Sequence[OmniPipeline] = ()
) -> snapshots.Snapshot:
    """Return the snapshot in `--cluster`, or else read the cluster, with what a plan of `planned` needs."""
    if options.cluster:
        return files.stream(options.cluster, lambda file: _load(file, table))
    # The Kubernetes client takes a second to import, and a snapshot in a file does not need it.
    from omnistage import live_snapshot

    if planned:
        return asyncio.run(live_snapshot.for_plan(table, options.context, planned))
    return asyncio.run(live_snapshot.for_fleet(table, options.context))


def _load(file: BinaryIO, table: devices.DeviceTable) -> snapshots.Snapshot:
    loaded = snapshots.load(file, table)
    try:
        waiting.in_queue_order(loaded.pipelines, loaded.inventory.priority_classes)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ManifestError(Problem("an OmniPipeline", "has a malformed spec or status.queue")) from None
    return loaded
