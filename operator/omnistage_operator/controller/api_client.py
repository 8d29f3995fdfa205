"""The client of the Kubernetes API server. Objects are plain JSON.

The typed models of the `kubernetes` package are not used, because they reject fields newer than they are.
"""

import asyncio
import contextlib
import copy
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import aiohttp
from kubernetes.aio import client, config

from omnistage_api import GROUP, VERSION, Json
from omnistage_operator import names

_TIMEOUT_SECONDS = 30.0
_PAGE_SIZE = 500
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


WritePermit: TypeAlias = Callable[[], contextlib.AbstractContextManager[float]]
"""A context around each write. It gives the seconds in which that may take effect, or raises ApiError."""
WriteCheck: TypeAlias = Callable[[], Awaitable[None]]
"""Awaited before each write. It prevents the write by raising an exception."""


class ApiResource(NamedTuple):
    """The place of a kind in the API server's paths."""

    group: str
    version: str
    plural: str


KINDS = {
    "ConfigMap": ApiResource("", "v1", "configmaps"),
    "ClusterRole": ApiResource("rbac.authorization.k8s.io", "v1", "clusterroles"),
    "CustomResourceDefinition": ApiResource("apiextensions.k8s.io", "v1", "customresourcedefinitions"),
    "Deployment": ApiResource("apps", "v1", "deployments"),
    "Event": ApiResource("", "v1", "events"),
    "HorizontalPodAutoscaler": ApiResource("autoscaling", "v2", "horizontalpodautoscalers"),
    "Lease": ApiResource("coordination.k8s.io", "v1", "leases"),
    "LimitRange": ApiResource("", "v1", "limitranges"),
    "Namespace": ApiResource("", "v1", "namespaces"),
    "NetworkPolicy": ApiResource("networking.k8s.io", "v1", "networkpolicies"),
    "Node": ApiResource("", "v1", "nodes"),
    "OmniPipeline": ApiResource(GROUP, VERSION, "omnipipelines"),
    "OmniStage": ApiResource(GROUP, VERSION, "omnistages"),
    "PersistentVolume": ApiResource("", "v1", "persistentvolumes"),
    "PersistentVolumeClaim": ApiResource("", "v1", "persistentvolumeclaims"),
    "Pod": ApiResource("", "v1", "pods"),
    "PodDisruptionBudget": ApiResource("policy", "v1", "poddisruptionbudgets"),
    "PriorityClass": ApiResource("scheduling.k8s.io", "v1", "priorityclasses"),
    "ResourceClaim": ApiResource("resource.k8s.io", "v1", "resourceclaims"),
    "ResourceFlavor": ApiResource(names.KUEUE, names.KUEUE_VERSION, "resourceflavors"),
    "ResourceQuota": ApiResource("", "v1", "resourcequotas"),
    "ResourceSlice": ApiResource("resource.k8s.io", "v1", "resourceslices"),
    "RoleBinding": ApiResource("rbac.authorization.k8s.io", "v1", "rolebindings"),
    "Secret": ApiResource("", "v1", "secrets"),
    "Service": ApiResource("", "v1", "services"),
    "ServiceAccount": ApiResource("", "v1", "serviceaccounts"),
    "Workload": ApiResource(names.KUEUE, names.KUEUE_VERSION, "workloads"),
}
_KUEUE_KINDS = {"ResourceFlavor", "Workload"}


class ApiError(Exception):
    """A request to the API server has failed. `status` is the HTTP status, or 0 if there was no response."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_rejection(self) -> bool:
        """Whether the API server rejected the request itself, so that an immediate retry would not help."""
        return self.status in (400, 403, 413, 422)


@contextlib.asynccontextmanager
async def connect(context: str | None = None) -> AsyncIterator["ApiClient"]:
    """Connect with the kubeconfig if there is one, as kubectl does, or else as the pod's service account.

    `context` names a context of the kubeconfig to use in place of its current one.
    """
    # With a limit on connections, a write could wait until its permit or the Lease had expired.
    settings = client.Configuration(connection_pool_maxsize=0)
    try:
        if context or _has_kubeconfig():
            loader = await config.load_kube_config(
                context=context, client_configuration=settings, persist_config=False
            )
            namespace = loader.current_context["context"].get("namespace")
        else:
            config.load_incluster_config(client_configuration=settings)
            _bypass_proxy(os.environ["KUBERNETES_SERVICE_HOST"])
            namespace = (await asyncio.to_thread(_OWN_NAMESPACE.read_text)).strip()
    except config.ConfigException as error:
        raise ApiError(f"There is no usable kubeconfig or service account: {error}") from None
    async with client.ApiClient(settings) as connection:
        api = ApiClient(connection, namespace or "default")
        await api.discover()
        yield api


def _bypass_proxy(host: str) -> None:
    """Add the host to NO_PROXY, which usually covers it only with a CIDR that Python does not understand."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if exempt != "*":
        os.environ["no_proxy"] = f"{exempt},{host}"


def _has_kubeconfig() -> bool:
    paths = config.KUBE_CONFIG_DEFAULT_LOCATION.split(os.pathsep)
    return any(Path(path).expanduser().is_file() for path in paths)


class ApiClient:
    """A connection to the API server. Its methods raise ApiError."""

    def __init__(self, connection: client.ApiClient, namespace: str) -> None:
        self._connection = connection
        self.namespace = namespace
        """The namespace of the current context, or of the pod."""
        self.kinds = set(KINDS)
        """The kinds that the cluster serves."""
        self._permit: WritePermit = lambda: contextlib.nullcontext(_TIMEOUT_SECONDS)
        self._check: WriteCheck | None = None

    def with_write_permit(self, permit: WritePermit) -> Self:
        """Return a client on the same connection that makes each write under a permit."""
        other = copy.copy(self)
        other._permit = permit
        return other

    def with_write_check(self, check: WriteCheck) -> Self:
        """Return a client on the same connection that awaits `check` before it takes a write's permit."""
        other = copy.copy(self)
        other._check = check
        return other

    async def discover(self) -> None:
        """Update `kinds`. DRA is served from Kubernetes 1.34, and Kueue may be installed at any time."""
        groups = (await self._call("GET", "/apis"))["groups"]
        served = {version["groupVersion"] for group in groups for version in group["versions"]}
        if "resource.k8s.io/v1" not in served:
            self.kinds -= {"ResourceClaim", "ResourceSlice"}
        kueue = f"{names.KUEUE}/{names.KUEUE_VERSION}"
        resources = (await self._call("GET", f"/apis/{kueue}"))["resources"] if kueue in served else []
        # Kueue's CRDs are created one by one.
        if {resource["kind"] for resource in resources} >= _KUEUE_KINDS:
            self.kinds |= _KUEUE_KINDS
        else:
            self.kinds -= _KUEUE_KINDS

    async def get(self, kind: str, namespace: str, name: str) -> Json | None:
        """Return the object, or None if it does not exist."""
        try:
            return await self._call("GET", _path(kind, namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list_objects(
        self, kind: str, namespace: str | None = None, **query: str
    ) -> AsyncIterator[Json]:
        """Yield the matching objects, fetched a page at a time. With no namespace, they are from all."""
        continue_token = ""
        while kind in self.kinds:
            page = await self._call(
                "GET", _path(kind, namespace), query | {"limit": _PAGE_SIZE, "continue": continue_token}
            )
            for item in page["items"]:
                yield item | {"kind": kind}
            continue_token = page["metadata"].get("continue")
            if not continue_token:
                return

    async def create(self, body: Json, dry_run: bool = False) -> Json:
        query = {"fieldManager": "omnistage", "fieldValidation": "Strict"}
        if dry_run:
            query["dryRun"] = "All"
        return await self._call("POST", _path(body["kind"], body["metadata"]["namespace"]), query, body)

    async def apply(self, body: Json, subresource: str = "") -> Json:
        """Use server-side apply. If `body` has a resourceVersion, this fails when that is out of date."""
        query = {"fieldManager": "omnistage", "force": "true"}
        return await self._call(
            "PATCH", _path_of(body) + subresource, query, body, "application/apply-patch+yaml"
        )

    async def patch(self, body: Json, patch: Json, subresource: str = "") -> Json:
        """Send a merge patch. If `patch` has a resourceVersion, this fails when that is out of date."""
        query = {"fieldManager": "omnistage"}
        path = _path_of(body) + subresource
        return await self._call("PATCH", path, query, patch, "application/merge-patch+json")

    async def proxy(self, namespace: str, pod: str, port: int, path: str) -> Json:
        """Return a pod's response to a GET through the API server. The operator's role does not allow it."""
        return await self._call("GET", _path("Pod", namespace, f"{pod}:{port}/proxy{path}"))

    async def delete(self, body: Json, force: bool = False, grace_seconds: int | None = None) -> None:
        """Delete the object with this uid, if it exists. A Deployment stays listed until its pods are gone.

        With `force`, a pod is removed before its kubelet has confirmed that it stopped, and a Deployment
        does not wait for its pods. `grace_seconds` replaces a pod's own grace period.
        """
        policy = "Foreground" if body["kind"] == "Deployment" and not force else "Background"
        options: Json = {"preconditions": {"uid": body["metadata"]["uid"]}, "propagationPolicy": policy}
        if force or grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds or 0
        try:
            await self._call("DELETE", _path_of(body), body=options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def _call(
        self,
        method: str,
        path: str,
        query: Json | None = None,
        body: Json | None = None,
        content_type: str = "application/json",
    ) -> Json:
        if method == "GET" or "dryRun" in (query or {}):
            return await self._send(method, path, query or {}, body, content_type, _TIMEOUT_SECONDS)
        if self._check:
            await self._check()
        with self._permit() as permitted_seconds:
            seconds = min(permitted_seconds, _TIMEOUT_SECONDS)
            # The API server then abandons the write in time, even if this process is frozen.
            query = (query or {}) | {"timeout": f"{seconds:.3f}s"}
            return await self._send(method, path, query, body, content_type, seconds)

    async def _send(
        self, method: str, path: str, query: Json, body: Json | None, content_type: str, seconds: float
    ) -> Json:
        request = await self._connection.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = await self._connection.call_api(*request, _request_timeout=seconds)
            data = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(f"The API server did not respond: {str(error) or type(error).__name__}") from error
        try:
            parsed: Json = json.loads(data)
        except ValueError:
            raise ApiError(f"{method} {path} gave {data[:200]!r}", response.status) from None
        if response.status >= 400:
            raise ApiError(parsed.get("message", response.reason), response.status)
        return parsed


def _path(kind: str, namespace: str | None, name: str = "") -> str:
    group, version, plural = KINDS[kind]
    root = f"/apis/{group}/{version}" if group else f"/api/{version}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{plural}/{name}".rstrip("/")


def _path_of(body: Json) -> str:
    return _path(body["kind"], body["metadata"].get("namespace"), body["metadata"]["name"])
