"""The operator's I/O: informers, a work queue with workers by pipeline, and one scheduler loop.

The decisions are made by the other packages, which do no I/O. `pipeline_controller` is the place to start.

Modules, from the top layer down:

- `manager`: runs one replica of the operator, as a follower and then as the leader.
- `leader_election`: the Lease, and the fencing of writes.
- `cluster_setup`: installs the CRDs and the gateways' role where there is no Helm chart.
- `probes`: serves `/healthz` and `/metrics`.
- `leader`: starts the leader's tasks, and lists the cluster periodically.
- `watches`: the watches, which kopf runs.
- `autoscaler`: scrapes the pods of pipelines that autoscale, and writes the replica counts.
- `pipeline_controller`: turns events into keys in the work queue, and runs a worker for each key.
- `workqueue`: the keys of the pipelines to reconcile.
- `reconciler`: one reconcile of one pipeline: observe, plan, apply, and write the status.
- `displacements`: a reconcile's part in moves and preemptions.
- `kueue_client`: reads Kueue's state for a reconcile, and writes the Workloads.
- `key_enforcement`: replaces the gateways that lack the required API keys.
- `gateway_polling`: polls the gateways for the stages that they cannot reach.
- `retained_work`: asks replicas whether they hold work that a drain could lose.
- `load_scraper`: scrapes `/load` from pods.
- `status_writer`: writes the status, and posts its changes as events.
- `executor`: makes the writes of a plan, in a safe order.
- `replica_executor`: creates and deletes stage pods and their claims.
- `disruption_budgets`: writes the PodDisruptionBudgets, and the marks on pods during a drain.
- `pipeline_token`: keeps the Secret with the pipeline token in existence.
- `children`: observes a pipeline's children, and applies them.
- `events`: posts Kubernetes events.
- `scheduler`: the one loop that hands out capacity.
- `waiting_queue`: the pipelines that wait for capacity, with their nominations.
- `reservations`: the capacity that has been handed out, and that no pod uses yet.
- `search_thread`: runs a search in a thread, and cancels it.
- `capacity_informer`: the cache of nodes, pods, quotas and volumes.
- `pipeline_informer`: the cache of pipelines and their children.
- `snapshots`: a pipeline with its children, and the check of the cache before a write.
- `metrics`: the operator's Prometheus metrics.
- `api_client`: the client of the API server.
"""
