"""Scheduling between pipelines: reservations, backfill, defragmentation and preemption. It does no I/O.

`placement` answers where one gang fits. This package answers what happens when it does not: which capacity is
reserved for it, and which other pods are moved or stopped. Start at `decisions`.

Modules, from the top layer down:

- `plans`: connects the decisions to the rollout planner.
- `decisions`: one decision for one pipeline: place it, backfill it, or nominate nodes for it.
- `nominator`: finds the nomination for a demand, or keeps the one that it has.
- `state`: the nominations and the running pipelines, and the orders for victims.
- `targets`: searches for the nodes that are cheapest to free for a gang.
- `victims`: chooses the moves and the evictions that free one set of nodes.
- `evictions`: the cheapest evictions that cover a shortage.
- `nominations`: the types for the capacity that is reserved, and for the pods that give it up.
- `running`: what the scheduler knows of a running pipeline.
"""
