"""`omnistage catalog`: lists the pipelines and deploy files that vLLM-Omni ships."""

import argparse
import json
import sys

from omnistage import tables
from omnistage.errors import INVALID, CommandError
from omnistage_api import Json, catalogue, errors, presets


def catalog(options: argparse.Namespace) -> None:
    version = catalogue.current().version
    entries = [_entry(name) for name in _chosen_names(options.pipeline)]
    if options.output == "json":
        print(json.dumps({"source": "vllm-omni", "version": version, "pipelines": entries}, indent=2))
        return
    table = _file_table(entries) if options.files else _pipeline_table(entries)
    print("\n".join(table))
    print(f"From vLLM-Omni {version}.", file=sys.stderr)


def _chosen_names(requested: str | None) -> list[str]:
    names = list(catalogue.names())
    if not requested:
        return names
    if requested not in names:
        remedy = errors.did_you_mean(requested, names) or "run `omnistage catalog` for the list"
        raise CommandError(f"The catalogue has no pipeline {requested!r}; {remedy}", INVALID)
    return [requested]


def _entry(name: str) -> Json:
    """Return what `-o json` prints for one pipeline or preset."""
    current = catalogue.current()
    pipeline = current.pipelines[presets.vllm_omni_name(name)]
    files = [key for key, file in current.files.items() if catalogue.same_pipeline(file.pipeline, name)]
    entry: Json = {
        "name": name,
        "deploy": pipeline.deploy,
        "files": files,
        "stages": [stage.model_dump(exclude_defaults=True) for stage in pipeline.stages],
    }
    if name in presets.ALL:
        entry["presetOf"] = presets.vllm_omni_name(name)
        entry["values"] = presets.values(name)
    return entry


def _file_table(entries: list[Json]) -> list[str]:
    files = catalogue.current().files
    names = sorted({name for entry in entries for name in entry["files"]})
    return tables.lines(["FILE", "PIPELINE"], [[name, files[name].pipeline] for name in names])


def _pipeline_table(entries: list[Json]) -> list[str]:
    rows = []
    for entry in entries:
        stages = entry["stages"]
        outputs = dict.fromkeys(
            stage["final_output_type"] for stage in stages if "final_output_type" in stage
        )
        chain = " > ".join(stage["model_stage"] for stage in stages)
        rows.append([entry["name"], entry["deploy"] or "-", ",".join(outputs), chain])
    return tables.lines(["PIPELINE", "DEPLOY FILE", "OUTPUTS", "STAGES"], rows)
