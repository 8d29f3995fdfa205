"""The files of a diffusers checkpoint. A stage downloads only those that its parts need."""

import json
from collections.abc import Collection
from pathlib import Path

from omnistage_api import Json
from omnistage_runtime.engines import weights
from omnistage_runtime.engines.base import Context
from omnistage_runtime.errors import ModelUnavailableError

# In diffusers' order of preference.
_INDEXES = ("modular_model_index.json", "model_index.json")
# These patterns skip the copies of the weights in other precisions and formats, which many repositories have.
_FILES = (
    *("*.json", "*.txt", "*.model", "*.jinja"),
    *("*model.safetensors", "*model-?????-of-?????.safetensors"),
)


class DiffusersCheckpoint:
    """A checkpoint's index, and the folders of its components."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.name = context.stage.model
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
        """Return the names of the components that the index lists and does not set to null."""
        listed = {name: entry for name, entry in self.index.items() if isinstance(entry, list)}
        return [name for name, entry in listed.items() if not name.startswith("_") and any(entry)]

    def folder(self, component: str) -> Path:
        return self.root / self._subfolder(component)

    def fetch(self, with_weights: Collection[str], config_only: Collection[str] = ()) -> None:
        """Download some components completely, and only the configs of others."""
        patterns = [f"{self._subfolder(name)}/{file}" for name in with_weights for file in _FILES]
        patterns += [f"{self._subfolder(name)}/*config.json" for name in config_only]
        self.root = weights.fetch(self._context, [*_INDEXES, *patterns])
        for name in (*with_weights, *config_only):
            if not self.folder(name).is_dir():
                raise ModelUnavailableError(f"The model {self.name} has no folder {self._subfolder(name)}.")

    def _subfolder(self, component: str) -> str:
        # A modular index also names a repository. It is ignored: the manifest chooses what is loaded.
        entry = self.index.get(component) or []
        loading_spec = entry[2] if len(entry) > 2 else {}
        return loading_spec.get("subfolder") or component
