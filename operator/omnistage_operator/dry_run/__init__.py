"""Dry runs: what the operator would do with a manifest, for `omnistage plan` and `omnistage render`.

They run the operator's own planner and scheduler, and write nothing to the cluster.

Modules, from the top layer down:

- `preview`: where a manifest's pods would run and what would be created, or why it does not fit.
- `forecasts`: how a change would be rolled out to a running pipeline.
- `scheduling_effects`: describes what would be moved or preempted for a plan.
- `predicted_cluster`: the cluster as the plans so far would leave it.
- `running_pipelines`: rebuilds what the scheduler knows of the running pipelines.
- `snapshots`: the state of a cluster, read from a file.
- `listings`: reads the objects in the output of `kubectl get`, one at a time.
"""
