"""The fleet: the state of the cluster's devices, and the queue of the pipelines that wait for them.

`omnistage fleet` and the operator's metrics both report it. It does no I/O.

Modules, from the top layer down:

- `holders`: the pipelines and other workloads that use a node's devices.
- `device_counts`: how many devices are used, reserved, free and fragmented, by node and by product.
- `waiting`: reads the queue, and its reservations, from the status of the pipelines.
"""
