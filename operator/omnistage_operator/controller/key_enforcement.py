"""Stops the gateways that lack the required API keys, and starts ones that have them.

A rolling update would leave the old pods serving until the new ones are ready, which may be never. So the
pods are deleted with no time to drain, and their Deployment is created again, which removes its ReplicaSets.
This needs no valid spec, because the new Deployment is a copy of the old.
"""

from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import SecretKey
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator.controller.api_client import ApiError
from omnistage_operator.controller.children import ChildClient
from omnistage_operator.manifests import api_keys
from omnistage_operator.rollout import key_policy

# The shortest grace period that keeps a pod listed until its kubelet has stopped it.
_GRACE_SECONDS = 1


async def enforce(children: ChildClient, secret: SecretKey) -> None:
    """Replace the gateways that do not require the keys of `secret`. If there were any, observe again."""
    api = children.api
    pods = [pod for pod in key_policy.outdated_pods(children.observed, secret) if not _is_stopping(pod.body)]
    deployments = key_policy.outdated_deployments(children.observed, secret)
    # Pods come first, since a kubelet may not shorten a termination that the garbage collector has begun.
    for pod in pods:
        await api.delete(pod.body, grace_seconds=_GRACE_SECONDS)
    for deployment in deployments:
        await api.delete(deployment, force=True)
        try:
            await api.apply(_with_keys(deployment, secret))
        except ApiError as error:
            # Nothing serves without the keys. The rest of the reconcile tries again, and reports the cause.
            if not error.is_rejection:
                raise
    for pod in pods:
        reason = f"it does not require the API keys of the Secret {secret.name}"
        await children.events.normal(Reason.POD_DELETED, f"Deleted the pod {pod.name}: {reason}.")
    if pods or deployments:
        await children.observe_again()


def _is_stopping(pod: Json) -> bool:
    """Return whether the pod has been deleted with the short grace period already."""
    grace_seconds = pod["metadata"].get("deletionGracePeriodSeconds")
    return grace_seconds is not None and grace_seconds <= _GRACE_SECONDS


def _with_keys(deployment: Json, secret: SecretKey) -> Json:
    kept = ("name", "namespace", "labels", "ownerReferences")
    metadata = {key: value for key, value in deployment["metadata"].items() if key in kept}
    spec = deployment["spec"] | {"template": api_keys.mounted(deployment["spec"]["template"], secret)}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
