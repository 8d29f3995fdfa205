"""The one way in for a manifest, whether it comes from a file or from the API server."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from omnistage_api import GROUP, checks, documents, errors
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.pipeline import OmniPipeline

_REMEDIES = {
    "missing": "is required; add it",
    "extra_forbidden": "unknown field; remove it, or check its indentation",
    "model_type": "must be a mapping of fields",
}


def parse(document: Any) -> OmniPipeline:
    """A pipeline that is known to resolve, or a ManifestError that says why it would not."""
    try:
        pipeline = OmniPipeline.model_validate(document)
    except ValidationError as error:
        raise ManifestError(*describe(error)) from None
    if problems := checks.problems(pipeline.spec):
        raise ManifestError(*problems)
    return pipeline


def load(data: bytes) -> list[OmniPipeline]:
    """The pipelines in a file. Other Kubernetes objects beside them, such as a Secret, are passed over."""
    objects = [item for document in documents.read(data) for item in _unlisted(document)]
    ours = [item for item in objects if not _is_foreign(item)]
    if not ours:
        raise ManifestError(Problem("", "the file holds no OmniPipeline"))
    pipelines = []
    for number, item in enumerate(ours, 1):
        try:
            pipelines.append(parse(item))
        except ManifestError as error:
            prefix = f"pipeline {number}: " if len(ours) > 1 else ""
            raise ManifestError(*(Problem(prefix + at, text) for at, text in error.problems)) from None
    return pipelines


def describe(error: ValidationError) -> list[Problem]:
    return [_problem(detail) for detail in error.errors()]


def _unlisted(document: Any) -> list[Any]:
    is_list = isinstance(document, dict) and str(document.get("kind")).endswith("List")
    return document["items"] if is_list and isinstance(document.get("items"), list) else [document]


def _is_foreign(item: Any) -> bool:
    if not isinstance(item, dict) or "kind" not in item:
        return False
    return item["kind"] != "OmniPipeline" and not str(item.get("apiVersion")).startswith(GROUP)


def _problem(detail: ErrorDetails) -> Problem:
    steps = [step for step in detail["loc"] if step != "[key]"]
    message = _REMEDIES.get(detail["type"], detail["msg"].removeprefix("Value error, "))
    if detail["type"] == "unknown_field":
        steps.append(detail["ctx"]["field"])
    elif message.startswith(("Input should", "String should")):
        message = f"{message.split(' ', 1)[1]}, not {detail['input']!r:.60}"
    return Problem(errors.path(steps), message)
