"""An API server in memory for many pipelines, with watches, for tests of the whole controller.

It replaces only the client's HTTP layer, so write permits and write checks are the real ones.
"""

import asyncio
import contextlib
import itertools
import json

from omnistage_operator import kube, names
from omnistage_operator.controller import api_client
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.pipeline_controller import PipelineController
from omnistage_operator.settings import Settings
from tests.support.runtime.waits import until

_KINDS = {resource.plural: kind for kind, resource in api_client.KINDS.items()}
_CHART_ROLE = {"kind": "ClusterRole", "metadata": {"name": names.OPERATOR_ROLE}}
_READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class FakeApiServer:
    """Stores objects and sends their watch events. A pod turns ready as soon as it is created."""

    def __init__(self, *objects):
        self.objects = {}
        """By kind, namespace and name."""
        self.requests = []
        """The method and the path of each request."""
        self.listener = lambda body, gone: None
        self.before_request = None
        """An async function of the method, the path and the body. It may block a request, or fail it."""
        self._versions = itertools.count(
            1 + max((int(body["metadata"].get("resourceVersion", 0)) for body in objects), default=0)
        )
        for body in (_CHART_ROLE, *objects):
            self.put(body)

    def put(self, body):
        """Create or replace an object."""
        body = _copy(body)
        metadata = body["metadata"]
        if body["kind"] not in ("ClusterRole", "Node", "PriorityClass"):
            metadata.setdefault("namespace", "default")
        version = next(self._versions)
        metadata["resourceVersion"] = str(version)
        metadata.setdefault("uid", f"uid-{version}")
        metadata.setdefault("generation", 1)
        metadata.setdefault("creationTimestamp", "2030-01-01T00:00:00Z")
        self.objects[_key(body)] = body
        self.listener(_copy(body), False)
        return body

    def remove(self, kind, name, namespace="default"):
        self.listener(self.objects.pop((kind, namespace, name)), True)

    def stage_pods(self, pipeline):
        pods = (body for (kind, _, _), body in self.objects.items() if kind == "Pod")
        return [pod for pod in pods if kube.label(pod, names.PIPELINE) == pipeline]

    def reason(self, pipeline, condition):
        return kube.condition(self.objects["OmniPipeline", "default", pipeline], condition).get("reason")

    async def respond(self, method, path, query, body):
        self.requests.append(("DRY RUN" if "dryRun" in query else method, path))
        await asyncio.sleep(0)
        if self.before_request:
            await self.before_request(method, path, body)
        kind, namespace, name, subresource = _parse(path)
        if method == "GET" and not name:
            return {"items": self._list(kind, namespace, query.get("labelSelector")), "metadata": {}}
        if method == "POST":
            return self._create(body, is_dry_run="dryRun" in query)
        stored = self.objects.get((kind, namespace, name))
        if method == "PATCH" and "force" in query and not stored and not subresource:
            return self.put(body)
        if not stored:
            raise ApiError("It does not exist.", 404)
        if method == "GET":
            return stored
        _check_preconditions(stored, body["preconditions"] if method == "DELETE" else body["metadata"])
        if method == "DELETE":
            self._delete(stored, body)
            return stored
        if subresource:
            return self.put(stored | {"status": body["status"]})
        return self.update(stored, body)

    def update(self, stored, patch):
        """Replace the top-level fields that `patch` has, and merge its metadata."""
        metadata = _merged(stored["metadata"], patch.get("metadata", {}))
        metadata["generation"] += "spec" in patch and patch["spec"] != stored["spec"]
        return self.put(stored | patch | {"metadata": metadata})

    def _list(self, kind, namespace, selector):
        found = []
        for (stored_kind, stored_namespace, _), body in self.objects.items():
            if stored_kind == kind and namespace in ("", stored_namespace) and _is_selected(body, selector):
                found.append(body)
        return found

    def _delete(self, stored, options):
        self.remove(stored["kind"], kube.name_of(stored), stored["metadata"].get("namespace", ""))

    def _create(self, body, is_dry_run):
        if _key(body) in self.objects:
            raise ApiError("It exists already.", 409)
        if is_dry_run or body["kind"] == "Event":
            return body
        return self.put(body | {"status": _READY} if body["kind"] == "Pod" else body)


class FakeClient(ApiClient):
    """The real client, with a `FakeApiServer` in place of its connection."""

    def __init__(self, server):
        super().__init__(None, "default")
        self._server = server

    async def _send(self, method, path, query, body, content_type, seconds):
        return _copy(await self._server.respond(method, path, query, body))


@contextlib.asynccontextmanager
async def running_controller(server, settings=None):
    """Run a new controller that watches `server`. Fail at the end if it has stopped by itself."""
    controller = PipelineController(FakeClient(server), settings or Settings())
    await controller.relist()
    loop = asyncio.get_running_loop()
    server.listener = lambda body, gone: loop.call_soon(controller.see, body, gone)
    task = asyncio.create_task(controller.work())
    try:
        yield controller
        assert not task.done(), task.exception()
    finally:
        server.listener = lambda body, gone: None
        task.cancel()
        await asyncio.wait([task])


async def until_idle(controller, server, quiet_seconds=0.1):
    """Wait until no reconcile is due, and no request has been sent for a while."""
    while True:
        await until(lambda: not controller.backlog)
        count = len(server.requests)
        await asyncio.sleep(quiet_seconds)
        if len(server.requests) == count and not controller.backlog:
            return


def _parse(path):
    """Return the kind, the namespace, the name and the subresource in a request's path."""
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    namespace = ""
    if parts[0] == "namespaces" and len(parts) > 2:
        namespace, parts = parts[1], parts[2:]
    plural, name, subresource = [*parts, "", ""][:3]
    return _KINDS[plural], namespace, name, subresource


def _is_selected(body, selector):
    labels = body["metadata"].get("labels", {})
    for requirement in selector.split(",") if selector else ():
        key, _, value = requirement.partition("=")
        if key not in labels or value not in ("", labels[key]):
            return False
    return True


def _merged(stored, patch):
    merged = stored | patch
    for field in patch.keys() & {"labels", "annotations"}:
        values = stored.get(field, {}) | patch[field]
        merged[field] = {key: value for key, value in values.items() if value is not None}
    return merged


def _check_preconditions(stored, expected):
    for field in expected.keys() & {"uid", "resourceVersion"}:
        if expected[field] != stored["metadata"][field]:
            raise ApiError(f"The object has another {field}.", 409)


def _key(body):
    return body["kind"], body["metadata"].get("namespace", ""), kube.name_of(body)


def _copy(body):
    return json.loads(json.dumps(body))
