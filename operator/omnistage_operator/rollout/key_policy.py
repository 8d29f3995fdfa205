"""Decides which Secret of API keys a pipeline's gateways must require.

New keys take effect before the rest of an edit is rolled out. If the written spec names a Secret, every
revision's gateway must require it, even if that spec is invalid, waiting or rolled back. If the written spec
names none, the gateways keep the Secret that they have until the rollout is complete.
"""

import dataclasses
from typing import NamedTuple

from omnistage_api import Json, json_tree
from omnistage_api.v1alpha1.pipeline import OmniPipeline, SecretKey
from omnistage_operator import kube, names
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.manifests import api_keys
from omnistage_operator.observed import ObservedPod, ObservedState


class RequiredKeys(NamedTuple):
    """The Secret that the gateways must require."""

    secret: SecretKey
    is_written: bool
    """Whether the written spec names it. If not, an edit that is still incomplete removes it."""
    has_served: bool
    """Whether the last known good spec names it."""


def written_secret(body: Json) -> SecretKey | None:
    """Return the Secret that the written spec names. It is not validated, because the spec may be invalid."""
    given = (body["spec"].get("gateway") or {}).get("apiKeySecret")
    return SecretKey.model_construct(**json_tree.without_nulls(given)) if given else None


def required_keys(body: Json, last_good: OmniPipeline | None, observed: ObservedState) -> RequiredKeys | None:
    """Return the keys of the written spec, or else of a running gateway, or else of `last_good`."""
    written = written_secret(body)
    served = last_good.spec.gateway.api_key_secret if last_good else None
    running = [_secret_of(deployment) for deployment in observed.live_deployments]
    secret = next(filter(None, [written, *running, served]), None)
    if secret is None:
        return None
    return RequiredKeys(secret, is_written=written is not None, has_served=secret == served)


def pipeline_with(pipeline: OmniPipeline, secret: SecretKey | None) -> OmniPipeline:
    """Return the pipeline with `secret` as its `gateway.apiKeySecret`."""
    gateway = pipeline.spec.gateway.model_copy(update={"api_key_secret": secret})
    return pipeline.model_copy(update={"spec": pipeline.spec.model_copy(update={"gateway": gateway})})


def desired_with(desired: DesiredState, secret: SecretKey | None) -> DesiredState:
    """Return the state with `secret` for its gateway. No hash covers the keys, so no stage pod changes."""
    pipeline = pipeline_with(desired.revision.pipeline, secret)
    return desired._replace(revision=dataclasses.replace(desired.revision, pipeline=pipeline))


def outdated_pods(observed: ObservedState, secret: SecretKey) -> list[ObservedPod]:
    """Return the gateway pods, terminating ones included, that do not require the keys of `secret`."""
    return [pod for pod in observed.gateway_pods if not pod.ended and api_keys.secret_of(pod.body) != secret]


def outdated_deployments(observed: ObservedState, secret: SecretKey) -> list[Json]:
    """Return the Deployments that would replace a deleted pod with one that lacks the keys of `secret`.

    That includes a Deployment in the middle of a rolling update, whose old ReplicaSet still has pods.
    """
    outdated = outdated_pods(observed, secret)
    return [
        deployment
        for deployment in observed.live_deployments
        if _secret_of(deployment) != secret or _manages_any(deployment, outdated)
    ]


def _secret_of(deployment: Json) -> SecretKey | None:
    return api_keys.secret_of(deployment["spec"]["template"])


def _manages_any(deployment: Json, outdated: list[ObservedPod]) -> bool:
    """Return whether one of these pods is the Deployment's.

    A pod that is not ready may instead be left over from a deleted Deployment of the same name.
    """
    status = deployment.get("status", {})
    is_rolling = status.get("replicas", 0) > status.get("updatedReplicas", 0)
    pods = (pod for pod in outdated if pod.revision == kube.label(deployment, names.REVISION))
    return any(pod.ready or (pod.live and is_rolling) for pod in pods)
