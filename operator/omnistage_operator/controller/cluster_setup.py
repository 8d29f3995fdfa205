"""Installs the CRDs and the gateways' ClusterRole, for a cluster that lacks the Helm chart."""

import asyncio

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.controller import api_client
from omnistage_operator.manifests import gateway

_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.2


async def establish(api: api_client.ApiClient, body: Json) -> None:
    """Apply a CRD, whoever wrote it before, and return once it is served. Raise ApiError if it is not."""
    stored: Json | None = await api.apply(body)
    for _ in range(int(_TIMEOUT_SECONDS / _POLL_SECONDS)):
        if _is_served(stored):
            return
        await asyncio.sleep(_POLL_SECONDS)
        stored = await api.get(body["kind"], "", kube.name_of(body))
    raise api_client.ApiError(f"It is not Established after {_TIMEOUT_SECONDS} s.")


async def ensure_gateway_role(api: api_client.ApiClient) -> None:
    """Create the ClusterRole with which gateways discover their stages, if it is missing.

    An account that may not read the role was created by the chart, which also creates the role.
    """
    try:
        found = await api.get("ClusterRole", "", names.GATEWAY_ROLE)
    except api_client.ApiError as error:
        if error.status != 403:
            raise
    else:
        if found is None:
            await api.apply(gateway.cluster_role())


def _is_served(stored: Json | None) -> bool:
    """Return whether the CRD is established. Raise ApiError if waiting cannot help."""
    if stored is None or "deletionTimestamp" in stored["metadata"]:
        raise api_client.ApiError(
            "It is being deleted, with every object of its kind. Apply it once it is gone."
        )
    naming = kube.condition(stored, "NamesAccepted")
    if naming.get("status") == "False":
        raise api_client.ApiError(f"Another CRD has one of its names: {naming['message']}")
    return kube.condition(stored, "Established").get("status") == "True"
