"""Runs the checks that apply only to new values: those of `unsupported`, `literals` and `nulls`.

They ratchet, as the API server's own validation does. A value that a pipeline already had when it was
accepted is not rejected, so the pipeline keeps serving, its pods are replaced, and it can still be edited.
The pipeline's status warns of such values.
"""

import itertools

from omnistage_api import Json, errors, json_tree
from omnistage_api.errors import MAX_PROBLEMS_OF_A_KIND, Problem
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.validation import literals, nulls, unsupported

MAX_PATH_LENGTH = 1000


def all_problems(document: Json, resolved: ResolvedPipeline) -> list[Problem]:
    """Return what would be rejected in a new pipeline. `resolved` is the document's spec, which is valid."""
    return _new_problems(document, resolved, None)


def problems(document: Json, resolved: ResolvedPipeline, served: PipelineSpec | None) -> list[Problem]:
    """Return the problems, except in values that were accepted before or that the spec `served` also has."""
    return [] if was_accepted(document) else _new_problems(document, resolved, served)


def was_accepted(document: Json) -> bool:
    """Return whether the document's status says that an operator has accepted this generation of the spec."""
    match document:
        case {"metadata": {"generation": int(generation)}, "status": {"conditions": list(conditions)}}:
            accepted = {"type": "Accepted", "status": "True", "observedGeneration": generation}
            return any(
                isinstance(condition, dict) and accepted.items() <= condition.items()
                for condition in conditions
            )
    return False


def _new_problems(document: Json, resolved: ResolvedPipeline, served: PipelineSpec | None) -> list[Problem]:
    # The other checks build the path of each value, which would take quadratic time under a very long key.
    overlong = _overlong_path(document["spec"])
    was_overlong = served and _overlong_path(served.model_dump(exclude_defaults=True))
    if overlong:
        return [] if was_overlong else [overlong]
    current: Json = {}
    previous: Json = {}
    if served and not was_overlong:
        current = _values_by_path(resolved.spec)
        previous = _values_by_path(served)
    kinds = (unsupported.problems(resolved), literals.problems(document), nulls.problems(document, resolved))
    found: list[Problem] = []
    for kind in kinds:
        new = (problem for problem in kind if not _is_unchanged(problem.path, current, previous))
        found += itertools.islice(new, MAX_PROBLEMS_OF_A_KIND)
    return list(dict.fromkeys(found))


def _overlong_path(spec: Json) -> Problem | None:
    for steps, _ in json_tree.walk(spec, ("spec",)):
        if sum(len(str(step)) for step in steps) > MAX_PATH_LENGTH:
            message = f"its keys have more than {MAX_PATH_LENGTH:,} characters together; shorten them"
            return Problem(f"{errors.field_path(steps):.100}", message)
    return None


def _values_by_path(spec: PipelineSpec) -> Json:
    return json_tree.by_path(spec.model_dump(exclude_defaults=True), ("spec",))


def _is_unchanged(path: str, current: Json, previous: Json) -> bool:
    """Return whether both specs have the same value at the path.

    For a null that kubectl removed, the mappings that held the null are compared instead.
    """
    while path and path not in current:
        path = path.rpartition(".")[0]
    return path in previous and previous[path] == current[path]
