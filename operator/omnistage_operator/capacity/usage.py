"""Reservations: the capacity that one pod or one ResourceClaim takes, read from the object."""

from collections import Counter
from typing import NamedTuple, TypeAlias

from omnistage_api import Json
from omnistage_operator import devices, names
from omnistage_operator.capacity import amounts, quotas
from omnistage_operator.capacity.amounts import Amounts

NamespacedName: TypeAlias = tuple[str, str]
"""A namespace and a name. A pipeline is named by its label, because its children carry only that label."""


class Reservation(NamedTuple):
    """The capacity that a pod or a ResourceClaim takes: resources on a node, volume claims and quota."""

    node: str
    """Empty if no node has been chosen."""
    amounts: Amounts
    volumes: tuple[NamespacedName, ...] = ()
    """The PersistentVolumeClaims that it mounts."""
    charge: quotas.QuotaCharge | None = None
    """Set only for the operator's own objects, which are the only ones that a plan may delete or add."""


def pod_reservation(pod: Json) -> Reservation | None:
    """Return the pod's reservation, or None if it takes no capacity.

    A stage pod has a reservation from its creation. Any other pod has one once it has a node. A reservation
    lasts until the pod has ended or is gone.
    """
    metadata = pod["metadata"]
    spec = pod["spec"]
    annotations = metadata.get("annotations") or {}
    node = spec.get("nodeName") or annotations.get(names.NODE, "")
    if names.UNRESERVED in annotations and is_gated_by_kueue(pod):
        node = ""
    is_stage_pod = owning_pipeline(pod) is not None
    if not (node or is_stage_pod):
        return None
    if (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
        return None
    namespace = metadata.get("namespace", "default")
    requests = amounts.pod_total(spec)
    charge = None
    if is_stage_pod:
        charge = quotas.pod_charge(namespace, spec)
        requests = _with_reserved_shares(requests, annotations)
    return Reservation(node, dict(requests), mounted_claims(namespace, spec), charge)


def claim_reservation(claim: Json) -> Reservation | None:
    """Return the reservation of a ResourceClaim, allocated or not, or None if Omnistage did not create it."""
    annotations = claim["metadata"].get("annotations") or {}
    if names.POOL not in annotations:
        return None
    request = claim["spec"]["devices"]["requests"][0]["exactly"]
    usage = quotas.device_usage(request["deviceClassName"], request["count"], claimed=True)
    is_unreserved = names.UNRESERVED in annotations and not (claim.get("status") or {}).get("allocation")
    return Reservation(
        node="" if is_unreserved else annotations[names.NODE],
        amounts={annotations[names.POOL]: request["count"] * amounts.UNIT},
        charge=quotas.QuotaCharge(claim["metadata"]["namespace"], None, usage),
    )


def is_gated_by_kueue(pod: Json) -> bool:
    """Return whether the pod has one of Kueue's scheduling gates."""
    gates = pod["spec"].get("schedulingGates") or []
    return any(gate["name"].startswith(f"{names.KUEUE}/") for gate in gates)


def owning_pipeline(body: Json) -> NamespacedName | None:
    """Return the pipeline that a stage pod or its ResourceClaim belongs to. Other objects have none."""
    labels = body["metadata"].get("labels") or {}
    if labels.get(names.COMPONENT) != "stage" or names.PIPELINE not in labels:
        return None
    return body["metadata"].get("namespace", "default"), labels[names.PIPELINE]


def mounted_claims(namespace: str, spec: Json) -> tuple[NamespacedName, ...]:
    """Return the PersistentVolumeClaims that a pod spec mounts."""
    sources = (volume.get("persistentVolumeClaim") for volume in spec.get("volumes") or [])
    return tuple((namespace, str(source.get("claimName"))) for source in sources if isinstance(source, dict))


def _with_reserved_shares(requests: Counter[str], annotations: Json) -> Counter[str]:
    """Return the requests with the number of device shares that placement recorded on the pod, if any.

    A pod requests one unit for each card that it uses, but it may fill many of that card's shares.
    """
    recorded = annotations.get(names.BOOKED, "")
    if not recorded.isdecimal():
        return requests
    shares = int(recorded)
    resource = annotations.get(names.RESOURCE, "")
    reserved = requests.copy()
    if cards := requests[resource] // amounts.UNIT:
        reserved[devices.idle_cards_key(resource, shares // cards)] = cards * amounts.UNIT
    reserved[resource] = shares * amounts.UNIT
    return reserved
