"""What must exist before a pipeline's pods can start and find each other."""

from omnistage_api import API_VERSION, Json, status, wiring
from omnistage_operator import names, observed, revisions
from omnistage_operator.manifests import common, gateway
from omnistage_operator.revisions import Revision
from omnistage_operator.units import Unit


def objects(revision: Revision) -> list[Json]:
    return [gateway.service(revision), *gateway.account(revision), _record(revision), _discovery(revision)]


def token(revision: Revision, value: str) -> Json:
    """What the pipeline's pods prove to each other that they hold."""
    body = common.child(revision, "v1", "Secret", revision.token_secret)
    return body | {"stringData": {wiring.TOKEN_FILE: value}}


def stage(revision: Revision, unit: Unit, existing: Json | None = None) -> Json:
    """The unit's OmniStage. It keeps the count that it was scaled to, until the declared one changes."""
    declared = str(unit.declared_replicas)
    scaled = (
        existing if existing and observed.annotation(existing, names.DECLARED_REPLICAS) == declared else None
    )
    spec = status.StageSpec(
        pipeline=revision.pipeline.metadata.name,
        stage_ids=list(unit.stage_ids),
        replicas=scaled["spec"]["replicas"] if scaled else unit.declared_replicas,
    )
    body = common.child(revision, API_VERSION, "OmniStage", revision.name(unit.name))
    body["metadata"]["annotations"] = {names.DECLARED_REPLICAS: declared}
    return body | {"spec": spec.wire()}


def _record(revision: Revision) -> Json:
    body = common.child(revision, "v1", "ConfigMap", revision.name(revision.id), revision.labels("revision"))
    body["metadata"]["annotations"] = {names.FINGERPRINT: revision.fingerprint}
    data = {
        wiring.GRAPH_FILE: revision.graph.model_dump_json(),
        revisions.SETTINGS_FILE: revision.settings.model_dump_json(include=revisions.FROZEN),
    }
    return body | {"immutable": True, "data": data}


def _discovery(revision: Revision) -> Json:
    """A headless Service. A pod is listed under a named port only if it has it, which tells its stages."""
    labels = revision.labels("stage")
    ports = [
        {"name": name, "port": wiring.link_port(each.stage_id), "targetPort": name}
        for each in revision.graph.stages
        for name in [f"{wiring.LINK_PORT_PREFIX}{each.stage_id}"]
    ]
    body = common.child(revision, "v1", "Service", revision.name(revision.id), labels)
    return body | {"spec": {"clusterIP": "None", "selector": labels, "ports": ports}}
