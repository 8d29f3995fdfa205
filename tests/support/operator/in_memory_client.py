"""An API client with one pipeline's objects in memory, and the server's behaviour that a reconcile needs."""

import json

from omnistage_operator import kube
from omnistage_operator.controller.api_client import ApiError


class KilledError(Exception):
    """The operator has been killed before a write."""


class InMemoryClient:
    def __init__(self, now):
        self.objects, self.status, self.events, self.log = [], {}, [], []
        self.writes, self.last_write = 0, None
        """The number of writes so far, and the number after which the operator is killed."""
        self.refusal = lambda body: None
        """Stands for admission: it gives the reason for refusing an object."""
        self.now, self.created = now, 0

    def find(self, body):
        key = body["kind"], kube.name_of(body)
        return next(
            (stored for stored in self.objects if (stored["kind"], kube.name_of(stored)) == key), None
        )

    def put(self, body):
        self.created += 1
        own = {"uid": f"{self.created:04}", "creationTimestamp": kube.timestamp(self.now)}
        body["metadata"] |= own | {"generation": 1, "resourceVersion": "1"}
        self.objects.append(body)
        return body

    def remove(self, body, force=False):
        """Pods and Deployments stay listed, as they do while they drain."""
        if force and body["metadata"].get("finalizers"):
            body["metadata"]["deletionGracePeriodSeconds"] = 0
        elif force or body["kind"] not in ("Pod", "Deployment"):
            self.objects.remove(body)
        elif not kube.is_terminating(body):
            self.log.append(("-", body))
            for stored in (body, *self.pods_of(body)):
                stored["metadata"]["deletionTimestamp"] = self.now.isoformat()

    def pods_of(self, deployment):
        name = kube.name_of(deployment)
        return [stored for stored in self.objects if stored["metadata"].get("generateName") == name]

    async def get(self, kind, namespace, name):
        return _copy(self.find({"kind": kind, "metadata": {"name": name}}))

    async def list_objects(self, kind, namespace, **query):
        for body in _copy([stored for stored in self.objects if stored["kind"] == kind]):
            yield body

    async def create(self, body, dry_run=False):
        if body["kind"] == "Event":
            return self.events.append((body["reason"], body["message"]))
        if self.find(body):
            raise ApiError("It exists already.", 409)
        self._admit(body, counted=not dry_run)
        if dry_run:
            return body
        self.log += [("+", body)] if body["kind"] in ("Pod", "Deployment", "ResourceClaim") else []
        return _copy(self.put(_copy(body)))

    async def apply(self, body, part=""):
        if body["kind"] != "OmniPipeline" and not self.find(body):
            if part:
                raise ApiError("It is gone.", 404)
            return await self.create(body)
        self._admit(body)
        body, stored = _copy(body), self.find(body)
        if not stored:
            self.status = body["status"]
        elif part:
            stored["status"] = body["status"]
        else:
            generation = stored["metadata"]["generation"] + (stored.get("spec") != body.get("spec"))
            stored |= body | {"metadata": stored["metadata"] | body["metadata"] | {"generation": generation}}
        return _copy(stored)

    async def patch(self, body, patch):
        self._admit(body)
        metadata = self.find(body)["metadata"]
        for field in patch["metadata"].keys() & {"labels", "annotations"}:
            merged = metadata.get(field, {}) | patch["metadata"][field]
            metadata[field] = {key: value for key, value in merged.items() if value is not None}
        if "ownerReferences" in patch["metadata"]:
            metadata["ownerReferences"] = patch["metadata"]["ownerReferences"]

    async def delete(self, body, force=False, grace_seconds=None):
        self._admit({})
        if (stored := self.find(body)) and stored["metadata"]["uid"] == body["metadata"]["uid"]:
            self.remove(stored, force)
            if grace_seconds is not None:
                stored["metadata"]["deletionGracePeriodSeconds"] = grace_seconds

    def _admit(self, body, counted=True):
        if counted and self.writes == self.last_write:
            raise KilledError
        if body and (reason := self.refusal(body)):
            raise ApiError(reason, 403)
        self.writes += counted


def _copy(body):
    return json.loads(json.dumps(body))
