"""Builds the status of a pipeline and of its OmniStages. The controller writes it.

Modules, from the top layer down:

- `reports`: the whole status, from a plan and its outcome.
- `scheduling`: the place in the queue, and a victim's preemption.
- `pending_keys`: the `KeysPending` reason of the `Ready` condition.
- `conditions`: the six conditions.
- `rollout_state`: how far the pods are from the desired state.
- `messages`: the placement issues, warnings and deploy changes of a plan.
- `vendor_hints`: suggests other vendors on which a pipeline would fit.
- `plan_warnings`: warnings about a spec and the devices that it was given.
"""
