"""Stops the gateways that lack the required API keys, and starts ones that have them.

A rolling update would leave the old pods serving until the new ones are ready, which may be never. So the
pods are deleted with no time to drain, and their Deployment is created again, which removes its ReplicaSets.
This needs no valid spec, because the new Deployment is a copy of the old.
"""

from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import SecretKey
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.children import ChildClient
from omnistage_operator.manifests import api_keys
from omnistage_operator.rollout import key_policy

# The shortest that keeps a pod listed until its kubelet has stopped it.
_GRACE_SECONDS = 1


async def enforce(api: ApiClient, children: ChildClient, secret: SecretKey) -> None:
    """Replace the gateways that do not require the keys of `secret`, and list the children again if any."""
    observed = children.observed
    pods = [
        pod
        for pod in key_policy.outdated_pods(observed, secret)
        if pod.body["metadata"].get("deletionGracePeriodSeconds", _GRACE_SECONDS + 1) > _GRACE_SECONDS
    ]
    deployments = key_policy.outdated_deployments(observed, secret)
    # Pods come first, since a kubelet may not shorten a termination that the garbage collector has begun.
    for pod in pods:
        await api.delete(pod.body, grace_seconds=_GRACE_SECONDS)
    for deployment in deployments:
        await api.delete(deployment, force=True)
        try:
            await api.apply(_with_keys(deployment, secret))
        except ApiError as error:
            # Nothing serves without the keys. The rest of the pass tries again, and reports the cause.
            if not error.is_rejection:
                raise
    for pod in pods:
        why = f"it does not require the API keys of the Secret {secret.name}"
        await children.post_event(Reason.POD_DELETED, f"Deleted the pod {pod.name}: {why}.")
    if pods or deployments:
        await children.observe(observed.served_revision)


def _with_keys(deployment: Json, secret: SecretKey) -> Json:
    kept = ("name", "namespace", "labels", "ownerReferences")
    metadata = {key: value for key, value in deployment["metadata"].items() if key in kept}
    spec = deployment["spec"] | {"template": api_keys.mounted(deployment["spec"]["template"], secret)}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
