"""Finds a deploy file's pipeline. Upstream asks the checkpoint, which `import` must do without."""

import re
from collections.abc import Iterator
from pathlib import Path

from omnistage_api import catalogue, presets
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.importer import deploy_files, legacy

# Models whose names do not spell their pipeline's, as patterns over the letters and digits of a name.
_MODELS = {
    "qwen3omni.*(thinking|captioner)": "qwen3_omni_moe_thinker_only",
    "qwen3omni": "qwen3_omni_moe",
    "hunyuanimage3": "hunyuan_image_3_moe",
    "minimaxh3": "minimax_h3_disaggregated",
}


def pipeline(
    file: deploy_files.File, path: Path, model: str, asked: str | None
) -> tuple[str | None, list[Problem]]:
    """The pipeline's name, if one is found, and how it was found."""
    written = file.values.get("pipeline")
    notes = []
    chosen: str | None
    if name := asked or written:
        # A file that has a preset's name in it was written for a proposal, and brings its own sampling.
        chosen = asked or presets.upstream_name(name)
        if asked and chosen not in catalogue.names():
            remedy = "For a newer one, write it as `pipeline` in the file"
            raise ManifestError(Problem("--pipeline", f"{catalogue.no_such_pipeline(asked)} {remedy}"))
        if chosen != name:
            notes.append(Problem("pipeline", f"{name} is now called {chosen}"))
        if asked and written and not catalogue.same_pipeline(asked, written):
            notes.append(Problem("pipeline", f"dropped {written} for --pipeline {asked}"))
    else:
        chosen, clue = next(((name, clue) for name, clue in _guesses(file, path, model) if name), (None, ""))
        found = (
            f"took {chosen} from {clue}" if chosen else "nothing tells it, so the stages are the file's own"
        )
        notes.append(Problem("pipeline", f"not set; {found}. Name another with --pipeline"))
    if file.older and chosen:
        _check_stage_count(file.older, chosen)
    return chosen, notes


def _guesses(file: deploy_files.File, path: Path, model: str) -> Iterator[tuple[str | None, str]]:
    files = catalogue.current().files
    if file.older:
        yield _by_topology(file.older, model), "its stages"
    if file.shipped_base:
        yield files[file.shipped_base].pipeline, "its base_config"
    if path.name in files:
        yield files[path.name].pipeline, "the file's name"
    yield _by_name(model), "the model's name"
    yield _by_name(path.stem), "the file's name"


def _by_topology(older: legacy.Topology, model: str) -> str | None:
    """Stage names such as thinker are common, so count only with the architecture or the model's name."""
    pipelines = catalogue.current().pipelines
    named = pipelines.get(_by_name(model) or "")
    architectures = older.architectures | ({named.architecture} if named else set())
    fitting = (
        name
        for name, known in pipelines.items()
        if known.architecture in architectures
        and [stage.model_stage.lower() for stage in known.stages] == [each.lower() for each in older.stages]
    )
    return next(fitting, None)


def _by_name(text: str) -> str | None:
    words = re.findall(r"[a-z0-9]+", text.lower()[-512:])
    tails = ["".join(words[start:]) for start in range(len(words))]
    spelt = {name.lower().replace("_", ""): name for name in catalogue.current().pipelines}
    patterns = {key: spelt[key] for key in sorted(spelt, key=len, reverse=True)} | _MODELS
    return next((name for key, name in patterns.items() if any(re.match(key, tail) for tail in tails)), None)


def _check_stage_count(older: legacy.Topology, name: str) -> None:
    """Such a file listed every stage that ran, so a pipeline with others is another model."""
    known = catalogue.current().pipelines.get(presets.upstream_name(name))
    if known and len(known.stages) != len(older.stages):
        counts = f"lists {len(older.stages)}, but {name} has {len(known.stages)} stages"
        raise ManifestError(Problem("stage_args", f"{counts}; name the right one with --pipeline"))
