"""`omnistage restart`: requests a new revision of the same spec, and reports whether its rollout began."""

import argparse
import asyncio
from datetime import UTC, datetime

from omnistage import pipeline_status
from omnistage.errors import INVALID, CommandError
from omnistage_api import Json
from omnistage_operator import kube, names

TIMEOUT_SECONDS = 20
_POLL_SECONDS = 0.25


def restart(options: argparse.Namespace) -> int:
    """Request the restart, and return once the status describes it.

    A `kubectl wait` that runs next therefore sees the conditions of the new rollout.
    """
    pipeline = asyncio.run(_request_restart(options.name, options.namespace, options.context))
    progressing = kube.condition(pipeline, "Progressing")
    if progressing["status"] == "True":
        print(f"{options.name} is restarting. {progressing['message']}")
    else:
        print(f"{options.name} is marked for a restart, which has not begun. {progressing['message']}")
    return pipeline_status.EXIT_CODES.get(progressing["reason"], 0)


async def _request_restart(name: str, namespace: str | None, context: str | None) -> Json:
    """Set the restart annotation, and return the pipeline once the operator has seen it."""
    async with pipeline_status.connect(name, namespace, context) as (connection, pipeline):
        if message := pipeline_status.validation_message(pipeline):
            raise CommandError(f"{name} is not restarted, as its spec is invalid: {message}", INVALID)
        timestamp = datetime.now(UTC).isoformat()
        await connection.patch(pipeline, {"metadata": {"annotations": {names.RESTART: timestamp}}})
        for _ in range(int(TIMEOUT_SECONDS / _POLL_SECONDS)):
            await asyncio.sleep(_POLL_SECONDS)
            latest = await connection.get("OmniPipeline", pipeline["metadata"]["namespace"], name)
            if latest and latest.get("status", {}).get("observedRestart") == timestamp:
                return latest
    raise CommandError(f"{name} is marked for a restart. {pipeline_status.NOT_OBSERVED}")
