"""Builds the parts of a pod that do not depend on its node, so that placement knows what the pod needs.

A pod is built from layers, which are partial pod templates that are merged in order. The user's templates
come after Omnistage's layers, and so override them.

Modules, from the top layer down:

- `stage_pods`: the layers of a stage pod.
- `runtimes`: what differs between the pods of the native runtime and those of a cell.
- `resources`: fills in requests and limits, within the namespace's LimitRanges and quotas.
- `estimates`: the default CPU, memory and storage of a stage or a gateway.
- `common`: fragments that stage pods, gateway pods and other objects share.
"""
