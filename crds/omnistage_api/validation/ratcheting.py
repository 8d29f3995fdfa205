"""The checks for new input only: values that would change in transit, and keys that cannot be honoured.

Like the API server's own validation, they ratchet. What a pipeline already had when it was accepted is not
rejected, so it keeps serving, healing and taking other edits. Its status warns of those values.
"""

import itertools

from omnistage_api import Json, errors, json_tree
from omnistage_api.errors import Problem
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.validation import literals, nulls, unsupported

MAX_PATH_LENGTH = 1000
_MAX_OF_A_KIND = 20


def all_problems(document: Json, resolved: ResolvedPipeline) -> list[Problem]:
    """Return what would be rejected in a new pipeline. `spec` is the document's, and is known to resolve."""
    return _first_of_each(document, resolved.spec, None)


def problems(document: Json, spec: PipelineSpec, served: PipelineSpec | None) -> list[Problem]:
    """Return the findings, but for values that were accepted before or that `served` has too."""
    return [] if was_accepted(document) else _first_of_each(document, spec, served)


def was_accepted(document: Json) -> bool:
    """Return whether the document's status says that an operator has accepted this very spec."""
    match document:
        case {"metadata": {"generation": int(generation)}, "status": {"conditions": list(conditions)}}:
            accepted = {"type": "Accepted", "status": "True", "observedGeneration": generation}
            return any(isinstance(each, dict) and accepted.items() <= each.items() for each in conditions)
    return False


def _first_of_each(document: Json, spec: PipelineSpec, served: PipelineSpec | None) -> list[Problem]:
    # The other checks spell out the path of each value, which under a huge key would take quadratic time.
    overlong = _overlong_path(document["spec"])
    was_overlong = served and _overlong_path(served.model_dump(exclude_defaults=True))
    if overlong:
        return [] if was_overlong else [overlong]
    if was_overlong:
        served = None
    now = _by_path(spec) if served else {}
    before = _by_path(served) if served else {}
    found: list[Problem] = []
    for kind in (unsupported.problems(spec), literals.problems(document), nulls.problems(document, spec)):
        new = (problem for problem in kind if not _is_unchanged(problem.path, now, before))
        found += itertools.islice(new, _MAX_OF_A_KIND)
    return list(dict.fromkeys(found))


def _overlong_path(spec: Json) -> Problem | None:
    for steps, _ in json_tree.walk(spec, ("spec",)):
        if sum(len(str(step)) for step in steps) > MAX_PATH_LENGTH:
            message = f"its keys have more than {MAX_PATH_LENGTH:,} characters together; shorten them"
            return Problem(f"{errors.field_path(steps):.100}", message)
    return None


def _by_path(spec: PipelineSpec) -> Json:
    return json_tree.by_path(spec.model_dump(exclude_defaults=True), ("spec",))


def _is_unchanged(path: str, now: Json, before: Json) -> bool:
    """Compare the values at the path or, for a null that was removed, the mappings that held it."""
    while path and path not in now:
        path = path.rpartition(".")[0]
    return path in before and before[path] == now[path]
