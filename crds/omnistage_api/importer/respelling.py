"""Respells a deploy file's values, so that a plain `kubectl apply` delivers what vLLM-Omni would read."""

import re
from typing import Any

from omnistage_api import Json, errors, json_tree, yaml_scalars
from omnistage_api.errors import Problem
from omnistage_api.resolution import sizing
from omnistage_api.v1alpha1 import deploy
from omnistage_api.validation import literals

_SURPRISING_NUMBER = re.compile(r"[-+]?0[0-7]+|.*:.*")


def with_vllm_omni_scalars(values: Json, spellings: Json, notes: list[Problem]) -> Json:
    """Return the values with each environment variable as the text that vLLM-Omni would give its process.

    `spellings` is `values` with each scalar as it was written. A value that differs from its written form
    gets a note.
    """
    written = dict(json_tree.walk(spellings))

    def respell(steps: json_tree.Steps, value: Any) -> Any:
        if isinstance(value, str):
            return value
        text = written.get(steps) or "null"
        is_variable = literals.is_env_value(["stages" if step == "stage_args" else step for step in steps])
        if (is_variable or _SURPRISING_NUMBER.fullmatch(text)) and str(value) != text:
            message = f"vLLM-Omni reads {text:.60} as {value!s:.60}, and so does this manifest"
            notes.append(Problem(errors.field_path(steps), message))
        if is_variable:
            return str(value)
        # kubectl sends 2.0 as 2.
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < yaml_scalars.EXACT_LIMIT
        return int(value) if is_whole else value

    respelt: Json = json_tree.rewritten(values, respell)
    return respelt


def with_spelt_nulls(values: Json) -> Json:
    """Return the values with `deploy.NULL` for each null that an engine may read, and with no other null."""

    def respell(steps: json_tree.Steps, value: Any) -> Any:
        return deploy.NULL if value is None and _is_engine_value(steps) else value

    respelt: Json = json_tree.without_nulls(json_tree.rewritten(values, respell))
    return respelt


def _is_engine_value(steps: json_tree.Steps) -> bool:
    """Return whether the path leads to a value that an engine may read.

    A field of the schema is not such a value, because a null there counts as absent. Neither is an item of a
    list.
    """
    match steps[2:] if steps[0] == "platforms" else steps:
        case [*_, int()]:
            return False
        case ["stages", _, key]:
            return key not in deploy.DeployStage.model_fields
        case ["stages", _, key, *_]:
            return key not in sizing.CONNECTOR_KEYS
        case ["connectors", *rest]:
            return len(rest) > 2
        case other:
            return len(other) > 1
