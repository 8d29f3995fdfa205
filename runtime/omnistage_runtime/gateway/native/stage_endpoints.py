from collections.abc import Iterable, Iterator
from typing import NamedTuple

from omnistage_api import Json, wiring
from omnistage_runtime.connectors import messages
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.gateway.common.endpoint_slices import REVISION_LABEL, entries, is_ready


class StageEndpoint(NamedTuple):
    """One stage of one pod, as an EndpointSlice lists it."""

    stage_id: int
    address: messages.Address
    ready: bool
    revision: str | None = None
    """Set if it is not the gateway's own. Such a replica is asked only about the videos that it holds."""


def from_slices(slices: Iterable[Json], own_revision: str) -> Iterator[StageEndpoint]:
    """The stage behind each address, known from the name of its port."""
    for piece in slices:
        revision = piece.get("metadata", {}).get("labels", {}).get(REVISION_LABEL)
        other = None if revision == own_revision else revision
        for port in piece.get("ports") or []:
            if not port.get("name", "").startswith(wiring.LINK_PORT_PREFIX):
                continue
            stage_id = int(port["name"].removeprefix(wiring.LINK_PORT_PREFIX))
            for entry in entries(piece):
                address = Address(entry["addresses"][0], port["port"])
                yield StageEndpoint(stage_id, address, is_ready(entry), other)
