"""Reads and writes one pipeline's children. A write that would change nothing is not sent."""

import asyncio
import logging
import uuid
from collections.abc import Mapping
from datetime import datetime

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import issues, kube, names
from omnistage_operator.capacity import amounts
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.health import startup
from omnistage_operator.issues import Issue
from omnistage_operator.observed import ObservedState
from omnistage_operator.podspec import common

logger = logging.getLogger(__name__)

KINDS = (
    "Pod",
    "OmniStage",
    "Deployment",
    "Service",
    "ConfigMap",
    "ServiceAccount",
    "RoleBinding",
    "ResourceClaim",
    "PodDisruptionBudget",
    "NetworkPolicy",
)

_MAX_EVENT_LENGTH = 1024


class ChildRejectedError(Exception):
    """A child cannot be written, and trying again at once would not help."""

    def __init__(self, issue: Issue) -> None:
        super().__init__(issue.message)
        self.issue = issue


class ChildClient:
    """The reads and writes of one reconcile of one pipeline."""

    def __init__(self, api: ApiClient, pipeline: Json, now: datetime) -> None:
        self._api, self._pipeline, self._now = api, pipeline, now
        self._namespace = pipeline["metadata"]["namespace"]
        self._labels = names.labels(kube.name_of(pipeline))
        self.observed = ObservedState()

    async def observe(self, served: str | None) -> None:
        """List them from the API server itself, so that no decision rests on a cache that lags our writes."""
        selector = names.selector(self._labels)
        selected = (self._list(kind, labelSelector=selector) for kind in KINDS if kind != "NetworkPolicy")
        policies, *lists = await asyncio.gather(self._list("NetworkPolicy"), *selected)
        children = [body for bodies in lists for body in bodies]
        children += [policy for policy in policies if _has_labels(policy, self._labels)]
        other_policies = [policy for policy in policies if not _has_labels(policy, names.MANAGED)]
        self.observed = ObservedState(children, served, await self._failure_events(children), other_policies)

    async def ensure(self, body: Json) -> Json:
        """Make the object so, unless its name is taken by one that is not this pipeline's."""
        kind, name = body["kind"], kube.name_of(body)
        existing = self.observed.find(kind, name)
        # Comparing with the object finds others' edits, and the hash finds fields that are no longer wanted.
        body = common.merge_layers([body, {"metadata": {"annotations": {names.APPLIED: names.digest(body)}}}])
        if existing and (kube.is_terminating(existing) or _is_as_wanted(existing, body)):
            return existing
        if existing and existing.get("immutable"):
            body["data"] = existing["data"]
        if existing and kind == "OmniStage":
            # Someone may be scaling it at this moment.
            body["metadata"]["resourceVersion"] = existing["metadata"]["resourceVersion"]
        if not existing and await self._api.get(kind, self._namespace, name):
            remedy = "Delete it, or give the pipeline another name."
            message = f"The {kind} {name} exists, and is not this pipeline's. {remedy}"
            raise ChildRejectedError(Issue(Reason.NAME_CONFLICT, message))
        try:
            return await self._api.apply(body)
        except ApiError as error:
            # Apply reports a field that the schema lacks as the server's own error.
            raise _refusal(body, error, "typed patch object" in str(error)) from None

    async def create(self, body: Json, dry_run: bool = False) -> Json:
        try:
            return await self._api.create(body, dry_run)
        except ApiError as error:
            raise _refusal(body, error) from None

    async def write_status(self, owner: Json, status: Json) -> None:
        if owner.get("status") != status:
            metadata = {key: owner["metadata"][key] for key in ("name", "namespace", "uid")}
            body = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "metadata": metadata}
            await self._api.apply(body | {"status": status}, "/status")

    async def post_event(self, reason: str, message: str, warning: bool = False) -> None:
        """Log the news, and post it as an event of the pipeline if that can be done."""
        metadata, moment = self._pipeline["metadata"], kube.timestamp(self._now)
        logger.info("%s/%s: %s: %s", self._namespace, metadata["name"], reason, message)
        subject = {key: self._pipeline[key] for key in ("apiVersion", "kind")}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                "name": f"{self._labels[names.PIPELINE]}.{uuid.uuid1()}",
                "namespace": self._namespace,
            },
            "involvedObject": subject | {key: metadata[key] for key in ("name", "namespace", "uid")},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_MAX_EVENT_LENGTH],
            "source": {"component": "omnistage"},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        try:
            await self._api.create(event)
        except ApiError as error:
            logger.warning("Cannot post an event: %s", error)

    async def _failure_events(self, children: list[Json]) -> dict[str, Json]:
        pods = (body for body in children if body["kind"] == "Pod")
        creating = {pod["metadata"]["uid"] for pod in pods if startup.is_creating(pod)}
        if not creating:
            return {}
        warnings = await self._list("Event", fieldSelector="involvedObject.kind=Pod,type=Warning")
        failures = startup.failure_events(warnings, creating)
        if not failures:
            return {}
        return startup.unresolved(failures, await self._list("Event", fieldSelector="reason=Pulling"))

    async def _list(self, kind: str, **query: str) -> list[Json]:
        return [body async for body in self._api.list_objects(kind, self._namespace, **query)]


def _has_labels(body: Json, labels: Mapping[str, str]) -> bool:
    return all(kube.label(body, key) == value for key, value in labels.items())


def _refusal(body: Json, error: ApiError, anyway: bool = False) -> Exception:
    what = f"the {body['kind']} {kube.name_of(body)}"
    return (
        ChildRejectedError(issues.create_rejected(what, str(error)))
        if error.is_rejection or anyway
        else error
    )


def _is_as_wanted(actual: Json, wanted: Json) -> bool:
    """What someone adds to a NetworkPolicy opens it, so that must have nothing beside."""
    exact = wanted["kind"] == "NetworkPolicy"
    return _covers(actual, wanted) and (not exact or _covers(wanted["spec"], actual["spec"]))


def _covers(actual: object, wanted: object) -> bool:
    """Whether `actual` has all that `wanted` has, and maybe defaults beside. Listed items lack apiVersion."""
    if isinstance(wanted, dict) and isinstance(actual, dict):
        return all(
            # The server spells quantities its own way.
            amounts.parse(value).items() <= amounts.parse(actual.get(key)).items()
            if key in ("requests", "limits") and isinstance(value, dict)
            else key == "apiVersion" or _covers(actual.get(key), value)
            for key, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(actual, list):
        return len(actual) >= len(wanted) and all(map(_covers, actual, wanted))
    return actual == wanted or (actual is None and not wanted)
