"""Parses and validates a manifest, whether it comes from a file or from the API server."""

from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from omnistage_api import GROUP, Json, catalogue, errors, json_tree, yaml_io, yaml_scalars
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.resolution import merging
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1 import deploy, pipeline, topology
from omnistage_api.v1alpha1.pipeline import OmniPipeline, PipelineSpec
from omnistage_api.validation import checks, literals, ratcheting

MAX_SPEC_VALUES = 10_000

_REMEDIES = {
    "missing": "is required; add it",
    "extra_forbidden": "unknown field; remove it, or check its indentation",
    "model_type": "must be a mapping of fields",
}
_PATTERN_REMEDIES = {
    deploy.DEVICES_PATTERN: 'write device numbers like "0,1", or cpu',
    deploy.ENV_NAME_PATTERN: "write each variable as NAME: value",
    pipeline.KEY_PATTERN: "use letters, digits, '-', '_' and '.'",
    pipeline.MEDIA_HOST_PATTERN: "write a host in lower case, such as a.example, a.example:9000 or *.example",
    pipeline.NAME_PATTERN: "use lower-case letters and digits, with '-' or '.' between them",
    pipeline.NAMESPACE_PATTERN: "use lower-case letters and digits, with '-' between them",
    pipeline.ORIGIN_PATTERN: "write an origin in lower case with no path, such as https://a.example, or *",
    pipeline.STAGE_ID_PATTERN: 'use the stage\'s id, such as "0"',
    topology.NAME_PATTERN: "use letters, digits, '-', '_' and '.', and start with a letter or a digit",
}


def parse(
    document: Any, known: catalogue.Catalogue | None = None, served: PipelineSpec | None = None
) -> OmniPipeline:
    """Return the validated pipeline, or raise a `ManifestError` with its problems.

    `known` replaces the current catalogue. `served` is the last known good spec: the checks of
    `validation.ratcheting` skip the values that `served` also has.
    """
    parsed = parse_fields(document, known)
    resolved = resolve(parsed.spec)
    problems = checks.problems(resolved) or ratcheting.problems(document, resolved, served)
    if problems:
        raise ManifestError(*problems)
    return parsed


def parse_fields(document: Any, known: catalogue.Catalogue | None = None) -> OmniPipeline:
    """Return the pipeline with only its schema checked. `known` replaces the current catalogue."""
    if isinstance(document, dict):
        _check_size(document.get("spec"))
    try:
        parsed = OmniPipeline.model_validate(document)
    except ValidationError as error:
        raise ManifestError(*to_problems(error)) from None
    return parsed.model_copy(update={"spec": catalogue.pinned(parsed.spec, known)}) if known else parsed


def load(data: bytes, stage_overrides: Json | None = None) -> list[OmniPipeline]:
    """Return the pipelines in a file. Other Kubernetes objects in it, such as a Secret, are ignored.

    `stage_overrides` is merged into each pipeline's `spec.stageOverrides`.
    """
    objects = [item for document in yaml_io.read(data) for item in _list_items(document)]
    if any(isinstance(item, dict) and _is_deploy_file(item) for item in objects):
        message = "this is a vLLM-Omni deploy file; convert it with `omnistage import`"
        raise ManifestError(Problem("", message))
    spellings = [item for document in yaml_io.spellings(data) for item in _list_items(document)]
    selected = [
        (item, as_written)
        for item, as_written in zip(objects, spellings, strict=True)
        if not _is_other_resource(item)
    ]
    if not selected:
        raise ManifestError(Problem("", "the file holds no OmniPipeline"))
    pipelines = []
    for number, (item, as_written) in enumerate(selected, 1):
        try:
            pipelines.append(_from_file(item, as_written, stage_overrides))
        except ManifestError as error:
            prefix = f"pipeline {number}: " if len(selected) > 1 else ""
            raise ManifestError(*(Problem(prefix + path, text) for path, text in error.problems)) from None
    return pipelines


def to_problems(error: ValidationError) -> list[Problem]:
    """Return pydantic's errors as problems, each with a remedy where one is known."""
    return [_problem(detail) for detail in error.errors()]


def _from_file(item: Any, spellings: Any, stage_overrides: Json | None) -> OmniPipeline:
    if ratcheting.was_accepted(item):
        # The manifest was saved from a cluster, which tolerates unquoted values in `env`. So those values are
        # read as text. The user may have edited any other part, so the status is cleared and all checks run.
        written = dict(json_tree.walk(spellings))
        item = json_tree.rewritten(
            item | {"status": {}},
            lambda steps, value: written.get(steps, value) if literals.is_env_value(steps) else value,
        )
    parsed = parse(_with_stage_overrides(item, stage_overrides))
    problems = list(literals.octal_problems(item, spellings))
    if problems:
        raise ManifestError(*problems)
    return parsed


def _check_size(spec: Any) -> None:
    """Limit the size of a spec, which is resolved at every reconcile. `yaml_io` limits only files."""
    level = [spec]
    count = 0
    for _ in range(yaml_io.MAX_DEPTH):
        level = [child for node in level for child in _children(node)]
        count += len(level)
        if count > MAX_SPEC_VALUES:
            raise ManifestError(Problem("spec", f"holds more than {MAX_SPEC_VALUES:,} values; shorten it"))
    if level:
        raise ManifestError(Problem("spec", f"nested more than {yaml_io.MAX_DEPTH} levels deep; flatten it"))


def _children(node: Any) -> Iterable[Any]:
    if isinstance(node, dict):
        return node.values()
    return node if isinstance(node, list) else ()


def _with_stage_overrides(item: Any, overrides: Json | None) -> Any:
    if not overrides or not isinstance(item, dict) or not isinstance(item.get("spec"), dict):
        return item
    return merging.deep(item, {"spec": {"stageOverrides": overrides}})


def _list_items(document: Any) -> list[Any]:
    is_list = isinstance(document, dict) and str(document.get("kind")).endswith("List")
    return document["items"] if is_list and isinstance(document.get("items"), list) else [document]


def _is_deploy_file(item: Json) -> bool:
    return not item.keys() & {"kind", "spec"} and bool(item.keys() & {"stages", "stage_args", "base_config"})


def _is_other_resource(item: Any) -> bool:
    if not isinstance(item, dict) or "kind" not in item:
        return False
    if item["kind"] == "OmniStage":
        return isinstance(item.get("spec"), dict) and "pipeline" in item["spec"]
    return item["kind"] != "OmniPipeline" and not str(item.get("apiVersion")).startswith(GROUP)


def _problem(detail: ErrorDetails) -> Problem:
    return Problem(errors.field_path(step for step in detail["loc"] if step != "[key]"), _message(detail))


def _message(detail: ErrorDetails) -> str:
    kind = detail["type"]
    given = detail["input"]
    if remedy := _PATTERN_REMEDIES.get(detail.get("ctx", {}).get("pattern", "")):
        return f"cannot be {given!r:.60}; {remedy}"
    message = _REMEDIES.get(kind, detail["msg"].removeprefix("Value error, "))
    subject, should, rest = message.partition(" should ")
    if not should or subject not in ("Input", "String", "List", "Dictionary"):
        return message
    if kind in ("too_short", "too_long"):
        return f"should {rest.replace(' after validation', '')}"
    message = f"should {rest}, not {given!r:.60}"
    if kind == "string_type" and isinstance(given, int | float):
        return f"{message}; quote it"
    is_quoted_scalar = isinstance(given, str) and given and not isinstance(yaml_scalars.read(given), str)
    if kind in ("int_type", "float_type", "bool_type") and is_quoted_scalar:
        return f"{message}; remove the quotes"
    return message
