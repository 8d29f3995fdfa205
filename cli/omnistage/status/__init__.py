"""`omnistage status`: `gathering` asks the cluster, `report` is the JSON, and `text` lays that out."""

import argparse
import asyncio
import json

from omnistage import pipeline_status
from omnistage.status import collection, report, text


def status(options: argparse.Namespace) -> None:
    """Print the report, and then fail if the spec as last written is invalid or was rolled back."""
    found = asyncio.run(collection.gather(options.name, options.namespace, options.context))
    shown = report.of(found)
    print(json.dumps(shown, indent=2) if options.output == "json" else text.of(shown), flush=True)
    if error := pipeline_status.rejection(found.pipeline):
        raise error
