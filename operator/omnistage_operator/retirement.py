"""Which of a pipeline's children nothing needs any more.

The revision that last served stays until the new one is whole. Its gateway then drains before its stages.
"""

from datetime import datetime, timedelta

from omnistage_api import Json, wiring
from omnistage_operator import names, observed
from omnistage_operator.observed import Observed
from omnistage_operator.rollout import Goal

# A gateway pod on a lost node never finishes draining.
_GATEWAY_PATIENCE = timedelta(seconds=wiring.DRAIN_SECONDS + 30)


def needs_gateway(revision: str, seen: Observed) -> bool:
    """A pipeline that waits for room has no gateway."""
    return seen.served == revision or any(
        r.live and r.placed and r.revision == revision for r in seen.replicas
    )


def retired(goal: Goal, seen: Observed, now: datetime) -> list[Json]:
    current = {goal.revision.id, seen.served}
    fronts = seen.of_kind("Deployment")
    draining = current | {observed.label(body, names.REVISION) for body in fronts if _may_serve(body, now)}
    mounted = draining | {pod.revision for pod in seen.pods} | {""}
    needed: dict[str, set[str | None]] = {
        "Deployment": {each for each in current if each and needs_gateway(each, seen)},
        "ConfigMap": mounted,
        "Service": mounted,
    }
    old = [
        b
        for kind, keep in needed.items()
        for b in seen.of_kind(kind)
        if observed.label(b, names.REVISION) not in keep
    ]
    old += [pod.body for pod in seen.pods if pod.revision not in draining]
    # A member on a lost node stays in sight, and must not keep the claims of the others.
    claims = (claim for pod in seen.pods for claim in pod.body["spec"].get("resourceClaims", []))
    used = {claim.get("resourceClaimName") for claim in claims}
    old += [body for body in seen.of_kind("ResourceClaim") if observed.name_of(body) not in used]
    stages = {
        *map(observed.name_of, goal.stages.values()),
        *(observed.label(p.body, names.STAGE) for p in seen.pods),
    }
    old += [body for body in seen.of_kind("OmniStage") if observed.name_of(body) not in stages]
    return [body for body in old if not observed.is_leaving(body)]


def _may_serve(gateway: Json, now: datetime) -> bool:
    deleted = gateway["metadata"].get("deletionTimestamp")
    return not deleted or now - datetime.fromisoformat(deleted) < _GATEWAY_PATIENCE
