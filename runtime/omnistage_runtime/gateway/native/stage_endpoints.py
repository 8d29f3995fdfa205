"""Finds the replicas of native stages in EndpointSlices."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from omnistage_api import Json, wiring
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.gateway.common import endpoint_slices


class StageEndpoint(NamedTuple):
    """One stage of one pod, as an EndpointSlice lists it."""

    stage_id: int
    address: Address
    ready: bool
    revision: str | None = None
    """The replica's revision if it is not the gateway's own.

    Such a replica is asked only about video jobs.
    """


def from_slices(slices: Iterable[Json], own_revision: str) -> Iterator[StageEndpoint]:
    """Yield each stage of each pod. The name of a port holds the id of the stage that listens on it."""
    for endpoint_slice in slices:
        revision = endpoint_slices.labels(endpoint_slice).get(endpoint_slices.REVISION_LABEL)
        other_revision = None if revision == own_revision else revision
        for port in endpoint_slices.ports(endpoint_slice):
            if not port.get("name", "").startswith(wiring.LINK_PORT_PREFIX):
                continue
            stage_id = int(port["name"].removeprefix(wiring.LINK_PORT_PREFIX))
            for entry in endpoint_slices.entries(endpoint_slice):
                address = Address(endpoint_slices.host(entry), port["port"])
                yield StageEndpoint(
                    stage_id, address, ready=endpoint_slices.is_ready(entry), revision=other_revision
                )
