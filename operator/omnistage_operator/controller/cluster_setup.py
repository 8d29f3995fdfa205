"""What the chart would install, for a cluster without it: the CRDs, and the gateways' role."""

import asyncio

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.controller import api_client
from omnistage_operator.manifests import gateway

_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.2


async def establish(cluster: api_client.ApiClient, body: Json) -> None:
    """Apply a CRD over whoever wrote it before, and return once it is served. Raises ApiError."""
    stored: Json | None = await cluster.apply(body)
    for _ in range(int(_PATIENCE_SECONDS / _POLL_SECONDS)):
        if _is_served(stored):
            return
        await asyncio.sleep(_POLL_SECONDS)
        stored = await cluster.get(body["kind"], "", kube.name_of(body))
    raise api_client.ApiError(f"It is not Established after {_PATIENCE_SECONDS} s.")


async def provide_gateway_role(cluster: api_client.ApiClient) -> None:
    """Without it no gateway finds its stages. An account that may not read it was made by the chart."""
    try:
        found = await cluster.get("ClusterRole", "", names.GATEWAY_ROLE)
    except api_client.ApiError as error:
        if error.status != 403:
            raise
    else:
        if found is None:
            await cluster.apply(gateway.cluster_role())


def _is_served(stored: Json | None) -> bool:
    """Raises ApiError if waiting cannot help."""
    if stored is None or "deletionTimestamp" in stored["metadata"]:
        raise api_client.ApiError(
            "It is being deleted, with every object of its kind. Apply it once it is gone."
        )
    naming = kube.condition(stored, "NamesAccepted")
    if naming.get("status") == "False":
        raise api_client.ApiError(f"Another CRD has one of its names: {naming['message']}")
    return kube.condition(stored, "Established").get("status") == "True"
