"""`omnistage import` and `omnistage catalog`."""

import argparse
import json
import os
import sys
from pathlib import Path, PureWindowsPath

from omnistage import files
from omnistage.failures import INVALID, CommandError
from omnistage_api import Json, catalogue, errors, importer, presets, yaml_io
from omnistage_api.resolution import merging


def import_(options: argparse.Namespace) -> None:
    shipped = _shipped_name(options.file)

    def convert(data: bytes) -> importer.Imported:
        return importer.convert(
            data, Path(shipped or options.file), options.model, options.pipeline, options.name
        )

    known = catalogue.current()
    if shipped:
        print(f"{options.file}: not here, so the one from vLLM-Omni {known.version} is used", file=sys.stderr)
        values = merging.with_shipped_base({"base_config": shipped})
        imported = files.parsed(options.file, json.dumps(values).encode(), convert)
    else:
        imported = files.read(options.file, convert)
    for note in imported.notes:
        print(f"{options.file}: {note}", file=sys.stderr)
    print(yaml_io.write(imported.manifest), end="", flush=True)


def _shipped_name(argument: str) -> str | None:
    """Return the shipped file that a missing one stands for: by its bare name, or under `deploy/`."""
    if argument == "-" or os.path.lexists(argument):
        return None
    known = catalogue.current()
    path = PureWindowsPath(argument)
    if path.name in known.files and path.parent.name in ("", "deploy"):
        return path.name
    for name in (path.name, f"{path.stem}.yaml"):
        if name in known.files:
            remedy = f"for the one that vLLM-Omni {known.version} ships, write just {name}"
            raise CommandError(f"{argument}: No such file or directory; {remedy}", INVALID)
    return None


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
