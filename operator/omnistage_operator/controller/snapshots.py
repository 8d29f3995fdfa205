"""A pipeline and its children at one moment, and the check that a cached snapshot is still current.

A reconcile starts from the informer cache, so one that changes nothing sends no request. The cache may be
behind, even behind the operator's own writes. So before its first write, a reconcile reads the same objects
from the API server. If they differ, it starts again from what it has read.
"""

import asyncio
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.controller.api_client import ApiClient, ApiError

CHILD_KINDS = (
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
    "Workload",
)


class ReconcileSnapshot(NamedTuple):
    """The objects that one reconcile reads."""

    pipeline: Json
    children: list[Json]
    other_policies: list[Json]
    """The namespace's NetworkPolicies that Omnistage did not create."""

    @property
    def versions(self) -> set[tuple[str, str]]:
        """The uid and the resourceVersion of each object."""
        bodies = (self.pipeline, *self.children, *self.other_policies)
        return {(body["metadata"]["uid"], body["metadata"]["resourceVersion"]) for body in bodies}


class StaleSnapshotError(Exception):
    """A reconcile was about to write, and its snapshot could not be confirmed. Nothing was written."""


class SnapshotCheck:
    """Compares a cached snapshot with the API server, once, when a reconcile is about to write."""

    def __init__(self, api: ApiClient, cached: ReconcileSnapshot) -> None:
        self._api = api
        self._cached = cached
        self._lock = asyncio.Lock()
        self._is_current: bool | None = None
        self.latest: ReconcileSnapshot | None = None
        """What the API server has returned, if it has been read and the pipeline exists."""

    async def confirm(self) -> None:
        """Raise StaleSnapshotError unless the API server has the same versions as the cached snapshot."""
        async with self._lock:
            if self._is_current is None:
                self._is_current = await self._compare()
        if not self._is_current:
            raise StaleSnapshotError

    async def _compare(self) -> bool:
        metadata = self._cached.pipeline["metadata"]
        try:
            self.latest = await read(self._api, metadata["namespace"], metadata["name"])
        except ApiError:
            # The writer would take this error for the response to its write.
            return False
        return self.latest is not None and self.latest.versions == self._cached.versions


async def read(api: ApiClient, namespace: str, name: str) -> ReconcileSnapshot | None:
    """Return a snapshot from the API server, or None if the pipeline is gone or terminating."""
    pipeline = await api.get("OmniPipeline", namespace, name)
    if not pipeline or kube.is_terminating(pipeline):
        return None
    return await read_children(api, pipeline)


async def read_children(api: ApiClient, pipeline: Json) -> ReconcileSnapshot:
    """Return a snapshot of this pipeline, with the children that the API server lists."""
    selector = names.selector(names.labels(kube.name_of(pipeline)))

    async def list_kind(kind: str) -> list[Json]:
        query = {} if kind == "NetworkPolicy" else {"labelSelector": selector}
        return [body async for body in api.list_objects(kind, pipeline["metadata"]["namespace"], **query)]

    lists = await asyncio.gather(*(list_kind(kind) for kind in CHILD_KINDS))
    return from_objects(pipeline, (body for bodies in lists for body in bodies))


def from_objects(pipeline: Json, objects: Iterable[Json]) -> ReconcileSnapshot:
    """Return the snapshot of a pipeline, given objects of its namespace among which are all its children."""
    own_labels = names.labels(kube.name_of(pipeline))
    snapshot = ReconcileSnapshot(pipeline, children=[], other_policies=[])
    for body in sorted(objects, key=kube.name_of):
        if body["kind"] in CHILD_KINDS and _has_labels(body, own_labels):
            snapshot.children.append(body)
        elif is_other_policy(body):
            snapshot.other_policies.append(body)
    return snapshot


def is_other_policy(body: Json) -> bool:
    """Return whether the object is a NetworkPolicy that Omnistage did not create."""
    return body["kind"] == "NetworkPolicy" and not _has_labels(body, names.MANAGED)


def _has_labels(body: Json, labels: Mapping[str, str]) -> bool:
    return all(kube.label(body, key) == value for key, value in labels.items())
