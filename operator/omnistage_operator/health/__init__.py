"""Health: what is wrong with a pipeline's existing pods and their nodes. Nothing here does I/O.

Modules, from the top layer down:

- `cell_failures`: records failed cells, and decides when they are replaced.
- `root_cause`: finds the member whose failure brought a cell down.
- `diagnosis`: explains why a pod is not ready.
- `startup`: explains why a pod has no container yet.
- `retained_work`: whether a replica holds work that a drain could lose.
- `reachability`: compares the stages that the gateways can reach with the ready pods.
- `node_rejections`: finds the pods that kube-scheduler or a kubelet rejected, and the nodes to avoid.
- `node_health`: whether a pod's node is cordoned, down or lost.
"""
