"""The objects that must exist before a pipeline's pods can start and find each other."""

from typing import TypeAlias

from omnistage_api import Json, wiring
from omnistage_operator import kube, names, revisions
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.manifests import gateway, network
from omnistage_operator.observed import ObservedState
from omnistage_operator.podspec import common, runtimes
from omnistage_operator.revisions import Revision

ObjectKey: TypeAlias = tuple[str, str]
"""The kind and the name of an object in the pipeline's namespace."""


def for_desired(desired: DesiredState, observed: ObservedState) -> dict[ObjectKey, Json]:
    """Return the OmniStages of a desired state, and the supporting objects of its revision."""
    asleep = bool(desired.sleeping_roles(observed))
    bodies = [*desired.omni_stages.values(), *objects(desired.revision, asleep, observed)]
    return {(body["kind"], kube.name_of(body)): body for body in bodies}


def objects(revision: Revision, asleep: bool = False, observed: ObservedState | None = None) -> list[Json]:
    """Return the revision's Services, ServiceAccount, RoleBinding, NetworkPolicies and ConfigMap."""
    return [
        gateway.service(revision),
        *gateway.service_account_objects(revision),
        *network.policies(revision, observed),
        _config_map(revision),
        *_stage_services(revision, asleep),
    ]


def token_secret(revision: Revision, value: str) -> Json:
    """Return the Secret with the pipeline token, by which the pipeline's pods authenticate each other."""
    body = common.child_object(revision, "v1", "Secret", revision.token_secret)
    return body | {"stringData": {wiring.TOKEN_FILE: value}}


def _stage_services(revision: Revision, asleep: bool) -> list[Json]:
    """Return the headless Services of the stage pods."""
    asleep_label = {"metadata": {"labels": {wiring.ASLEEP_LABEL: "true"}}}
    services = []
    for service in runtimes.for_pipeline(revision.resolved).services(revision):
        # Gateways watch the Service that has the revision's own name.
        is_watched = kube.name_of(service) == revision.name(revision.id)
        services.append(common.merge_layers([service, asleep_label if asleep and is_watched else {}]))
    return services


def _config_map(revision: Revision) -> Json:
    """Return the ConfigMap that pods read the stage graph from, and that records the pinned Helm values."""
    name = revision.name(revision.id)
    body = common.child_object(revision, "v1", "ConfigMap", name, revision.labels("revision"))
    annotations = {names.FINGERPRINT: revision.fingerprint, names.FORMAT: str(revisions.FORMAT)}
    if revision.has_bounded_gateway:
        annotations[names.BOUNDED_GATEWAY] = "true"
    body["metadata"]["annotations"] = annotations
    data = {
        wiring.GRAPH_FILE: revision.graph.model_dump_json(),
        revisions.SETTINGS_FILE: revision.settings.model_dump_json(include=revisions.PINNED_SETTINGS),
    }
    return body | {"immutable": True, "data": data}
