"""A diffusers checkpoint: its index, and only those files of its components that a stage needs."""

import json
from collections.abc import Collection
from pathlib import Path

from omnistage_api import Json
from omnistage_runtime.engines import weights
from omnistage_runtime.engines.base import Context
from omnistage_runtime.errors import ModelUnavailableError

# In diffusers' order of preference.
_INDEXES = ("modular_model_index.json", "model_index.json")
# Repositories often hold the same weights again, in other precisions and formats.
_FILES = (
    *("*.json", "*.txt", "*.model", "*.jinja"),
    *("*model.safetensors", "*model-?????-of-?????.safetensors"),
)


class DiffusersCheckpoint:
    def __init__(self, context: Context) -> None:
        self._context, self.name = context, context.stage.model
        self.root = weights.fetch(context, _INDEXES)
        file = next((self.root / name for name in _INDEXES if (self.root / name).is_file()), None)
        if not file:
            raise ModelUnavailableError(f"The model {self.name} has no model_index.json, as diffusers needs.")
        self.is_modular = file.name == _INDEXES[0]
        try:
            self.index: Json = json.loads(file.read_bytes())
            self.pipeline_name = str(self.index["_class_name"])
        except (ValueError, LookupError, TypeError) as error:
            raise ModelUnavailableError(
                f"In the model {self.name}, {file.name} is damaged: {error}."
            ) from None

    def components(self) -> list[str]:
        listed = {name: entry for name, entry in self.index.items() if isinstance(entry, list)}
        return [name for name, entry in listed.items() if not name.startswith("_") and any(entry)]

    def folder(self, component: str) -> Path:
        return self.root / self._subfolder(component)

    def fetch(self, whole: Collection[str], configs: Collection[str] = ()) -> None:
        """Of the components in `configs`, no weights are needed."""
        patterns = [f"{self._subfolder(name)}/{file}" for name in whole for file in _FILES]
        patterns += [f"{self._subfolder(name)}/*config.json" for name in configs]
        self.root = weights.fetch(self._context, [*_INDEXES, *patterns])
        for name in (*whole, *configs):
            if not self.folder(name).is_dir():
                raise ModelUnavailableError(f"The model {self.name} has no folder {self._subfolder(name)}.")

    def _subfolder(self, component: str) -> str:
        """A modular index also names a repository, but only the manifest chooses what a pod loads."""
        entry = self.index.get(component) or []
        return (entry[2].get("subfolder") if len(entry) > 2 else None) or component
