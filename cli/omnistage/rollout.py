"""`omnistage rollout status`: waits until a pipeline serves its latest spec."""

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
    """Why a rollout is not complete yet."""

    message: str
    exit_code: int = FAILED
    """The command's exit code if it times out in this state."""


def status(options: argparse.Namespace) -> None:
    asyncio.run(_wait(options.name, options.namespace, options.context, options.timeout))
    print(f"{options.name} is serving its latest spec.")


async def _wait(name: str, namespace: str | None, context: str | None, timeout_seconds: int | None) -> None:
    """Print each new state, and return once the rollout is complete."""
    deadline = math.inf if timeout_seconds is None else time.monotonic() + timeout_seconds
    async with pipeline_status.connect(name, namespace, context) as (connection, pipeline):
        pending = await _check_rollout(connection, pipeline)
        last_printed = None
        while pending:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                message = f"{name} is not up to date after {timeout_seconds} s. {pending.message}"
                raise CommandError(message, pending.exit_code)
            if pending != last_printed:
                print(f"Waiting for {name}. {pending.message}", flush=True)
                last_printed = pending
            await asyncio.sleep(min(POLL_SECONDS, remaining))
            pending = await _poll(connection, pipeline["metadata"]["namespace"], name)


async def _poll(connection: api_client.ApiClient, namespace: str, name: str) -> _Pending | None:
    """Read the pipeline again, and check its rollout.

    A rollout can take an hour, so a restart of the API server does not end the wait.
    """
    try:
        pipeline = await connection.get("OmniPipeline", namespace, name)
        if not pipeline:
            raise CommandError(f"{name} was deleted.")
        return await _check_rollout(connection, pipeline)
    except api_client.ApiError as error:
        if 400 <= error.status < 500 and error.status != 429:
            raise
        return _Pending(f"Its status cannot be read: {error}")


async def _check_rollout(connection: api_client.ApiClient, pipeline: Json) -> _Pending | None:
    """Return what the rollout waits for, or None if it is complete. Raise if waiting cannot help."""
    return _check_conditions(pipeline) or await _check_pods(connection, pipeline)


def _check_conditions(pipeline: Json) -> _Pending | None:
    name = kube.name_of(pipeline)
    if kube.is_terminating(pipeline):
        raise CommandError(f"{name} is being deleted.")
    if not pipeline_status.is_observed(pipeline):
        return _Pending(pipeline_status.NOT_OBSERVED)
    pipeline_status.raise_if_rejected(pipeline)
    condition = kube.condition(pipeline, "UpToDate")
    if not condition:
        return _Pending("Its status has no condition UpToDate. Is the operator older than this command?")
    if condition["status"] == "True":
        return None
    reason = condition["reason"]
    if reason == Reason.SUSPENDED:
        raise CommandError(f"{name} does not serve. {condition['message']}")
    return _Pending(f"{reason}: {condition['message']}", pipeline_status.EXIT_CODES.get(reason, FAILED))


async def _check_pods(connection: api_client.ApiClient, pipeline: Json) -> _Pending | None:
    """Compare the status with the pods. If the user may not list pods, the status is trusted."""
    namespace = pipeline["metadata"]["namespace"]
    selector = names.selector(names.labels(kube.name_of(pipeline)))
    try:
        pods = [pod async for pod in connection.list_objects("Pod", namespace, labelSelector=selector)]
    except api_client.ApiError as error:
        if error.status == 403:
            return None
        raise
    message = pipeline_status.stale_status_message(pipeline, pods)
    return _Pending(message) if message else None
