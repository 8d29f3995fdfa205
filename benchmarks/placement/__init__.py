"""`make bench-placement`: the operator on a real control plane, with nodes that are only API objects.

Modules, from the top layer down:

- `__main__`: runs the parts.
- `planning`: how the time to plan grows with the cluster.
- `binding`: the time until every pod is bound.
- `rest`: the operator's memory and writes with a large cluster.
- `queueing`: the controller with 300 pipelines, half of them waiting.
- `kube_model`: checks the model of kube-scheduler against the real one.
- `most_allocated`: a second kube-scheduler, configured for bin packing.
- `workloads`: the same pods, as a pipeline or as Deployments.
- `clusters`: a control plane with the operator running.
"""
