from collections.abc import Iterable

from omnistage_api import GROUP, Json, wiring

SERVICE_LABEL = "kubernetes.io/service-name"
REVISION_LABEL = f"{GROUP}/revision"


def is_asleep(slices: Iterable[Json], service: str) -> bool:
    labelled = (piece.get("metadata", {}).get("labels", {}) for piece in slices)
    return any(labels.get(SERVICE_LABEL) == service and wiring.ASLEEP_LABEL in labels for labels in labelled)


def entries(piece: Json) -> list[Json]:
    return piece.get("endpoints") or []


def is_ready(entry: Json) -> bool:
    return bool(entry.get("conditions", {}).get("ready", True))
