"""Decides which Secret of API keys a pipeline's gateways must require.

Keys do not wait for the rest of an edit. A Secret that the written spec names is required of every revision's
gateway, even if that spec is invalid, waiting or rolled back. If the written spec names none, the gateways
keep the Secret that they have until the edit lands.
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
    """Whether the written spec names it. If not, an edit that has not landed removes it."""
    has_served: bool
    """Whether the spec that last served names it."""


def written_secret(body: Json) -> SecretKey | None:
    """Return the Secret that the written spec names. It is not validated, since the spec may be invalid."""
    given = (body["spec"].get("gateway") or {}).get("apiKeySecret")
    return SecretKey.model_construct(**json_tree.without_nulls(given)) if given else None


def required_keys(body: Json, served: OmniPipeline | None, observed: ObservedState) -> RequiredKeys | None:
    """Return the keys that are in force while the written spec has not landed."""
    named = written_secret(body)
    last_good = served.spec.gateway.api_key_secret if served else None
    running = [api_keys.secret_of(deployment["spec"]["template"]) for deployment in _deployments(observed)]
    secret = next(filter(None, [named, *running, last_good]), None)
    if secret is None:
        return None
    return RequiredKeys(secret, is_written=named is not None, has_served=secret == last_good)


def pipeline_with(pipeline: OmniPipeline, secret: SecretKey | None) -> OmniPipeline:
    """Return the pipeline with `secret` as its `gateway.apiKeySecret`."""
    gateway = pipeline.spec.gateway.model_copy(update={"api_key_secret": secret})
    return pipeline.model_copy(update={"spec": pipeline.spec.model_copy(update={"gateway": gateway})})


def desired_with(desired: DesiredState, secret: SecretKey | None) -> DesiredState:
    """Return the goal with `secret` for its gateway. No hash covers the keys, so its stages are unchanged."""
    pipeline = pipeline_with(desired.revision.pipeline, secret)
    return desired._replace(revision=dataclasses.replace(desired.revision, pipeline=pipeline))


def outdated_pods(observed: ObservedState, secret: SecretKey) -> list[ObservedPod]:
    """Return the gateway pods, terminating ones included, that do not require the keys of `secret`."""
    return [pod for pod in observed.gateway_pods if not pod.ended and api_keys.secret_of(pod.body) != secret]


def outdated_deployments(observed: ObservedState, secret: SecretKey) -> list[Json]:
    """Return the Deployments that would replace a deleted pod with one that lacks the keys of `secret`.

    That includes one in the middle of a rolling update, whose old ReplicaSet still has pods.
    """
    outdated = outdated_pods(observed, secret)
    return [
        deployment
        for deployment in _deployments(observed)
        if api_keys.secret_of(deployment["spec"]["template"]) != secret or _keeps_any(deployment, outdated)
    ]


def _keeps_any(deployment: Json, outdated: list[ObservedPod]) -> bool:
    """A pod that is not ready may instead be left by a deleted Deployment of the same name."""
    status = deployment.get("status", {})
    is_rolling = status.get("replicas", 0) > status.get("updatedReplicas", 0)
    pods = (pod for pod in outdated if pod.revision == kube.label(deployment, names.REVISION))
    return any(pod.ready or (pod.live and is_rolling) for pod in pods)


def _deployments(observed: ObservedState) -> list[Json]:
    return [
        deployment for deployment in observed.of_kind("Deployment") if not kube.is_terminating(deployment)
    ]
