"""Gives each edge of a cell the connector that suits the pods at its ends.

Shared memory between pods starts, looks healthy, and hangs every request. So it stays inside a pod, a network
connector that the user chose is kept, and any other edge that leaves a pod gets Omnistage's own.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.contract import cell_connectors
from omnistage_api.contract.cell_connectors import SHARED_MEMORY
from omnistage_api.contract.cell_member import CONNECTOR
from omnistage_api.resolution import cell_edges
from omnistage_api.resolution.cell_edges import Edge

Shape = Sequence[Collection[int]]
"""The stage ids of each pod of a cell."""

_RELAYED = "a stage receives and sends through one connector"


class Link(NamedTuple):
    edge: Edge
    connector: str
    extra: Json
    change: str | None = None
    """How and why that differs from the deploy spec."""


def of(edges: Sequence[Edge], shape: Shape, rdma: bool) -> list[Link]:
    """One for each edge that has a connector."""
    return [link for chain in cell_edges.chains(edges) for link in _linked(chain, shape, rdma)]


def crosses(edge: Edge, shape: Shape) -> bool:
    """Also true of neighbours in one pod if either has a replica elsewhere, as the head pairs them freely."""
    return sum(edge.sender.id in pod or edge.receiver.id in pod for pod in shape) > 1


def unfitness(chain: Sequence[Edge]) -> str | None:
    """Why the connector that the user chose cannot serve these edges, wherever their stages are."""
    names = sorted({edge.connector for edge in chain if edge.chosen})
    middle = f"{chain[0].receiver.name} receives and sends through one connector"
    if len(names) > 1:
        return f"{middle}, but its edges name {' and '.join(names)}"
    for name in names:
        if len(chain) > 1 and not cell_connectors.traits_of(name).relays:
            return f"{middle}, and {name} can only do one of the two"
        if not cell_connectors.traits_of(name).feeds_diffusion and any(
            edge.feeds_diffusion for edge in chain
        ):
            return f"{name} cannot carry a payload into a diffusion stage"
    return None


def _linked(chain: list[Edge], shape: Shape, rdma: bool) -> list[Link]:
    unfit = unfitness(chain)
    if not unfit and (chosen := next((edge for edge in chain if edge.chosen), None)):
        return [_kept(edge, rdma) if edge.chosen else _lent(edge, chosen, rdma) for edge in chain]
    if any(crosses(edge, shape) for edge in chain):
        return [_ours(edge, "it runs between pods" if crosses(edge, shape) else _RELAYED) for edge in chain]
    return [_inside(edge, unfit or "it stays inside one pod") for edge in chain if edge.wired]


def _kept(edge: Edge, rdma: bool) -> Link:
    extra = cell_connectors.fitted(edge.connector, edge.extra, rdma)
    edits = [f"{key}: {value}" for key, value in extra.items() if edge.extra.get(key) != value]
    edits += [f"no {key}" for key in edge.extra if key not in extra]
    change = f"The edge {edge.title} keeps {edge.connector}, with {', '.join(edits)}."
    return Link(edge, edge.connector, extra, change if edits else None)


def _lent(edge: Edge, lender: Edge, rdma: bool) -> Link:
    extra = cell_connectors.own_settings(lender.connector, lender.extra) | _model_settings(edge)
    return _swapped(edge, lender.connector, cell_connectors.fitted(lender.connector, extra, rdma), _RELAYED)


def _ours(edge: Edge, why: str) -> Link:
    return _swapped(
        edge, CONNECTOR, cell_connectors.fitted(CONNECTOR, _model_settings(edge), rdma=False), why
    )


def _inside(edge: Edge, why: str) -> Link:
    if edge.connector == SHARED_MEMORY:
        return Link(edge, SHARED_MEMORY, edge.extra)
    return _swapped(edge, SHARED_MEMORY, _model_settings(edge), why)


def _model_settings(edge: Edge) -> Json:
    """What must outlive a change of connector, such as `codec_chunk_frames`."""
    own = cell_connectors.own_settings(edge.connector, edge.extra)
    return {key: value for key, value in edge.extra.items() if key not in own}


def _swapped(edge: Edge, connector: str, extra: Json, why: str) -> Link:
    change = f"The edge {edge.title} uses {connector} in place of {edge.connector}: {why}."
    return Link(edge, connector, extra, change)
