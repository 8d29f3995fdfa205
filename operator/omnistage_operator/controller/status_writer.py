"""Writes the status of a pipeline and of its stages, and posts what has changed in it as events."""

from omnistage_api import Json
from omnistage_api.v1alpha1.status import PipelineStatus, Reason
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.children import ChildClient
from omnistage_operator.controller.events import EventRecorder
from omnistage_operator.status import reports


async def write(children: ChildClient, pipeline: Json, before: PipelineStatus, after: PipelineStatus) -> None:
    """Write each status that has changed."""
    await _write_if_changed(children.api, pipeline, after.wire())
    await _post_changes(children.events, before, after)
    for stage in children.observed.of_kind("OmniStage"):
        try:
            await _write_if_changed(
                children.api, stage, reports.stage_status(stage, children.observed).wire()
            )
        except ApiError as error:
            # This reconcile may have deleted it.
            if error.status not in (404, 409):
                raise


async def _write_if_changed(api: ApiClient, owner: Json, status: Json) -> None:
    if owner.get("status") == status:
        return
    metadata = {key: owner["metadata"][key] for key in ("name", "namespace", "uid")}
    body = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "metadata": metadata, "status": status}
    await api.apply(body, "/status")


async def _post_changes(events: EventRecorder, before: PipelineStatus, after: PipelineStatus) -> None:
    old_reasons = {condition.type: condition.reason for condition in before.conditions}
    for condition in after.conditions:
        is_notable = condition.status == "True" or condition.reason == Reason.SUSPENDED
        if not is_notable or condition.reason == old_reasons.get(condition.type):
            continue
        if condition.type == "Ready":
            await events.normal(condition.reason, condition.message)
        elif condition.type == "Degraded" and not (after.preemption and condition.reason == Reason.PREEMPTED):
            await events.warning(condition.reason, condition.message)

    if after.preemption and after.preemption.time != (before.preemption and before.preemption.time):
        await events.warning(Reason.PREEMPTED, after.preemption.message)

    old_failures = {(failure.uid, failure.time, failure.message) for failure in before.failures}
    for failure in after.failures:
        if (failure.uid, failure.time, failure.message) not in old_failures:
            message = f"The cell {failure.cell} failed on {failure.node}. {failure.message}"
            await events.warning(Reason.CELL_FAILED, message)

    for warning in after.warnings:
        if warning not in before.warnings:
            await events.warning(Reason.DOUBTFUL, warning)
