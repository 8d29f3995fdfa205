"""What has become of the nodes that pods are on."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from omnistage_operator.capacity.nodes import Node
from omnistage_operator.observed import ObservedPod, ObservedReplica


class NodeHealth(NamedTuple):
    nodes: Mapping[str, Node]
    lost_node_seconds: int
    now: datetime

    def is_down(self, pod: ObservedPod) -> bool:
        """Whether its node is not ready, or has been deleted."""
        node = self.nodes.get(pod.node)
        return bool(pod.node) and not (node and node.ready)

    def is_lost(self, pod: ObservedPod) -> bool:
        """Whether its node has been down for too long to wait for."""
        node, patience = self.nodes.get(pod.node), timedelta(seconds=self.lost_node_seconds)
        return self.is_down(pod) and not (
            node and node.ready_changed_at and self.now - node.ready_changed_at < patience
        )

    def is_cordoned(self, pod: ObservedPod) -> bool:
        return pod.node in self.nodes and self.nodes[pod.node].cordoned

    def has_lost(self, replica: ObservedReplica) -> bool:
        return any(map(self.is_lost, replica.pods))

    def must_move(self, replica: ObservedReplica) -> bool:
        return self.has_lost(replica) or any(map(self.is_cordoned, replica.pods))

    def is_up(self, replica: ObservedReplica) -> bool:
        """A pod on a silent node may still be marked ready."""
        return replica.ready and not any(map(self.is_down, replica.pods))
