"""Builds the Kubernetes objects that the operator creates, as plain JSON.

Nothing here decides whether an object is created, or on which node.

Modules, from the top layer down:

- `supporting`: the objects that must exist before a pipeline's pods start.
- `replicas`: the pods and ResourceClaims of one replica, on their nodes.
- `gateway`: the gateway's Service, Deployment and RBAC objects.
- `network`: the NetworkPolicies.
- `disruption_budgets`: the PodDisruptionBudgets.
- `compile_cache`: the variables that tell a stage pod where to keep compiled kernels.
- `api_keys`: mounts the Secret of API keys in a gateway pod.
"""
