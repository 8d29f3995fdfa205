"""`omnistage restart`: asks for a new revision of the same spec, and says what the operator makes of that."""

import argparse
import asyncio
from datetime import UTC, datetime

from omnistage import pipeline_status
from omnistage.errors import INVALID, CommandError
from omnistage_api import Json
from omnistage_operator import kube, names

PATIENCE_SECONDS = 20
_POLL_SECONDS = 0.25


def restart(options: argparse.Namespace) -> int:
    """It succeeds only once the status describes the restart, so that `kubectl wait` can follow it."""
    body = asyncio.run(_restart(options.name, options.namespace, options.context))
    progress = kube.condition(body, "Progressing")
    head = (
        "is restarting." if progress["status"] == "True" else "is marked for a restart, which has not begun."
    )
    print(f"{options.name} {head} {progress['message']}")
    return pipeline_status.EXIT_STATUSES.get(progress["reason"], 0)


async def _restart(name: str, namespace: str | None, context: str | None) -> Json:
    """Return the pipeline, once its status describes the restart."""
    async with pipeline_status.opened(name, namespace, context) as (cluster, body):
        accepted = kube.condition(body, "Accepted")
        if accepted.get("status") == "False" and pipeline_status.is_observed(body):
            message = f"{name} is not restarted, as its spec is invalid: {accepted['message']}"
            raise CommandError(message, INVALID)
        stamp = datetime.now(UTC).isoformat()
        await cluster.patch(body, {"metadata": {"annotations": {names.RESTART: stamp}}})
        for _ in range(int(PATIENCE_SECONDS / _POLL_SECONDS)):
            await asyncio.sleep(_POLL_SECONDS)
            answer = await cluster.get("OmniPipeline", body["metadata"]["namespace"], name)
            if answer and answer.get("status", {}).get("observedRestart") == stamp:
                return answer
    raise CommandError(f"{name} is marked for a restart. {pipeline_status.NOT_OBSERVED}")
