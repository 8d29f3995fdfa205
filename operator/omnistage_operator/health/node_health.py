"""Node health: whether the node of a pod is cordoned, down or lost."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from omnistage_operator.capacity.nodes import Node
from omnistage_operator.observed import ObservedPod, ObservedReplica


class NodeHealth(NamedTuple):
    """The state of the cluster's nodes at one moment, as it affects the pods on them."""

    nodes: Mapping[str, Node]
    lost_node_seconds: int
    """For how long a node must be not ready before its pods are replaced."""
    now: datetime

    def is_down(self, pod: ObservedPod) -> bool:
        """Return whether the pod's node is not ready, or has been deleted."""
        node = self.nodes.get(pod.node)
        return bool(pod.node) and not (node and node.ready)

    def is_lost(self, pod: ObservedPod) -> bool:
        """Return whether the pod's node has been down for too long to wait for it."""
        if not self.is_down(pod):
            return False
        node = self.nodes.get(pod.node)
        if node is None or node.ready_changed_at is None:
            return True
        return self.now - node.ready_changed_at >= timedelta(seconds=self.lost_node_seconds)

    def is_cordoned(self, pod: ObservedPod) -> bool:
        return pod.node in self.nodes and self.nodes[pod.node].cordoned

    def has_lost(self, replica: ObservedReplica) -> bool:
        """Return whether any pod of the replica is on a lost node."""
        return any(map(self.is_lost, replica.pods))

    def must_move(self, replica: ObservedReplica) -> bool:
        """Return whether any pod of the replica is on a lost or cordoned node."""
        return self.has_lost(replica) or any(map(self.is_cordoned, replica.pods))

    def is_up(self, replica: ObservedReplica) -> bool:
        """Return whether the replica and its nodes are ready. A pod stays marked ready if its node fails."""
        return replica.ready and not any(map(self.is_down, replica.pods))
