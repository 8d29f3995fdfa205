"""`omnistage import`: converts a vLLM-Omni deploy file to an OmniPipeline."""

import argparse
import json
import os
import sys
from pathlib import Path, PureWindowsPath

from omnistage import files
from omnistage.errors import INVALID, CommandError
from omnistage_api import catalogue, importer, yaml_io
from omnistage_api.resolution import merging


def import_(options: argparse.Namespace) -> None:
    shipped = _shipped_name(options.file)

    def convert(data: bytes) -> importer.Imported:
        return importer.convert(
            data, Path(shipped or options.file), options.model, options.pipeline, options.name
        )

    current = catalogue.current()
    if shipped:
        print(
            f"{options.file}: not here, so the one from vLLM-Omni {current.version} is used", file=sys.stderr
        )
        values = merging.with_shipped_base({"base_config": shipped})
        imported = files.parse_data(options.file, json.dumps(values).encode(), convert)
    else:
        imported = files.read(options.file, convert)
    for note in imported.notes:
        print(f"{options.file}: {note}", file=sys.stderr)
    print(yaml_io.write(imported.manifest), end="", flush=True)


def _shipped_name(argument: str) -> str | None:
    """Return the name of the vLLM-Omni deploy file to use in place of a missing file, if there is one.

    The argument must be that file's bare name, or its path under `deploy/`.
    """
    if argument == "-" or os.path.lexists(argument):
        return None
    current = catalogue.current()
    path = PureWindowsPath(argument)
    if path.name in current.files and path.parent.name in ("", "deploy"):
        return path.name
    for name in (path.name, f"{path.stem}.yaml"):
        if name in current.files:
            remedy = f"for the one that vLLM-Omni {current.version} ships, write just {name}"
            raise CommandError(f"{argument}: No such file or directory; {remedy}", INVALID)
    return None
