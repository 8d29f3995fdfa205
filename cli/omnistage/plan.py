"""`omnistage plan` and `omnistage render`: a dry run of the operator, against a cluster or a snapshot."""

import argparse
import asyncio
import json
import sys

import yaml

from omnistage import files, tables
from omnistage.errors import DOES_NOT_FIT
from omnistage_operator import settings
from omnistage_operator.dry_run import snapshots
from omnistage_operator.dry_run.preview import Preview, for_pipelines


def plan(options: argparse.Namespace) -> int:
    previews = _previews(options)
    if options.output == "json":
        print(json.dumps({"pipelines": [preview.summary() for preview in previews]}, indent=2))
    else:
        print("\n\n".join(map(_as_text, previews)))
    return _exit_code(previews)


def render(options: argparse.Namespace) -> int:
    previews = _previews(options)
    objects = [body for preview in previews for body in preview.objects]
    # Objects share some parts, which YAML would write as aliases. A copy through JSON has no shared parts.
    objects = json.loads(json.dumps(objects))
    print(yaml.safe_dump_all(objects, sort_keys=False, allow_unicode=True), end="")
    for preview in previews:
        for message in (*preview.reasons, *preview.warnings):
            print(f"{preview.name}: {message}", file=sys.stderr)
    return _exit_code(previews)


def _previews(options: argparse.Namespace) -> list[Preview]:
    pipelines = files.pipelines(options)
    values = files.read(options.values, settings.load) if options.values else settings.Settings()
    if options.cluster:
        snapshot = files.read(
            options.cluster, lambda data: snapshots.load(data, values.table), snapshots.MAX_BYTES
        )
    else:
        # The Kubernetes client takes a second to import, and a snapshot in a file does not need it.
        from omnistage import live_snapshot

        snapshot = asyncio.run(live_snapshot.read(values.table, pipelines))
    return list(for_pipelines(pipelines, values, *snapshot))


def _exit_code(previews: list[Preview]) -> int:
    return 0 if all(preview.placed for preview in previews) else DOES_NOT_FIT


def _as_text(preview: Preview) -> str:
    rows = [[preview.title(pod), pod.node, pod.platform, str(pod.devices)] for pod in preview.pods]
    details = tables.lines(["STAGE", "NODE", "PLATFORM", "DEVICES"], rows)
    details += [*preview.decisions, *preview.wiring, *preview.reasons]
    if preview.rollout and preview.rollout.message not in preview.warnings:
        details.append(preview.rollout.message)
    details += [f"Warning: {warning}" for warning in preview.warnings]
    heading = f"{preview.name} fits." if preview.placed else f"{preview.name} does not fit."
    return "\n  ".join([heading, *details])
