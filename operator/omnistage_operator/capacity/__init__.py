"""Cluster capacity: what the nodes have, what the pods have reserved, and what is free. It does no I/O.

Modules, from the top layer down:

- `cache`: keeps what placement reads of the cluster's objects, and keeps an inventory up to date.
- `inventory`: an immutable snapshot of the free capacity.
- `cluster_usage`: the usage of all nodes, which is counted again only where it has changed.
- `node_amounts`: amounts of resources for each node, such as those that are free, indexed by size.
- `node_index`: the nodes, indexed by their devices, taints and labels.
- `node_sets`: the sets and maps of nodes that the indexes are made of.
- `node_usage`: what the pods and claims on one node take, and what they leave free.
- `hami_usage`: what pods use of HAMi's cards, beyond what they request.
- `occupants`: the pods and claims on a node, as preemption sees them.
- `priorities`: reads PriorityClasses.
- `usage`: the reservation of one pod or ResourceClaim.
- `admission`: what a namespace's LimitRanges, ResourceQuotas and OpenShift id ranges require of a pod.
- `quotas`: what a ResourceQuota has left, and what a pod counts against it.
- `nodes`: reads a Node.
- `constraints`: evaluates taints, label selectors and node affinity.
- `amounts`: parses, adds and formats resource quantities.
"""
