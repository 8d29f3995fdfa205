"""`omnistage plan` and `omnistage render`: a dry run of the operator, against a cluster or a snapshot."""

import argparse
import json
import sys

import yaml

from omnistage import files, operator_inputs, tables
from omnistage.errors import DOES_NOT_FIT, INVALID, CommandError, check_name
from omnistage_api.v1alpha1.pipeline import NAMESPACE_PATTERN, OmniPipeline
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
        victims = (victim.sentence() for victim in preview.victims)
        for message in (*victims, *preview.reasons, *preview.warnings):
            print(f"{preview.name}: {message}", file=sys.stderr)
    return _exit_code(previews)


def _previews(options: argparse.Namespace) -> list[Preview]:
    check_name(options.namespace, NAMESPACE_PATTERN, "a namespace")
    pipelines = [_in_namespace(pipeline, options.namespace) for pipeline in files.pipelines(options)]
    values = operator_inputs.values(options)
    snapshot = operator_inputs.snapshot(options, values.table, pipelines)
    return list(for_pipelines(pipelines, values, *snapshot))


def _in_namespace(pipeline: OmniPipeline, namespace: str | None) -> OmniPipeline:
    """Return the pipeline in the namespace of `--namespace`. As with kubectl, it must not name another."""
    metadata = pipeline.metadata
    if namespace in (None, metadata.namespace):
        return pipeline
    if "namespace" in metadata.model_fields_set:
        message = f"{metadata.name} names the namespace {metadata.namespace}, but --namespace is {namespace}."
        raise CommandError(message, INVALID)
    return pipeline.model_copy(update={"metadata": metadata.model_copy(update={"namespace": namespace})})


def _exit_code(previews: list[Preview]) -> int:
    return 0 if all(preview.placed for preview in previews) else DOES_NOT_FIT


def _as_text(preview: Preview) -> str:
    rows = [[preview.title(pod), pod.node, pod.platform, str(pod.devices)] for pod in preview.pods]
    details = tables.lines(["STAGE", "NODE", "PLATFORM", "DEVICES"], rows)
    details += [victim.sentence() for victim in preview.victims]
    details += [*preview.decisions, *preview.wiring, *preview.reasons]
    if preview.waits_in_queue:
        details.append("No move or preemption was found that would help, so it would wait in the queue.")
    if preview.rollout and preview.rollout.message not in preview.warnings:
        details.append(preview.rollout.message)
    details += [f"Warning: {warning}" for warning in preview.warnings]
    return "\n  ".join([_heading(preview), *details])


def _heading(preview: Preview) -> str:
    if not preview.placed:
        return f"{preview.name} does not fit."
    if not preview.victims:
        return f"{preview.name} fits."
    means = "moves" if all(victim.is_moved for victim in preview.victims) else "preemption"
    return f"{preview.name} fits after {means}."
