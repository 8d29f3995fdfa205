"""A simulation of scheduling on virtual time, shared by the `trace` benchmark and the property tests.

Modules, from the top layer down:

- `omnistage_scheduler`: the operator's own scheduling decisions.
- `gang_scheduler`: a model of a gang scheduler with bin packing, such as Volcano or Kueue.
- `kube_scheduler`: a model of kube-scheduler with `MostAllocated` scoring.
- `vendor_choice`: the vendor that a user submits a pipeline to, where the scheduler cannot fall back.
- `simulation`: the nodes, the pods and the clock, which a scheduler acts on.
- `traces`: the nodes, and seeded random arrivals of pipelines.
"""
