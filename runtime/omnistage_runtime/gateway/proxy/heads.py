"""Finds the heads of a pipeline's cells in EndpointSlices."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.contract import cell_member
from omnistage_runtime.gateway.common import endpoint_slices


class HeadEndpoint(NamedTuple):
    """The address and readiness of one cell's head."""

    name: str
    """The name of the cell, which is the same in every gateway. In a cluster it is the head pod's name."""
    host: str
    port: int
    ready: bool = True
    own_revision: bool = True
    """Whether the cell is of this gateway's revision. Other cells are asked only about jobs and sessions."""
    load_port: int | None = None
    """The port on which the head's launcher reports the load. None if the head has no launcher."""


def from_slices(slices: Iterable[Json], service: str) -> list[HeadEndpoint]:
    """Return one head for each pod. A pod may be listed twice, as when it moves to another slice."""
    heads = [head for endpoint_slice in slices for head in _heads_in(endpoint_slice, service)]
    # Sort the best entry for each name last, because the dict below keeps the last entry.
    heads.sort(key=lambda head: (head.own_revision, head.ready, head.host))
    return list({head.name: head for head in heads}.values())


def _heads_in(endpoint_slice: Json, service: str) -> Iterator[HeadEndpoint]:
    for port in endpoint_slices.ports(endpoint_slice):
        if port.get("name") != cell_member.API_PORT_NAME:
            continue
        for entry in endpoint_slices.entries(endpoint_slice):
            if pod := entry.get("targetRef"):
                yield HeadEndpoint(
                    name=pod["name"],
                    host=endpoint_slices.host(entry),
                    port=port["port"],
                    ready=_is_serving(entry),
                    own_revision=endpoint_slices.service_name(endpoint_slice) == service,
                    load_port=cell_member.STATUS_PORT,
                )


def _is_serving(entry: Json) -> bool:
    # A Service that publishes unready addresses marks every endpoint as `ready`.
    conditions = entry.get("conditions", {})
    is_serving = conditions.get("serving", True) and not conditions.get("terminating")
    return endpoint_slices.is_ready(entry) and bool(is_serving)
