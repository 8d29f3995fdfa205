"""Chooses the connector of each edge of a cell, to suit the pods at its ends.

A cell that uses shared memory between pods starts and looks healthy, but every request hangs. So shared
memory is used only inside a pod. A network connector that the user chose is kept, and any other edge between
pods gets Omnistage's own connector.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.contract import cell_connectors
from omnistage_api.contract.cell_connectors import SHARED_MEMORY
from omnistage_api.contract.cell_member import CONNECTOR
from omnistage_api.resolution import cell_edges
from omnistage_api.resolution.cell_edges import CellEdge

StagesByPod = Sequence[Collection[int]]
"""The stage ids of each pod of a cell."""

_ONE_CONNECTOR = "a stage receives and sends through one connector"


class CellLink(NamedTuple):
    """An edge of a cell with the connector that it will really use."""

    edge: CellEdge
    connector: str
    extra: Json
    change: str | None = None
    """A sentence on how and why the connector or its settings differ from the deploy spec."""


def choose(edges: Sequence[CellEdge], pods: StagesByPod, rdma: bool) -> list[CellLink]:
    """Return a link for each edge that gets a connector."""
    return [link for chain in cell_edges.chains(edges) for link in _links_of_chain(chain, pods, rdma)]


def crosses_pods(edge: CellEdge, pods: StagesByPod) -> bool:
    """Return whether the edge may run between two pods.

    This is true even for stages in one pod, if either stage also has a replica in another pod. The head may
    pair any replica of the sender with any replica of the receiver.
    """
    return sum(edge.sender.id in pod or edge.receiver.id in pod for pod in pods) > 1


def why_unsuitable(chain: Sequence[CellEdge]) -> str | None:
    """Return why the connector that the user chose cannot serve these edges, wherever their stages are."""
    names = sorted({edge.connector for edge in chain if edge.is_user_choice})
    middle = f"{chain[0].receiver.name} receives and sends through one connector"
    if len(names) > 1:
        return f"{middle}, but its edges name {' and '.join(names)}"
    for name in names:
        traits = cell_connectors.traits_of(name)
        if len(chain) > 1 and not traits.can_receive_and_send:
            return f"{middle}, and {name} cannot do both"
        if not traits.can_feed_diffusion and any(edge.feeds_diffusion for edge in chain):
            return f"{name} cannot carry a payload into a diffusion stage"
    return None


def _links_of_chain(chain: list[CellEdge], pods: StagesByPod, rdma: bool) -> list[CellLink]:
    unsuitable = why_unsuitable(chain)
    chosen = next((edge for edge in chain if edge.is_user_choice), None)
    if chosen and not unsuitable:
        return [
            _keep_user_choice(edge, rdma) if edge.is_user_choice else _copy_user_choice(edge, chosen, rdma)
            for edge in chain
        ]
    if any(crosses_pods(edge, pods) for edge in chain):
        return [_use_omnistage_connector(edge, pods) for edge in chain]
    reason = unsuitable or "it stays inside one pod"
    return [_use_shared_memory(edge, reason) for edge in chain if edge.is_declared]


def _keep_user_choice(edge: CellEdge, rdma: bool) -> CellLink:
    extra = cell_connectors.adapt_to_pods(edge.connector, edge.extra, rdma)
    edits = [f"{key}: {value}" for key, value in extra.items() if edge.extra.get(key) != value]
    edits += [f"no {key}" for key in edge.extra if key not in extra]
    change = f"The edge {edge.title} keeps {edge.connector}, with {', '.join(edits)}."
    return CellLink(edge, edge.connector, extra, change if edits else None)


def _copy_user_choice(edge: CellEdge, chosen: CellEdge, rdma: bool) -> CellLink:
    """Give the edge the connector that the user chose for another edge of its chain."""
    extra = cell_connectors.own_settings(chosen.connector, chosen.extra) | _model_settings(edge)
    extra = cell_connectors.adapt_to_pods(chosen.connector, extra, rdma)
    return _replace(edge, chosen.connector, extra, _ONE_CONNECTOR)


def _use_omnistage_connector(edge: CellEdge, pods: StagesByPod) -> CellLink:
    extra = cell_connectors.adapt_to_pods(CONNECTOR, _model_settings(edge), rdma=False)
    reason = "it runs between pods" if crosses_pods(edge, pods) else _ONE_CONNECTOR
    return _replace(edge, CONNECTOR, extra, reason)


def _use_shared_memory(edge: CellEdge, reason: str) -> CellLink:
    if edge.connector == SHARED_MEMORY:
        return CellLink(edge, SHARED_MEMORY, edge.extra)
    return _replace(edge, SHARED_MEMORY, _model_settings(edge), reason)


def _model_settings(edge: CellEdge) -> Json:
    """Return the keys of `extra` that are kept when the connector changes, such as `codec_chunk_frames`."""
    own = cell_connectors.own_settings(edge.connector, edge.extra)
    return {key: value for key, value in edge.extra.items() if key not in own}


def _replace(edge: CellEdge, connector: str, extra: Json, reason: str) -> CellLink:
    change = f"The edge {edge.title} uses {connector} in place of {edge.connector}: {reason}."
    return CellLink(edge, connector, extra, change)
