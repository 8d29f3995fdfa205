from typing import NamedTuple, TypeAlias

from omnistage_api import Json
from omnistage_operator import devices, names
from omnistage_operator.capacity import amounts, quotas
from omnistage_operator.capacity.amounts import Amounts

NamespacedName: TypeAlias = tuple[str, str]
"""A namespace and a name. For a pipeline the name is its label, which is all that its children carry."""


class Reservation(NamedTuple):
    """What a pod or a claim takes: resources on a node, volume claims and quota."""

    node: str
    amounts: Amounts
    volumes: tuple[NamespacedName, ...] = ()
    charge: quotas.QuotaCharge | None = None


def pod_reservation(pod: Json) -> Reservation | None:
    """A stage pod holds its place from its creation, and any pod until it has ended or is gone."""
    metadata, spec = pod["metadata"], pod["spec"]
    annotations = metadata.get("annotations") or {}
    place = spec.get("nodeName") or annotations.get(names.NODE, "")
    ours = owning_pipeline(pod) is not None
    if not (place or ours) or (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
        return None
    namespace = metadata.get("namespace", "default")
    charge = quotas.pod_charge(namespace, spec) if ours else None
    taken = amounts.pod_total(spec)
    if ours and (booked := annotations.get(names.BOOKED, "")).isdecimal():
        resource = annotations.get(names.RESOURCE, "")
        if cards := taken[resource] // amounts.UNIT:
            taken[devices.idle_cards_key(resource, int(booked) // cards)] = cards * amounts.UNIT
        taken[resource] = int(booked) * amounts.UNIT
    return Reservation(place, dict(taken), mounted_claims(namespace, spec), charge)


def claim_reservation(claim: Json) -> Reservation | None:
    """What one of Omnistage's ResourceClaims stands for, whether or not it has been allocated yet."""
    annotations = claim["metadata"].get("annotations") or {}
    if names.POOL not in annotations:
        return None
    request = claim["spec"]["devices"]["requests"][0]["exactly"]
    usage = quotas.device_usage(request["deviceClassName"], request["count"], claimed=True)
    charge = quotas.QuotaCharge(claim["metadata"]["namespace"], None, usage)
    return Reservation(
        annotations[names.NODE], {annotations[names.POOL]: request["count"] * amounts.UNIT}, (), charge
    )


def owning_pipeline(body: Json) -> NamespacedName | None:
    """The pipeline whose stage pod or claim this is."""
    labels = body["metadata"].get("labels") or {}
    ours = labels.get(names.COMPONENT) == "stage" and names.PIPELINE in labels
    return (body["metadata"].get("namespace", "default"), labels[names.PIPELINE]) if ours else None


def mounted_claims(namespace: str, spec: Json) -> tuple[NamespacedName, ...]:
    sources = (volume.get("persistentVolumeClaim") for volume in spec.get("volumes") or [])
    return tuple((namespace, str(source.get("claimName"))) for source in sources if isinstance(source, dict))
