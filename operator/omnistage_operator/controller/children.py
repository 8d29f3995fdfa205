"""Observes and writes one pipeline's children. A write that would change nothing is not sent."""

from datetime import datetime

from omnistage_api import GROUP, VERSION, Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import issues, kube, names
from omnistage_operator.capacity import amounts, usage
from omnistage_operator.controller import snapshots
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.events import EventRecorder
from omnistage_operator.controller.snapshots import ReconcileSnapshot
from omnistage_operator.health import startup
from omnistage_operator.issues import Issue
from omnistage_operator.observed import ObservedState
from omnistage_operator.podspec import common

_CHARGED_TWICE = Issue(
    Reason.CREATE_REFUSED,
    "Kueue's webhook would queue the stage pods again, though their Workload is admitted. Add "
    f"OmniStage.{VERSION}.{GROUP} to integrations.externalFrameworks in Kueue's configuration.",
)


class ChildRejectedError(Exception):
    """A child cannot be written, and an immediate retry would not help."""

    def __init__(self, issue: Issue) -> None:
        super().__init__(issue.message)
        self.issue = issue


class ChildClient:
    """The reads and writes of one pipeline's children, in one reconcile."""

    def __init__(self, api: ApiClient, pipeline: Json, now: datetime) -> None:
        self.api = api
        self.events = EventRecorder(api, pipeline, now)
        self.observed = ObservedState()
        self._pipeline = pipeline
        self._namespace = pipeline["metadata"]["namespace"]

    async def observe(self, snapshot: ReconcileSnapshot, served_revision: str | None) -> None:
        """Set `observed` from a snapshot. This sends requests only if a pod has no container yet."""
        failure_events = await self._failure_events(snapshot.children)
        self.observed = ObservedState(
            snapshot.children, served_revision, failure_events, snapshot.other_policies
        )

    async def observe_again(self) -> None:
        """Set `observed` from the API server, which has the effects of this reconcile's writes."""
        snapshot = await snapshots.read_children(self.api, self._pipeline)
        await self.observe(snapshot, self.observed.served_revision)

    async def ensure(self, body: Json) -> Json:
        """Create or update a child with server-side apply, and return it.

        Raise ChildRejectedError if the API server rejects it, or if another's object has its name.
        """
        kind = body["kind"]
        name = kube.name_of(body)
        existing = self.observed.find(kind, name)
        if kind == "OmniStage" and (queue := kube.label(self._pipeline, names.QUEUE)):
            # Kueue's webhook leaves a pod alone if its owner has a queue.
            body = common.merge_layers([body, {"metadata": {"labels": {names.QUEUE: queue}}}])
        # The comparison finds edits by others, and the hash finds fields that must be removed.
        body = common.merge_layers([body, {"metadata": {"annotations": {names.APPLIED: names.digest(body)}}}])
        if existing and (kube.is_terminating(existing) or _is_up_to_date(existing, body)):
            return existing
        if existing and existing.get("immutable"):
            body["data"] = existing["data"]
        if existing and kind == "OmniStage":
            # Someone may be scaling it at this moment.
            body["metadata"]["resourceVersion"] = existing["metadata"]["resourceVersion"]
        if not existing and await self.api.get(kind, self._namespace, name):
            remedy = "Delete it, or give the pipeline another name."
            message = f"The {kind} {name} exists, and is not this pipeline's. {remedy}"
            raise ChildRejectedError(Issue(Reason.NAME_CONFLICT, message))
        try:
            return await self.api.apply(body)
        except ApiError as error:
            # Server-side apply reports a field that the schema lacks as an internal error.
            if error.is_rejection or "typed patch object" in str(error):
                raise _rejection(body, error) from None
            raise

    async def create(self, body: Json, dry_run: bool = False) -> Json:
        """Create a child, and return it. Raise ChildRejectedError if the API server rejects it."""
        try:
            has_quota = bool(kube.annotation(body, names.POD_SET))
            if has_quota and usage.is_gated_by_kueue(await self.api.create(body, dry_run=True)):
                raise ChildRejectedError(_CHARGED_TWICE)
            return await self.api.create(body, dry_run)
        except ApiError as error:
            if error.is_rejection:
                raise _rejection(body, error) from None
            raise

    async def _failure_events(self, children: list[Json]) -> dict[str, Json]:
        pods = (body for body in children if body["kind"] == "Pod")
        creating = {pod["metadata"]["uid"] for pod in pods if startup.is_creating(pod)}
        if not creating:
            return {}
        warnings = await self._list_events("involvedObject.kind=Pod,type=Warning")
        failures = startup.failure_events(warnings, creating)
        if not failures:
            return {}
        return startup.unresolved(failures, await self._list_events("reason=Pulling"))

    async def _list_events(self, selector: str) -> list[Json]:
        return [
            body async for body in self.api.list_objects("Event", self._namespace, fieldSelector=selector)
        ]


def _rejection(body: Json, error: ApiError) -> ChildRejectedError:
    return ChildRejectedError(issues.create_rejected(f"the {body['kind']} {kube.name_of(body)}", str(error)))


def _is_up_to_date(actual: Json, desired: Json) -> bool:
    if not _contains(actual, desired):
        return False
    # Anything that is added to a NetworkPolicy admits more traffic, so it must match exactly.
    return desired["kind"] != "NetworkPolicy" or _contains(desired["spec"], actual["spec"])


def _contains(actual: object, desired: object) -> bool:
    """Return whether `actual` has all that `desired` has. It may have more, such as defaults."""
    if isinstance(desired, dict) and isinstance(actual, dict):
        return all(_contains_field(key, actual.get(key), value) for key, value in desired.items())
    if isinstance(desired, list) and isinstance(actual, list):
        return len(actual) >= len(desired) and all(map(_contains, actual, desired))
    return actual == desired or (actual is None and not desired)


def _contains_field(key: str, actual: Json | None, desired: object) -> bool:
    if key == "apiVersion":
        # The items of a listing lack it.
        return True
    if key in ("requests", "limits") and isinstance(desired, dict):
        # The API server writes quantities in its own form.
        return amounts.parse(desired).items() <= amounts.parse(actual).items()
    return _contains(actual, desired)
