"""Replaces gateway pods that cannot recover by themselves.

A pod's service account token is bound to the uid of its ServiceAccount, and the kubelet keeps it for most of
an hour. So the pod needs replacing once the account has been recreated. A change to the Deployment's pod
template does that, and starts the new pod before it stops the old one.
"""

from omnistage_api import GROUP, Json
from omnistage_operator import kube
from omnistage_operator.observed import ObservedPod, ObservedState
from omnistage_operator.revisions import Revision

ACCOUNT_UID = f"{GROUP}/service-account-uid"
"""The uid of the ServiceAccount that the pod was created for."""
UNAUTHORIZED_POD = f"{GROUP}/unauthorized-pod"
"""The uid of the last pod whose token was rejected for another cause, such as a new signing key."""


def deployment_layer(revision: Revision, account: Json | None, observed: ObservedState) -> Json:
    """Return the annotations of the gateway's pod template, as a layer for its Deployment."""
    annotations: dict[str, str] = {}
    for deployment in observed.of_kind("Deployment", revision.id):
        annotations = _recovery_annotations(deployment["spec"]["template"])
    if account:
        annotations[ACCOUNT_UID] = account["metadata"]["uid"]
    for pod in observed.gateway_pods:
        # A pod of an earlier template is being replaced already.
        is_current = pod.revision == revision.id and _recovery_annotations(pod.body) == annotations
        if is_current and pod.ready and pod.uid in observed.gateway_health.unauthorized:
            annotations[UNAUTHORIZED_POD] = pod.uid
    return {"spec": {"template": {"metadata": {"annotations": annotations}}}}


def isolated_pods(observed: ObservedState) -> list[ObservedPod]:
    """Return the gateway pods to delete because they fail requests that another gateway would serve.

    The replacement gets no request until it has reached every stage.
    """
    return [pod for pod in observed.gateway_pods if pod.live and pod.uid in observed.gateway_health.isolated]


def _recovery_annotations(body: Json) -> dict[str, str]:
    values = {key: kube.annotation(body, key) for key in (ACCOUNT_UID, UNAUTHORIZED_POD)}
    return {key: value for key, value in values.items() if value}
