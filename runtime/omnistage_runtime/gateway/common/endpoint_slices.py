"""Reads the fields of EndpointSlices that both gateways use."""

from collections.abc import Iterable

from omnistage_api import GROUP, Json, wiring

SERVICE_LABEL = "kubernetes.io/service-name"
REVISION_LABEL = f"{GROUP}/revision"


def labels(endpoint_slice: Json) -> dict[str, str]:
    found: dict[str, str] = endpoint_slice.get("metadata", {}).get("labels", {})
    return found


def service_name(endpoint_slice: Json) -> str | None:
    return labels(endpoint_slice).get(SERVICE_LABEL)


def ports(endpoint_slice: Json) -> list[Json]:
    return endpoint_slice.get("ports") or []


def entries(endpoint_slice: Json) -> list[Json]:
    """Return the items of the slice's `endpoints`. There is one for each pod."""
    return endpoint_slice.get("endpoints") or []


def host(entry: Json) -> str:
    address: str = entry["addresses"][0]
    return address


def is_ready(entry: Json) -> bool:
    return bool(entry.get("conditions", {}).get("ready", True))


def is_asleep(slices: Iterable[Json], service: str) -> bool:
    """Return whether the operator has labelled this Service as scaled to zero."""
    return any(
        service_name(endpoint_slice) == service and wiring.ASLEEP_LABEL in labels(endpoint_slice)
        for endpoint_slice in slices
    )
