"""Finds a stage's model files: in a mounted volume, in the cache, or on the hub."""

from collections.abc import Sequence
from pathlib import Path

from omnistage_runtime import hub
from omnistage_runtime.engines.base import Context
from omnistage_runtime.errors import ModelUnavailableError


def fetch(context: Context, patterns: Sequence[str]) -> Path:
    """Return the folder of the stage's model. From a hub, only files that match `patterns` are downloaded."""
    stage = context.stage
    subdir = (stage.model_subdir or "").strip("/")
    if stage.model.startswith(("/", "./", "../")):
        root = Path(stage.model)
    else:
        context.report(f"looking for {stage.model}")
        wanted = [f"{subdir}/{pattern}".lstrip("/") for pattern in patterns]
        root = hub.download(stage.model, stage.model_revision, wanted, context.report)
    if not (root / subdir).is_dir():
        cause = f"has no files in {subdir}; check model_subdir" if root.is_dir() else "is not a folder here"
        raise ModelUnavailableError(f"The model {stage.model} {cause}.")
    return root / subdir
