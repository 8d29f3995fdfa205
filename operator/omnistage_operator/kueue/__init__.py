"""Kueue: every stage pod of a pipeline with the queue label runs on quota that Kueue has admitted.

The operator writes the Workloads itself, so no pod exists before there is quota. A Workload has one pod set
for each pod of a gang. Placement takes an admitted pod set as it takes a device: a new pod needs a free one,
and a pod that is replaced in place hands its own to its successor. Nothing here does I/O.

Modules, from the top layer down:

- `changes`: which Workloads to create, update and delete after a plan, and what the pipeline waits for.
- `evictions`: the replicas that have lost their quota, and whether the whole pipeline must stop.
- `quota`: assigns the admitted pod sets to new pods, and records the gangs that lack quota.
- `pod_sets`: builds the pod sets that ask for a gang's quota, on one accelerator after another.
- `workloads`: a typed view of a Workload, and what its admission adds to the pods.
- `gated_pods`: ends the reservations of pods that Kueue's own webhook holds back.
"""
