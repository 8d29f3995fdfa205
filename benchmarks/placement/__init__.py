"""`make bench-placement`: the operator in simulations, and on a control plane with no real nodes.

Modules, from the top layer down:

- `__main__`: runs the parts.
- `trace_plot`: draws the waits that `trace` has saved.
- `trace`: waits, moves and evictions in long traces, beside modelled schedulers.
- `trace_measures`: what is measured of one trace.
- `planning`: how the time to plan grows with the cluster.
- `binding`: the time until every pod is bound.
- `rest`: the operator's memory and writes with a large cluster.
- `queueing`: the controller with 300 pipelines, half of them waiting.
- `kube_model`: checks the model of kube-scheduler against the real one.
- `most_allocated`: a second kube-scheduler, configured for bin packing.
- `workloads`: the same pods, as a pipeline or as Deployments.
- `clusters`: a control plane with the operator running.
"""
