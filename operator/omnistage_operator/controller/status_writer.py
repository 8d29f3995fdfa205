"""Writes the status of a pipeline and its stages, and posts what is new in it as events."""

from collections.abc import Iterator

from omnistage_api import Json
from omnistage_api.v1alpha1.status import PipelineStatus, Reason
from omnistage_operator.controller.api_client import ApiError
from omnistage_operator.controller.children import ChildClient
from omnistage_operator.status import reports


async def publish(children: ChildClient, body: Json, before: PipelineStatus, after: PipelineStatus) -> None:
    await children.write_status(body, after.wire())
    for reason, message, warning in _news(before, after):
        await children.post_event(reason, message, warning)
    for stage in children.observed.of_kind("OmniStage"):
        try:
            await children.write_status(stage, reports.stage_status(stage, children.observed).wire())
        except ApiError as error:
            # This very pass may have retired it.
            if error.status not in (404, 409):
                raise


def _news(before: PipelineStatus, after: PipelineStatus) -> Iterator[tuple[str, str, bool]]:
    was = {each.type: each.reason for each in before.conditions}
    for each in after.conditions:
        holds = each.status == "True" or each.reason == Reason.SUSPENDED
        if holds and each.type in ("Ready", "Degraded") and each.reason != was.get(each.type):
            yield each.reason, each.message, each.type == "Degraded"
    told = {(each.uid, each.time, each.message) for each in before.failures}
    for failure in after.failures:
        if (failure.uid, failure.time, failure.message) not in told:
            yield (
                Reason.CELL_FAILED,
                f"The cell {failure.cell} failed on {failure.node}. {failure.message}",
                True,
            )
    yield from ((Reason.DOUBTFUL, each, True) for each in after.warnings if each not in before.warnings)
