"""Reads a pipeline from the cluster and interprets its status, for the commands that take a NAME."""

import contextlib
from collections.abc import AsyncIterator, Iterable

from omnistage.errors import DOES_NOT_FIT, FAILED, INVALID, CommandError, check_name
from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import NAME_PATTERN, NAMESPACE_PATTERN
from omnistage_api.v1alpha1.status import PipelineStatus, Reason
from omnistage_operator import kube, observed
from omnistage_operator.controller import api_client
from omnistage_operator.rollout import effective_specs

_IS_OPERATOR_RUNNING = "Is the operator running, and does it watch this namespace?"
NOT_OBSERVED = f"The operator has not seen the last change yet. {_IS_OPERATOR_RUNNING}"

EXIT_CODES: dict[str, int] = {
    Reason.INVALID_SPEC: INVALID,
    Reason.WAITING_FOR_ROOM: DOES_NOT_FIT,
    Reason.NO_ROOM: DOES_NOT_FIT,
    Reason.PREEMPTED: DOES_NOT_FIT,
    Reason.QUOTA_EXCEEDED: DOES_NOT_FIT,
}
"""The exit code for each reason that blocks a change."""


@contextlib.asynccontextmanager
async def connect(
    name: str, namespace: str | None, context: str | None
) -> AsyncIterator[tuple[api_client.ApiClient, Json]]:
    """Yield a connection to the cluster and the named pipeline. An `ApiError` becomes a `CommandError`."""
    check_name(name, NAME_PATTERN, "an OmniPipeline")
    check_name(namespace, NAMESPACE_PATTERN, "a namespace")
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
    """Return whether the status describes the last edit and the last restart.

    A restart is an annotation, so it does not raise the generation.
    """
    status = pipeline.get("status", {})
    described = PipelineStatus(
        observed_generation=status.get("observedGeneration"), observed_restart=status.get("observedRestart")
    )
    return not effective_specs.has_changed_since(pipeline, described)


def stale_status_message(pipeline: Json, pods: Iterable[Json]) -> str | None:
    """Return a message if the status lists a pod as ready, but the pod is not ready.

    This happens when no operator is running.
    """
    ready = {pod.name for pod in map(observed.ObservedPod, pods) if pod.ready}
    for listed in pipeline.get("status", {}).get("pods", []):
        if listed["ready"] and listed["name"] not in ready:
            return f"The status is out of date: the pod {listed['name']} is not ready. {_IS_OPERATOR_RUNNING}"
    return None


def validation_message(pipeline: Json) -> str | None:
    """Return why the operator found the latest spec invalid, or None if the operator has not rejected it."""
    accepted = kube.condition(pipeline, "Accepted")
    if accepted.get("status") == "False" and is_observed(pipeline):
        return str(accepted["message"])
    return None


def raise_if_rejected(pipeline: Json) -> None:
    """Raise a `CommandError` if the latest spec is invalid or was rolled back."""
    name = kube.name_of(pipeline)
    if message := validation_message(pipeline):
        raise CommandError(f"The spec of {name} is invalid: {message}", INVALID)
    rollback_cause = pipeline.get("status", {}).get("rollout", {}).get("rolledBack")
    if rollback_cause and is_observed(pipeline):
        raise CommandError(f"The last change to {name} was rolled back. {rollback_cause}", FAILED)
