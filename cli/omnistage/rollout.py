"""`omnistage rollout status`: waits until a pipeline's spec as last written serves."""

import argparse
import asyncio
import math
import time
from typing import NamedTuple

from omnistage import pipeline_status
from omnistage.errors import FAILED, CommandError
from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube, names
from omnistage_operator.controller import api_client

POLL_SECONDS = 1.0


class _Pending(NamedTuple):
    message: str
    exit_status: int = FAILED
    """The command's, if the time runs out in this state."""


def status(options: argparse.Namespace) -> None:
    asyncio.run(_wait(options))
    print(f"{options.name} serves its spec as last written.")


async def _wait(options: argparse.Namespace) -> None:
    """Print each new state, and return once the pipeline is up to date."""
    deadline = math.inf if options.timeout is None else time.monotonic() + options.timeout
    async with pipeline_status.opened(options.name, options.namespace, options.context) as (
        connection,
        pipeline,
    ):
        pending = _pending(pipeline) or await _stale(connection, pipeline)
        printed = None
        while pending:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                late = f"{options.name} is not up to date after {options.timeout} s."
                raise CommandError(f"{late} {pending.message}", pending.exit_status)
            if pending != printed:
                print(f"Waiting for {options.name}. {pending.message}", flush=True)
                printed = pending
            await asyncio.sleep(min(POLL_SECONDS, remaining))
            pending = await _poll(connection, pipeline["metadata"]["namespace"], options.name)


async def _poll(connection: api_client.ApiClient, namespace: str, name: str) -> _Pending | None:
    """A rollout can take an hour, so a restart of the API server does not end the wait."""
    try:
        pipeline = await connection.get("OmniPipeline", namespace, name)
        if not pipeline:
            raise CommandError(f"{name} was deleted.")
        return _pending(pipeline) or await _stale(connection, pipeline)
    except api_client.ApiError as error:
        if 400 <= error.status < 500 and error.status != 429:
            raise
        return _Pending(f"Its status cannot be read: {error}")


async def _stale(connection: api_client.ApiClient, pipeline: Json) -> _Pending | None:
    """Check the status against the pods. For a user who may not list them, the status has to do."""
    namespace = pipeline["metadata"]["namespace"]
    selector = names.selector(names.labels(kube.name_of(pipeline)))
    try:
        pods = [pod async for pod in connection.list_objects("Pod", namespace, labelSelector=selector)]
    except api_client.ApiError as error:
        if error.status == 403:
            return None
        raise
    message = pipeline_status.stale_status(pipeline, pods)
    return _Pending(message) if message else None


def _pending(pipeline: Json) -> _Pending | None:
    """Return what the pipeline waits for, or None if it is up to date. Raise if waiting cannot help."""
    name = kube.name_of(pipeline)
    if kube.is_terminating(pipeline):
        raise CommandError(f"{name} is being deleted.")
    if not pipeline_status.is_observed(pipeline):
        return _Pending(pipeline_status.NOT_OBSERVED)
    if error := pipeline_status.rejection(pipeline):
        raise error
    condition = kube.condition(pipeline, "UpToDate")
    if not condition:
        return _Pending("Its status has no condition UpToDate. Is the operator older than this command?")
    if condition["status"] == "True":
        return None
    reason = condition["reason"]
    if reason == Reason.SUSPENDED:
        raise CommandError(f"{name} does not serve. {condition['message']}")
    return _Pending(f"{reason}: {condition['message']}", pipeline_status.EXIT_STATUSES.get(reason, FAILED))
