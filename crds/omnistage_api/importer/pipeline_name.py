"""Finds which pipeline a deploy file is for.

vLLM-Omni reads that from the checkpoint, but the importer has no checkpoint.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from omnistage_api import catalogue, presets
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.importer import deploy_files, legacy

# Models whose names do not contain their pipeline's name, as patterns over the letters and digits of a name.
_MODELS = {
    "qwen3omni.*(thinking|captioner)": "qwen3_omni_moe_thinker_only",
    "qwen3omni": "qwen3_omni_moe",
    "hunyuanimage3": "hunyuan_image_3_moe",
    "minimaxh3": "minimax_h3_disaggregated",
}


def find(
    file: deploy_files.FlattenedFile, path: Path, model: str, requested: str | None
) -> tuple[str | None, list[Problem]]:
    """Return the pipeline's name, if one is found, and notes on how it was chosen.

    `requested` is the flag `--pipeline`.
    """
    written = file.values.get("pipeline")
    notes = []
    chosen: str | None = None
    if name := requested or written:
        # A file that names a preset has its own sampling parameters, so it gets the plain pipeline of that
        # preset. Such files were written for a proposal to vLLM-Omni.
        chosen = requested or presets.vllm_omni_name(name)
        if requested and chosen not in catalogue.names():
            remedy = "For a newer one, write it as `pipeline` in the file"
            raise ManifestError(Problem("--pipeline", f"{catalogue.no_such_pipeline(requested)} {remedy}"))
        if chosen != name:
            notes.append(Problem("pipeline", f"{name} is now called {chosen}"))
        if requested and written and not catalogue.same_pipeline(requested, written):
            notes.append(Problem("pipeline", f"dropped {written} for --pipeline {requested}"))
    else:
        outcome = "it could not be inferred, so the stages are taken from the file"
        for chosen, clue in _guesses(file, path, model):
            if chosen:
                outcome = f"took {chosen} from {clue}"
                break
        notes.append(Problem("pipeline", f"not set; {outcome}. Name another with --pipeline"))
    if file.legacy_topology and chosen:
        _check_stage_count(file.legacy_topology, chosen)
    return chosen, notes


def _guesses(file: deploy_files.FlattenedFile, path: Path, model: str) -> Iterator[tuple[str | None, str]]:
    """Yield what each clue suggests, with the clue's description. The most reliable comes first."""
    files = catalogue.current().files
    if file.legacy_topology:
        yield _by_topology(file.legacy_topology, model), "its stages"
    if file.shipped_base:
        yield files[file.shipped_base].pipeline, "its base_config"
    if path.name in files:
        yield files[path.name].pipeline, "the file's name"
    yield _by_name(model), "the model's name"
    yield _by_name(path.stem), "the file's name"


def _by_topology(topology: legacy.LegacyTopology, model: str) -> str | None:
    """Return the pipeline that has the same stage names and the same architecture, if there is one.

    Stage names such as thinker are common, so they are not enough. The architecture comes from the file or
    from the model's name.
    """
    pipelines = catalogue.current().pipelines
    named = pipelines.get(_by_name(model) or "")
    architectures = topology.architectures | ({named.architecture} if named else set())
    stage_names = [name.lower() for name in topology.stages]
    fitting = (
        name
        for name, known in pipelines.items()
        if known.architecture in architectures
        and [stage.model_stage.lower() for stage in known.stages] == stage_names
    )
    return next(fitting, None)


def _by_name(text: str) -> str | None:
    """Return the pipeline whose name is in the text, starting at a word. Longer names are tried first."""
    words = re.findall(r"[a-z0-9]+", text.lower()[-512:])
    suffixes = ["".join(words[start:]) for start in range(len(words))]
    by_compact_name = {name.lower().replace("_", ""): name for name in catalogue.current().pipelines}
    patterns = {key: by_compact_name[key] for key in sorted(by_compact_name, key=len, reverse=True)} | _MODELS
    return next(
        (name for key, name in patterns.items() if any(re.match(key, suffix) for suffix in suffixes)), None
    )


def _check_stage_count(topology: legacy.LegacyTopology, name: str) -> None:
    """Raise a `ManifestError` if the pipeline has a different number of stages than the file.

    A `stage_args` file lists every stage that runs, so such a pipeline is another model.
    """
    known = catalogue.current().pipelines.get(presets.vllm_omni_name(name))
    if known and len(known.stages) != len(topology.stages):
        counts = f"lists {len(topology.stages)}, but {name} has {len(known.stages)} stages"
        raise ManifestError(Problem("stage_args", f"{counts}; name the right one with --pipeline"))
