"""The `omnistage status` command."""

import argparse
import asyncio
import json

from omnistage import pipeline_status
from omnistage.status import collection, report, text


def status(options: argparse.Namespace) -> None:
    """Print the report, and then fail if the latest spec is invalid or was rolled back."""
    snapshot = asyncio.run(collection.collect(options.name, options.namespace, options.context))
    content = report.build(snapshot)
    print(json.dumps(content, indent=2) if options.output == "json" else text.render(content), flush=True)
    pipeline_status.raise_if_rejected(snapshot.pipeline)
