"""Reads a pipeline from the cluster and interprets its status, for the commands that take a NAME."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterable

from omnistage.errors import DOES_NOT_FIT, FAILED, INVALID, CommandError
from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import NAME_PATTERN, NAMESPACE_PATTERN
from omnistage_api.v1alpha1.status import PipelineStatus, Reason
from omnistage_operator import kube, observed
from omnistage_operator.controller import api_client
from omnistage_operator.rollout import effective_specs

NOT_OBSERVED = "The operator has not seen the last change yet. Is it running, and for this namespace?"

EXIT_STATUSES: dict[str, int] = {
    Reason.INVALID_SPEC: INVALID,
    Reason.WAITING_FOR_ROOM: DOES_NOT_FIT,
    Reason.NO_ROOM: DOES_NOT_FIT,
    Reason.PREEMPTED: DOES_NOT_FIT,
    Reason.QUOTA_EXCEEDED: DOES_NOT_FIT,
}
"""By the reason for which a change does not go ahead."""


@contextlib.asynccontextmanager
async def opened(
    name: str, namespace: str | None, context: str | None
) -> AsyncIterator[tuple[api_client.ApiClient, Json]]:
    """Yield a connection and the pipeline. An error of the API server becomes one of the command."""
    for given, pattern, what in (
        (name, NAME_PATTERN, "an OmniPipeline"),
        (namespace, NAMESPACE_PATTERN, "a namespace"),
    ):
        if given is not None and not re.fullmatch(pattern, given):
            raise CommandError(f"{given!r} cannot be the name of {what}.", INVALID)
    try:
        async with api_client.connect(context) as connection:
            namespace = namespace or connection.namespace
            pipeline = await connection.get("OmniPipeline", namespace, name)
            if not pipeline:
                raise CommandError(f"There is no OmniPipeline {name} in the namespace {namespace}.", INVALID)
            yield connection, pipeline
    except api_client.ApiError as error:
        raise CommandError(str(error)) from None


def is_observed(pipeline: Json) -> bool:
    """Return whether the status describes the last edit and the last restart, which raises no generation."""
    status = pipeline.get("status", {})
    described = PipelineStatus(
        observed_generation=status.get("observedGeneration"), observed_restart=status.get("observedRestart")
    )
    return not effective_specs.has_changed_since(pipeline, described)


def stale_status(pipeline: Json, pods: Iterable[Json]) -> str | None:
    """Return a sentence if the status counts on a pod that is not ready, as it does when no operator runs."""
    ready = {pod.name for pod in map(observed.ObservedPod, pods) if pod.ready}
    for listed in pipeline.get("status", {}).get("pods", []):
        if listed["ready"] and listed["name"] not in ready:
            fact = f"The status is out of date: the pod {listed['name']} is not ready."
            return f"{fact} Is the operator running, and for this namespace?"
    return None


def rejection(pipeline: Json) -> CommandError | None:
    """Return the error for a pipeline whose spec as last written is invalid or was rolled back."""
    if not is_observed(pipeline):
        return None
    name = kube.name_of(pipeline)
    accepted = kube.condition(pipeline, "Accepted")
    if accepted.get("status") == "False":
        return CommandError(f"The spec of {name} is invalid: {accepted['message']}", INVALID)
    if cause := pipeline["status"].get("rollout", {}).get("rolledBack"):
        return CommandError(f"The last change to {name} was rolled back. {cause}", FAILED)
    return None
