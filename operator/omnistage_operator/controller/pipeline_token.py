"""Keeps the Secret with a pipeline's token in existence, and delivers a new token to the running pods.

The operator may create Secrets, but neither read nor watch them. To notice a deletion all the same, it makes
the Secret a second owner of the pipeline's Service. The garbage collector removes that reference when the
Secret goes, and the Service is watched. Only creating the Secret reveals its uid, so a Service may lack the
reference. Then each reconcile checks, and the kubelet's first `FailedMount` event causes one. Speed matters
here: a kubelet that keeps failing to update a volume backs off for up to two minutes.

A kubelet updates a pod's volumes about once a minute, and also whenever the pod changes. So each pod is
annotated when the token is new. That is done twice, as the first may reach a kubelet before the Secret does.
"""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta

from omnistage_api import GROUP, Json
from omnistage_operator import kube
from omnistage_operator.controller.api_client import ApiError
from omnistage_operator.controller.children import ChildClient, ChildRejectedError
from omnistage_operator.issues import Issue
from omnistage_operator.manifests import supporting
from omnistage_operator.observed import ObservedPod
from omnistage_operator.revisions import Revision

logger = logging.getLogger(__name__)

REFRESH = f"{GROUP}/token-refresh"
"""On a pod: `pending` after the first annotation, and then the time of the latest."""

_PENDING = "pending"
_RETRY = timedelta(seconds=10)


class PipelineToken:
    """The writes that concern one pipeline's token, in one reconcile."""

    def __init__(self, children: ChildClient, now: datetime) -> None:
        self._api = children.api
        self._children = children
        self._now = now
        observed = children.observed
        self._pods = [pod for pod in (*observed.pods, *observed.gateway_pods) if pod.node and not pod.ended]

    async def ensure(self, revision: Revision, service: Json | None, pods_need_it: bool) -> list[Issue]:
        """Create the Secret if it is missing. Return the rejection, if a starting pod may depend on it."""
        owners = service["metadata"].get("ownerReferences", []) if service else []
        is_tracked = any(owner["name"] == revision.token_secret for owner in owners)
        try:
            secret = await self._create(revision) if pods_need_it or not is_tracked else None
        except ChildRejectedError as error:
            # Admission comes first, so a full quota also rejects a Secret that exists.
            return [error.issue] if pods_need_it else []
        if not secret:
            await self._annotate(self._due_for_refresh(), kube.timestamp(self._now))
            return []
        await self._annotate(self._pods, _PENDING)
        if service:
            reference = {key: secret["metadata"][key] for key in ("name", "uid")}
            owners = [owner for owner in owners if owner["kind"] != "Secret"]
            owners.append(reference | {"apiVersion": "v1", "kind": "Secret"})
            await self._patch(service, {"ownerReferences": owners})
        return []

    async def _create(self, revision: Revision) -> Json | None:
        """Return the new Secret, or None if it exists. A dry run finds that out at no cost to a quota."""
        body = supporting.token_secret(revision, secrets.token_hex())
        try:
            await self._children.create(body, dry_run=True)
            return await self._children.create(body)
        except ApiError as error:
            if error.status != 409:
                raise
            return None

    def _due_for_refresh(self) -> Sequence[ObservedPod]:
        marks = {kube.annotation(pod.body, REFRESH) for pod in self._pods}
        if _PENDING in marks:
            return self._pods
        is_recent = max(marks, default="") > kube.timestamp(self._now - _RETRY)
        has_mismatch = self._children.observed.gateway_health.token_mismatch
        return self._pods if has_mismatch and not is_recent else []

    async def _annotate(self, pods: Sequence[ObservedPod], value: str) -> None:
        await asyncio.gather(*(self._patch(pod.body, {"annotations": {REFRESH: value}}) for pod in pods))

    async def _patch(self, body: Json, metadata: Json) -> None:
        """Patch an object's metadata. This only saves time, so a rejection does not stop the reconcile."""
        try:
            await self._api.patch(body, {"metadata": metadata})
        except ApiError as error:
            if error.is_rejection:
                logger.warning("Cannot patch the %s %s: %s", body["kind"], kube.name_of(body), error)
            elif error.status != 404:
                raise
