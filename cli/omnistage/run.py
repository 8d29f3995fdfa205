"""`omnistage run`: serves a pipeline as local processes until it is interrupted."""

import argparse
import asyncio
import sys
from pathlib import Path

from omnistage import files, local_pipeline
from omnistage.errors import INVALID, CommandError
from omnistage_api.resolved import resolve
from omnistage_runtime.errors import StartError
from omnistage_runtime.gateway.common.api_keys import ApiKeys


def run(options: argparse.Namespace) -> None:
    pipeline = files.single_pipeline(options)
    name = resolve(pipeline.spec).graph.served_model_name

    async def wait_for_interrupt(url: str) -> None:
        print(f"Serving the model {name!r} at {url}", flush=True)
        print(f"Try it in a browser at {url.removesuffix('v1')}", flush=True)
        try:
            await asyncio.Future()
        finally:
            print("Stopping once open requests have ended. Ctrl-C stops at once.", flush=True)

    if pipeline.spec.gateway.api_key_secret and not options.api_keys:
        print("Warning: `run` reads no Secret, so it asks for no key without --api-keys.", file=sys.stderr)
    keys = _load_api_keys(options.api_keys) if options.api_keys else None
    local_pipeline.serve(pipeline, options, options.port, wait_for_interrupt, keys=keys)


def _load_api_keys(path: Path) -> ApiKeys:
    try:
        return ApiKeys(path)
    except StartError as error:
        raise CommandError(str(error), INVALID) from None
