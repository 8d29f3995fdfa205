"""What must exist before a pipeline's pods can start and find each other."""

from omnistage_api import API_VERSION, Json, wiring
from omnistage_api.v1alpha1 import status
from omnistage_operator import names, observed, runtimes
from omnistage_operator.manifests import common, gateway, network
from omnistage_operator.wanted import revisions
from omnistage_operator.wanted.revisions import Revision
from omnistage_operator.wanted.roles import Role


def objects(revision: Revision, asleep: bool = False, seen: observed.Observed | None = None) -> list[Json]:
    services = runtimes.of(revision.pipeline.spec).services(revision)
    # Gateways watch the one that has the revision's own name.
    sleep = (
        {revision.name(revision.id): {"metadata": {"labels": {wiring.ASLEEP_LABEL: "true"}}}}
        if asleep
        else {}
    )
    services = [common.layered([each, sleep.get(observed.name_of(each), {})]) for each in services]
    front = [gateway.service(revision), *gateway.account(revision)]
    return [*front, *network.policies(revision, seen), _record(revision), *services]


def token(revision: Revision, value: str) -> Json:
    """What the pipeline's pods prove to each other that they hold."""
    body = common.child(revision, "v1", "Secret", revision.token_secret)
    return body | {"stringData": {wiring.TOKEN_FILE: value}}


def stage(revision: Revision, role: Role, existing: Json | None = None) -> Json:
    """The role's OmniStage."""
    declared = str(role.declared_replicas)
    spec = status.StageSpec(
        pipeline=revision.pipeline.metadata.name,
        stage_ids=role.stage_ids,
        replicas=_count(role, existing),
        autoscaling=role.autoscaling,
    )
    body = common.child(revision, API_VERSION, "OmniStage", revision.name(role.name))
    body["metadata"]["annotations"] = {names.DECLARED_REPLICAS: declared}
    return body | {"spec": spec.wire()}


def _count(role: Role, existing: Json | None) -> int:
    """The count that it was scaled to stands until the declared one changes, or autoscaling is removed."""
    declared, bounds = role.declared_replicas, role.autoscaling
    if bounds:
        first = min(max(declared, bounds.min_replicas), bounds.max_replicas)
        return int(existing["spec"]["replicas"]) if existing else first
    if not existing or "autoscaling" in existing["spec"]:
        return declared
    same = observed.annotation(existing, names.DECLARED_REPLICAS) == str(declared)
    return int(existing["spec"]["replicas"]) if same else declared


def _record(revision: Revision) -> Json:
    body = common.child(revision, "v1", "ConfigMap", revision.name(revision.id), revision.labels("revision"))
    body["metadata"]["annotations"] = {
        names.FINGERPRINT: revision.fingerprint,
        names.FORMAT: str(revisions.FORMAT),
    }
    if revision.has_bounded_gateway:
        body["metadata"]["annotations"][names.BOUNDED_GATEWAY] = "true"
    data = {
        wiring.GRAPH_FILE: revision.graph.model_dump_json(),
        revisions.SETTINGS_FILE: revision.settings.model_dump_json(include=revisions.FROZEN),
    }
    return body | {"immutable": True, "data": data}
