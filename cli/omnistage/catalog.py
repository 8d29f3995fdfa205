import argparse
import json
import sys

from omnistage.errors import INVALID, CommandError
from omnistage_api import Json, catalogue, errors, presets


def catalog(options: argparse.Namespace) -> None:
    known, pipelines = catalogue.current(), catalogue.names()
    if options.pipeline and options.pipeline not in pipelines:
        remedy = errors.did_you_mean(options.pipeline, pipelines) or "run it with no name for the list"
        raise CommandError(f"The catalogue has no pipeline {options.pipeline!r}; {remedy}", INVALID)
    entries = [_entry(name) for name in ([options.pipeline] if options.pipeline else pipelines)]
    if options.output == "json":
        print(json.dumps({"source": "vllm-omni", "version": known.version, "pipelines": entries}, indent=2))
        return
    if options.files:
        names = sorted({file for entry in entries for file in entry["files"]})
        rows = [["FILE", "PIPELINE"], *([name, known.files[name].pipeline] for name in names)]
    else:
        rows = [["PIPELINE", "DEPLOY FILE", "OUTPUTS", "STAGES"], *map(_row, entries)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
    print(f"From vLLM-Omni {known.version}.", file=sys.stderr)


def _entry(name: str) -> Json:
    known = catalogue.current()
    pipeline = known.pipelines[presets.upstream_name(name)]
    preset = {"presetOf": presets.upstream_name(name), "values": presets.values(name)}
    return {
        "name": name,
        "deploy": pipeline.deploy,
        "files": [file for file, each in known.files.items() if catalogue.same_pipeline(each.pipeline, name)],
        "stages": [stage.model_dump(exclude_defaults=True) for stage in pipeline.stages],
    } | (preset if name in presets.ALL else {})


def _row(entry: Json) -> list[str]:
    outputs = dict.fromkeys(
        stage["final_output_type"] for stage in entry["stages"] if "final_output_type" in stage
    )
    chain = " > ".join(stage["model_stage"] for stage in entry["stages"])
    return [entry["name"], entry["deploy"] or "-", ",".join(outputs), chain]
