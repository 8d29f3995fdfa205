"""Rollout planning: what one reconcile creates and deletes. Nothing here does I/O. Start at `planner`.

The last known good spec is the most recent one that became fully ready. While an edit is being rolled out,
both it and the edited spec are in force, and one plan covers the two.

Modules, from the top layer down:

- `completion`: what to record after a plan is carried out, and whether to poll.
- `preparation`: selects the specs and builds the planner, with the failed replicas to delete.
- `queueing_hints`: whether new capacity could help a waiting pipeline.
- `preemption`: how a victim records its preemption, and stops.
- `gateways`: which revisions have a gateway Deployment, and what it is.
- `creation_backoff`: the backoff of replicas that the API server has rejected.
- `progress`: whether a rollout is complete, and the progress deadline that rolls it back.
- `garbage`: the children that nothing needs.
- `drains`: what a node drain may evict.
- `gateway_recovery`: replaces gateway pods that cannot recover by themselves.
- `planner`: returns the plan for one pipeline.
- `moves`: moves a replica to other nodes for the scheduler.
- `provisioning`: unpinned pods, which make a cluster autoscaler add nodes.
- `update`: the rolling update toward the desired state, by surge or in place.
- `repair`: replaces missing replicas of the last known good spec.
- `victim_selection`: the fewest old replicas to delete so that a new one fits.
- `role_replicas`: sorts one role's replicas by their state, and finds the surplus.
- `builder`: collects the planned actions, and places new replicas in the capacity that is left.
- `actions`: the types of the planned actions.
- `demands`: the replicas that a plan could not place, as the scheduler takes them.
- `effective_specs`: which specs are in force.
- `last_known_good`: the ConfigMap that stores the last known good spec.
- `key_policy`: which API keys the gateways must require during a rollout.
- `vendors`: keeps a stage on the vendor that it has served on.
- `node_affinity`: the node affinity of stage pods.
"""
