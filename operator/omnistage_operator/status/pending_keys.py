"""Says in the Ready condition that a pipeline is down because no gateway has the required API keys yet."""

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.status.conditions import ConditionState, ConditionStates


def with_keys_pending(
    states: ConditionStates, specs: EffectiveSpecs, observed: ObservedState
) -> ConditionStates:
    """Return the conditions, with the reason `KeysPending` in Ready if new keys have stopped the gateway."""
    keys = specs.required_keys
    if keys is None or keys.has_served or specs.suspended or not observed.served_revision:
        return states
    if any(pod.ready for pod in observed.gateway_pods):
        return states
    # No gateway is ready while a stage is down, whatever its keys.
    sleeping_ids = [
        stage_id for desired in specs.buildable for stage_id in desired.sleeping_stage_ids(observed)
    ]
    if not observed.stages_ready(observed.served_revision, sleeping_ids):
        return states
    sentences = [
        f"No gateway with the API keys of the Secret {keys.secret.name} is ready, and none may serve without "
        "them."
    ]
    if states["Degraded"].is_true:
        sentences.append(states["Degraded"].message)
    return states | {"Ready": ConditionState(False, Reason.KEYS_PENDING, "\n".join(sentences))}
