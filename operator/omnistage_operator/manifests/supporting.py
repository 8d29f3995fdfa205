"""What must exist before a pipeline's pods can start and find each other."""

from omnistage_api import Json, wiring
from omnistage_operator import kube, names, revisions
from omnistage_operator.manifests import gateway, network
from omnistage_operator.observed import ObservedState
from omnistage_operator.podspec import common, runtimes
from omnistage_operator.revisions import Revision


def objects(revision: Revision, asleep: bool = False, observed: ObservedState | None = None) -> list[Json]:
    services = runtimes.for_spec(revision.pipeline.spec).services(revision)
    # Gateways watch the one that has the revision's own name.
    sleep = (
        {revision.name(revision.id): {"metadata": {"labels": {wiring.ASLEEP_LABEL: "true"}}}}
        if asleep
        else {}
    )
    services = [common.merge_layers([each, sleep.get(kube.name_of(each), {})]) for each in services]
    front = [gateway.service(revision), *gateway.service_account_objects(revision)]
    return [*front, *network.policies(revision, observed), _record(revision), *services]


def token_secret(revision: Revision, value: str) -> Json:
    """What the pipeline's pods prove to each other that they hold."""
    body = common.child_object(revision, "v1", "Secret", revision.token_secret)
    return body | {"stringData": {wiring.TOKEN_FILE: value}}


def _record(revision: Revision) -> Json:
    body = common.child_object(
        revision, "v1", "ConfigMap", revision.name(revision.id), revision.labels("revision")
    )
    body["metadata"]["annotations"] = {
        names.FINGERPRINT: revision.fingerprint,
        names.FORMAT: str(revisions.FORMAT),
    }
    if revision.has_bounded_gateway:
        body["metadata"]["annotations"][names.BOUNDED_GATEWAY] = "true"
    data = {
        wiring.GRAPH_FILE: revision.graph.model_dump_json(),
        revisions.SETTINGS_FILE: revision.settings.model_dump_json(include=revisions.PINNED_SETTINGS),
    }
    return body | {"immutable": True, "data": data}
