"""The API server, in plain JSON. The client's typed models refuse fields that are newer than they are."""

import asyncio
import contextlib
import copy
import json
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import aiohttp
from kubernetes.aio import client, config

from omnistage_api import GROUP, VERSION, Json

_TIMEOUT_SECONDS = 30.0
_PAGE = 500
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


Permit: TypeAlias = Callable[[], contextlib.AbstractContextManager[float]]
"""Surrounds a write. It gives the seconds in which the write may take effect, or raises ApiError."""


class Resource(NamedTuple):
    group: str
    version: str
    plural: str


KINDS = {
    "ConfigMap": Resource("", "v1", "configmaps"),
    "ClusterRole": Resource("rbac.authorization.k8s.io", "v1", "clusterroles"),
    "CustomResourceDefinition": Resource("apiextensions.k8s.io", "v1", "customresourcedefinitions"),
    "Deployment": Resource("apps", "v1", "deployments"),
    "Event": Resource("", "v1", "events"),
    "HorizontalPodAutoscaler": Resource("autoscaling", "v2", "horizontalpodautoscalers"),
    "Lease": Resource("coordination.k8s.io", "v1", "leases"),
    "LimitRange": Resource("", "v1", "limitranges"),
    "Namespace": Resource("", "v1", "namespaces"),
    "NetworkPolicy": Resource("networking.k8s.io", "v1", "networkpolicies"),
    "Node": Resource("", "v1", "nodes"),
    "OmniPipeline": Resource(GROUP, VERSION, "omnipipelines"),
    "OmniStage": Resource(GROUP, VERSION, "omnistages"),
    "PersistentVolume": Resource("", "v1", "persistentvolumes"),
    "PersistentVolumeClaim": Resource("", "v1", "persistentvolumeclaims"),
    "Pod": Resource("", "v1", "pods"),
    "PodDisruptionBudget": Resource("policy", "v1", "poddisruptionbudgets"),
    "PriorityClass": Resource("scheduling.k8s.io", "v1", "priorityclasses"),
    "ResourceClaim": Resource("resource.k8s.io", "v1", "resourceclaims"),
    "ResourceQuota": Resource("", "v1", "resourcequotas"),
    "ResourceSlice": Resource("resource.k8s.io", "v1", "resourceslices"),
    "RoleBinding": Resource("rbac.authorization.k8s.io", "v1", "rolebindings"),
    "Secret": Resource("", "v1", "secrets"),
    "Service": Resource("", "v1", "services"),
    "ServiceAccount": Resource("", "v1", "serviceaccounts"),
}


class ApiError(Exception):
    """The status is 0 if the API server gave no answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_rejection(self) -> bool:
        """Whether the request itself is unwelcome, so that sending it again at once is pointless."""
        return self.status in (400, 403, 413, 422)


@contextlib.asynccontextmanager
async def connect(context: str | None = None) -> AsyncIterator["ApiClient"]:
    """With the kubeconfig if there is one, as kubectl does, and otherwise as the pod's service account.

    `context` names one of the kubeconfig's, in place of its current one.
    """
    # With a limit on connections, a write could outwait its permit, and a renewal the Lease.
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
    """An injected NO_PROXY usually covers the API server with a CIDR, which Python does not understand."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if exempt != "*":
        os.environ["no_proxy"] = f"{exempt},{host}"


def _has_kubeconfig() -> bool:
    paths = config.KUBE_CONFIG_DEFAULT_LOCATION.split(os.pathsep)
    return any(Path(path).expanduser().is_file() for path in paths)


class ApiClient:
    def __init__(self, connection: client.ApiClient, namespace: str) -> None:
        self._connection = connection
        self.namespace = namespace
        """That of the current context, or of the pod."""
        self.kinds = set(KINDS)
        """Those that the cluster has."""
        self._permit: Permit = lambda: contextlib.nullcontext(_TIMEOUT_SECONDS)

    def with_write_permit(self, permit: Permit) -> Self:
        other = copy.copy(self)
        other._permit = permit
        return other

    async def discover(self) -> None:
        """DRA is there from Kubernetes 1.34."""
        groups = (await self._call("GET", "/apis"))["groups"]
        served = {version["groupVersion"] for group in groups for version in group["versions"]}
        if "resource.k8s.io/v1" not in served:
            self.kinds -= {"ResourceClaim", "ResourceSlice"}

    async def get(self, kind: str, namespace: str, name: str) -> Json | None:
        try:
            return await self._call("GET", _path(kind, namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list_objects(
        self, kind: str, namespace: str | None = None, **query: str
    ) -> AsyncIterator[Json]:
        """Every match, fetched a page at a time."""
        marker = ""
        while kind in self.kinds:
            page = await self._call(
                "GET", _path(kind, namespace), query | {"limit": _PAGE, "continue": marker}
            )
            for item in page["items"]:
                yield item | {"kind": kind}
            if not (marker := page["metadata"].get("continue")):
                return

    async def create(self, body: Json, dry_run: bool = False) -> Json:
        query = {"fieldManager": "omnistage", "fieldValidation": "Strict"} | (
            {"dryRun": "All"} if dry_run else {}
        )
        return await self._call("POST", _path(body["kind"], body["metadata"]["namespace"]), query, body)

    async def apply(self, body: Json, part: str = "") -> Json:
        """Server-side apply. If `body` has a resourceVersion, it fails when the object has changed since."""
        query = {"fieldManager": "omnistage", "force": "true"}
        return await self._call("PATCH", _path_of(body) + part, query, body, "application/apply-patch+yaml")

    async def patch(self, body: Json, patch: Json) -> Json:
        """A merge patch of `body`. If `patch` has a resourceVersion, it fails when that is out of date."""
        query = {"fieldManager": "omnistage"}
        return await self._call("PATCH", _path_of(body), query, patch, "application/merge-patch+json")

    async def proxy(self, namespace: str, pod: str, port: int, path: str) -> Json:
        """What the pod answers to a GET, by way of the API server. The operator has no right to this."""
        return await self._call("GET", _path("Pod", namespace, f"{pod}:{port}/proxy{path}"))

    async def delete(self, body: Json, force: bool = False, grace_seconds: int | None = None) -> None:
        """Delete this very object, if it is there. A Deployment stays in sight until its pods are gone.

        With `force`, a pod goes at once, without its kubelet's word that it has stopped, and a Deployment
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
        with self._permit() as permitted:
            seconds = min(permitted, _TIMEOUT_SECONDS)
            # The server gives up by itself, whatever becomes of this process.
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
            raise ApiError(f"The API server did not answer: {str(error) or type(error).__name__}") from error
        try:
            answer: Json = json.loads(data)
        except ValueError:
            raise ApiError(f"{method} {path} gave {data[:200]!r}", response.status) from None
        if response.status >= 400:
            raise ApiError(answer.get("message", response.reason), response.status)
        return answer


def _path(kind: str, namespace: str | None, name: str = "") -> str:
    group, version, plural = KINDS[kind]
    root = f"/apis/{group}/{version}" if group else f"/api/{version}"
    return root + (f"/namespaces/{namespace}" if namespace else "") + f"/{plural}/{name}".rstrip("/")


def _path_of(body: Json) -> str:
    return _path(body["kind"], body["metadata"].get("namespace"), body["metadata"]["name"])
