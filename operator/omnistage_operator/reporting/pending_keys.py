"""Says in the Ready condition that a pipeline is down because no gateway has the required API keys yet."""

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator.changes.courses import Course
from omnistage_operator.observed import Observed
from omnistage_operator.reporting.conditions import Finding, Findings


def added(findings: Findings, course: Course, seen: Observed) -> Findings:
    """Return the findings, with `KeysPending` as the reason of Ready if new keys have stopped the gateway."""
    keys = course.required_keys
    if keys is None or keys.has_served or course.suspended or not seen.served:
        return findings
    if any(pod.ready for pod in seen.gateway_pods):
        return findings
    # No gateway is ready while a stage is down, whatever its keys.
    dormant = [role for goal in course.known for role in goal.dormant(seen)]
    if not seen.is_staffed(seen.served, dormant):
        return findings
    sentences = [
        f"No gateway with the API keys of the Secret {keys.secret.name} is ready, and none may serve without "
        "them."
    ]
    if findings["Degraded"].holds:
        sentences.append(findings["Degraded"].message)
    return findings | {"Ready": Finding(False, Reason.KEYS_PENDING, "\n".join(sentences))}
