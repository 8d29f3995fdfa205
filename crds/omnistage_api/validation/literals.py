"""Rejects values that YAML or `kubectl apply` would change on their way to the cluster.

By the time the operator sees `8`, it cannot tell whether `8` or `010` was written. So where text is meant,
only text is accepted, as in a Deployment. The CRD's schema does not say so: with a stricter type, a stored
pipeline that has a number there could no longer be edited with server-side apply.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from omnistage_api import Json, errors, json_tree, yaml_scalars
from omnistage_api.errors import Problem

_STAGE = r"\b(stages\[\d+\]|stageOverrides\.\d+)(\.(runtime|engine_args|engine_extras))?"
_ENV = re.compile(rf"{_STAGE}\.env\.")
_OTHER_TEXT = re.compile(
    rf"""{_STAGE}\.(model|tokenizer|served_model_name|(code_|tokenizer_)?revision)$
    | {_STAGE}\.default_sampling_params\.(stop|bad_words)(\[\d+\])?$
    | ^metadata\.labels\.
    | \.(podTemplate|allowFrom\[\d+\])\..*(\.env\[\d+\]\.value$|\.(args|command)\[\d+\]$|\.matchLabels\.)""",
    re.VERBOSE | re.DOTALL,
)
_LEADING_ZERO = re.compile(r"[-+]?0[0-7]+")
# Kubernetes' fields for file permissions, which are meant to be written in octal.
_FILE_MODES = ("mode", "defaultMode")


def is_env_value(steps: Sequence[str | int]) -> bool:
    """Return whether the path is that of a variable in a stage's `env`."""
    return bool(_ENV.search(errors.field_path(steps)))


def problems(document: Json) -> Iterator[Problem]:
    """Yield the values of a manifest that may differ from what was written once they are stored."""
    labels = document["metadata"].get("labels")
    for steps, value in json_tree.walk({"metadata": {"labels": labels}, "spec": document["spec"]}):
        if not isinstance(value, int | float):
            continue
        path = errors.field_path(steps)
        if is_env_value(steps) or _OTHER_TEXT.search(path):
            text = yaml_scalars.as_text(value)
            yield Problem(path, f"should be text, but YAML reads it as {text:.60}; quote it")
        elif not abs(value) < yaml_scalars.EXACT_LIMIT:
            remedy = f"use a finite one below {yaml_scalars.EXACT_LIMIT:,}"
            yield Problem(path, f"kubectl cannot keep this number; {remedy}")


def octal_problems(values: Any, spellings: Any) -> Iterator[Problem]:
    """Yield the numbers that a leading zero changes. `spellings` is `values` with each scalar as written."""
    written = dict(json_tree.walk(spellings))
    for steps, value in json_tree.walk(values):
        text = written.get(steps)
        is_octal = isinstance(value, int) and isinstance(text, str) and _LEADING_ZERO.fullmatch(text)
        if is_octal and value != int(str(text)) and steps[-1] not in _FILE_MODES:
            message = f"YAML reads {text} as {value}; remove the leading zero, or quote it if it is text"
            yield Problem(errors.field_path(steps), message)
